// SPDX-License-Identifier: MIT
/* A call's path from the submission ring, through the queue of its kind, to the completion ring. */
#include <sys/resource.h>

#include "engine.h"

enum {
    /* A group of calls on files that takes this long may have slept. */
    SLOW_GROUP_NS = NS_PER_MS,
    GROUPS_TO_WATCH = 256,
    /* After a sleep, that kind goes elsewhere for this many times as long as the group took. */
    WARY_FACTOR = 16,
    LONGEST_WARINESS_NS = NS_PER_S,
};

static struct job **queue_of(struct flexsc__user *user, const struct job *job)
{
    return &user->queues[flexsc__kind_of(entry_of(user, job)->nr)];
}

void flexsc__queue(struct flexsc__user *user, struct job *job)
{
    struct job **queue = queue_of(user, job);

    job->state = QUEUED;
    join(queue, job, IN_LINE);
    user->kinds_queued |= 1U << (queue - user->queues);
}

/* A receive that may block is most likely a wait for the next request. */
static bool begins_request(struct flexsc__user *user, const struct flexsc_entry *entry)
{
    const struct watch *watch = watch_of(user, (int)entry->args[0]);

    /* A receive that follows an epoll event continues a wait that was admitted already. */
    if (watch->is_no_socket || watch->is_signalled ||
        (watch->is_drained && flexsc__is_trusted(watch)))
        return false;
    return entry->nr == SYS_read || entry->nr == SYS_readv ||
           (entry->nr == SYS_recvfrom && !(entry->args[3] & MSG_DONTWAIT)) ||
           (entry->nr == SYS_recvmsg && !(entry->args[2] & MSG_DONTWAIT));
}

/*
 * On a busy server each receive finds its data, so epoll would never limit the requests that are
 * under way. Receives that begin a request therefore wait in `outside`, and are admitted a batch at
 * a time. That also gives their data time to come.
 */
static void start(struct flexsc__user *user, struct job *job)
{
    if (begins_request(user, entry_of(user, job))) {
        job->state = OUTSIDE;
        join(&user->outside, job, IN_LINE);
    } else {
        flexsc__queue(user, job);
    }
}

void flexsc__admit(struct flexsc__user *user)
{
    for (unsigned count = 0; count < BATCH && user->outside; count++) {
        struct job *job = user->outside;

        leave(&user->outside, job, IN_LINE);
        flexsc__queue(user, job);
    }
}

static struct job *next_step(const struct flexsc__user *user, const struct job *job)
{
    return job->is_linked ? &user->jobs[job->then] : NULL;
}

static void forward(const struct flexsc__user *user, const struct job *job, long result)
{
    while ((job = next_step(user, job))) {
        struct flexsc_entry *entry = entry_of(user, job);
        unsigned taken = entry->flags >> FLEXSC_ENTRY_TAKE_SHIFT;

        if (taken)
            entry->args[taken - 1] = result;
        if (entry->flags & FLEXSC_ENTRY_FORWARD)
            break;
    }
}

static void give_result(struct flexsc__user *user, struct job *job, long result, unsigned outcome)
{
    struct flexsc_entry *entry = entry_of(user, job);

    job->state = FINISHED;
    entry->result = result;
    entry->outcome |= outcome;
    entry->status = FLEXSC_STATUS_DONE;
    if (!(outcome & FLEXSC_OUTCOME_NOT_EXECUTED))
        COUNT(executed);
    if (outcome & FLEXSC_OUTCOME_CANCELLED)
        COUNT(cancelled);
}

void flexsc__finish_job(struct flexsc__user *user, struct job *job, long result, unsigned outcome)
{
    struct flexsc__core *core = user->core;
    const struct flexsc_entry *entry = entry_of(user, job);
    struct job *next = next_step(user, job);

    if (job->woken_by)
        flexsc__wake_next(user, job);
    give_result(user, job, result, outcome);
    if (next && flexsc__succeeded_in_full(entry->nr, args_of(entry), entry->flags, result)) {
        if (entry->flags & FLEXSC_ENTRY_FORWARD)
            forward(user, job, result);
        if (!user->jobs[job->first].is_cancelled) {
            start(user, next);
            return;
        }
        give_result(user, next, -EINTR, FLEXSC_OUTCOME_NOT_EXECUTED | FLEXSC_OUTCOME_CANCELLED);
        next = next_step(user, next);
    }
    for (; next; next = next_step(user, next))
        give_result(user, next, -ECANCELED, FLEXSC_OUTCOME_NOT_EXECUTED);
    core->cq[user->cq_tail++ & core->cq_mask] = job->first;
    core->control->cq_tail = user->cq_tail;
}

static void end_wait(struct flexsc__user *user, struct job *job)
{
    bool restarts = flexsc__kind_of(entry_of(user, job)->nr) != POLLS;

    if (job->done)
        flexsc__finish_job(user, job, (long)job->done,
                           user->is_carrier ? FLEXSC__OUTCOME_UNFINISHED : 0);
    else
        flexsc__finish_job(user, job, -EINTR,
                           FLEXSC_OUTCOME_CANCELLED | (restarts ? FLEXSC_OUTCOME_RESTARTABLE : 0));
}

static void cancel_step(struct flexsc__user *user, struct job *job)
{
    if (job->state == HELPED) {
        flexsc__interrupt_helper(user, job);
    } else if (job->state == PARKED) {
        flexsc__unpark(user, job);
        end_wait(user, job);
    } else if (job->state == QUEUED || job->state == OUTSIDE) {
        leave(job->state == QUEUED ? queue_of(user, job) : &user->outside, job, IN_LINE);
        if (job->has_waited)
            end_wait(user, job);
        else
            flexsc__finish_job(user, job, -EINTR,
                               FLEXSC_OUTCOME_NOT_EXECUTED | FLEXSC_OUTCOME_CANCELLED);
    }
}

static void cancel_chain(struct flexsc__user *user, struct job *first)
{
    struct job *job = first;

    first->is_cancelled = true;
    while (job && job->state == FINISHED)
        job = next_step(user, job);
    if (!job)
        return;
    /* If the file was closed, fail the call, or the thread would repeat it on another file. */
    if (user->is_carrier && job->state == PARKED && job->takes &&
        flexsc__has_lost_file(user, job)) {
        flexsc__unpark(user, job);
        flexsc__finish_job(user, job, -EBADF, 0);
    } else {
        cancel_step(user, job);
    }
}

void flexsc__cancel_all(struct flexsc__user *user)
{
    for (struct job *job = user->jobs; job < user->jobs + user->core->nr_entries; job++) {
        if (job->state == FINISHED || job->state == HELD)
            continue;
        user->jobs[job->first].is_cancelled = true;
        cancel_step(user, job);
    }
}

static uint32_t next_word(struct flexsc__user *user)
{
    return user->core->sq[user->sq_head++ & user->core->sq_mask];
}

static void take_chain(struct flexsc__user *user, uint32_t first)
{
    for (uint32_t index = first;; index = user->jobs[index].then = next_word(user)) {
        bool is_linked = user->core->entries[index].flags & FLEXSC_ENTRY_LINK;

        user->jobs[index] = (struct job){.first = first, .state = HELD, .is_linked = is_linked};
        COUNT(posted);
        if (!is_linked)
            break;
        if (index == first)
            COUNT(chains);
    }
    start(user, &user->jobs[first]);
}

bool flexsc__take_in(struct flexsc__user *user)
{
    struct flexsc__core *core = user->core;

    if (user->sq_head == core->sq_tail)
        return false;
    for (unsigned taken = 0; taken < BATCH && user->sq_head != core->sq_tail; taken++) {
        uint32_t word = next_word(user);

        if (word & FLEXSC_SQ_CANCEL)
            cancel_chain(user, &user->jobs[word & ~(FLEXSC_SQ_CANCEL | FLEXSC_SQ_IF_IDLE)]);
        else
            take_chain(user, word);
    }
    core->control->sq_head = user->sq_head;
    return true;
}

static void make_elsewhere(struct flexsc__user *user, struct job *job)
{
    if (!user->is_carrier) {
        flexsc__hand_off(user, job);
        return;
    }
    COUNT(handoffs);
    if (job->done)
        flexsc__finish_job(user, job, (long)job->done, FLEXSC__OUTCOME_UNFINISHED);
    else
        flexsc__finish_job(user, job, -ENOSYS, FLEXSC_OUTCOME_NOT_EXECUTED);
}

static void count_attempt(struct flexsc__user *user)
{
    __atomic_signal_fence(__ATOMIC_SEQ_CST);
    __atomic_store_n(&user->attempts, user->attempts + 1, __ATOMIC_RELEASE);
    __atomic_signal_fence(__ATOMIC_SEQ_CST);
}

static bool gives_descriptor(uint32_t nr)
{
    return nr == SYS_accept || nr == SYS_accept4 || nr == SYS_socket ||
           flexsc__kind_of(nr) == OPENS;
}

static void run_job(struct flexsc__user *user, struct job *job)
{
    struct flexsc_entry *entry = entry_of(user, job);

    job->state = RUNNING;
    count_attempt(user);
    long result = flexsc__attempt(user, job, entry);

    count_attempt(user);
    if (result > SEND_BACK) {
        /* A carrier blocks the signals that its calls raise. A loop's thread gets them itself. */
        unsigned raised = user->is_carrier && (result == -EPIPE || result == -EFBIG || job->done)
                              ? flexsc__take_signals(entry->nr, args_of(entry), result, job->done)
                              : 0;

        COUNT(executed_by_owner);
        if (entry->nr == SYS_close)
            flexsc__end_waits_on(user, (int)entry->args[0]);
        else if (result >= 0 && gives_descriptor(entry->nr))
            flexsc__end_waits_from_before(user, (int)result);
        flexsc__finish_job(user, job, result, raised);
    } else if (result == NO_BUFFER || result == SEND_BACK) {
        flexsc__finish_job(user, job, result == NO_BUFFER ? -ENOBUFS : -ENOSYS,
                           FLEXSC_OUTCOME_NOT_EXECUTED);
    } else if (result == ELSEWHERE || !flexsc__park(user, job)) {
        make_elsewhere(user, job);
    }
}

static void run_queue(struct flexsc__user *user, enum kind kind)
{
    for (struct job *job; (job = user->queues[kind]);) {
        leave(&user->queues[kind], job, IN_LINE);
        run_job(user, job);
    }
    user->kinds_queued &= ~(1U << kind);
}

static long count_sleeps(void)
{
    struct rusage usage;

    return RAW_IF_ALLOWED(SYS_getrusage, RUSAGE_THREAD, &usage) ? 0 : usage.ru_nvcsw;
}

/*
 * Linux cannot always say beforehand that a call on a file would sleep, as when it has to ask a
 * server. A slow group may merely have been preempted, so the next ones are watched for sleeps.
 */
static void run_queue_warily(struct flexsc__user *user, enum kind kind)
{
    struct wariness *wariness = &user->wariness[kind];
    bool is_watched = wariness->suspicion;
    long sleeps = is_watched ? count_sleeps() : 0;
    uint64_t began = user->now = clock_now(CLOCK_MONOTONIC);

    user->is_wary = began < wariness->until;
    run_queue(user, kind);
    uint64_t took = clock_now(CLOCK_MONOTONIC) - began, rest = WARY_FACTOR * took;

    if (took < SLOW_GROUP_NS || user->is_wary) {
        wariness->suspicion -= is_watched && !user->is_wary;
    } else {
        wariness->suspicion = GROUPS_TO_WATCH;
        if (is_watched && count_sleeps() != sleeps)
            wariness->until =
                began + took + (rest < LONGEST_WARINESS_NS ? rest : LONGEST_WARINESS_NS);
    }
    user->is_wary = false;
}

void flexsc__run_jobs(struct flexsc__user *user)
{
    const uint32_t on_files = 1U << OPENS | 1U << LOOKUPS | 1U << STATS | 1U << READS |
                              1U << SENDS | 1U << SENDFILES | 1U << CLOSES;

    for (unsigned kind = 0; user->kinds_queued; kind++) {
        uint32_t later = user->kinds_queued >> kind;

        kind = later ? kind + __builtin_ctz(later) : (unsigned)__builtin_ctz(user->kinds_queued);
        if (on_files & 1U << kind)
            run_queue_warily(user, kind);
        else
            run_queue(user, kind);
    }
}
