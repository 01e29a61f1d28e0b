// SPDX-License-Identifier: MIT
/*
 * Helper threads, for a loop's calls that may sleep and cannot park. Each call gets a new clone of
 * the owner, which therefore has just the rights that the owner has at that moment.
 */
#include <fcntl.h>
#include <linux/close_range.h>
#include <linux/fs.h>
#include <linux/futex.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include "engine.h"
#include "line.h"
#include "signatures.h"
#include "tasks.h"

enum {
    /* The size of a helper's stack, which needs room for a signal frame. */
    HELPER_SIZE = 64 << 10,
    MAX_HELPERS = 4096,
    MAX_SPARE = 16,
};

/* This structure lies at the bottom of its helper's stack. */
struct helper {
    struct flexsc__task task;
    struct flexsc__user *user;
    struct job *job;
    struct helper *next; /* in the list of finished helpers, or of spare ones */
    struct flexsc__call call;
    size_t done;
    long result;
    unsigned raised;
    int stop;
};

/* The tests that calls.def uses. They find calls that act on the thread that makes them. */
#define thread_clock(clock) (thread_of_clock(clock) >= 0)
#define signals_caller(command) ((int)(command) == F_SETLEASE || (int)(command) == F_NOTIFY)
#define listed_ioctl(request) \
    ((unsigned)(request) == FICLONE || (unsigned)(request) == FICLONERANGE)
#define listed_option(level, name) true

static bool pi_futex(int operation)
{
    int command = operation & FUTEX_CMD_MASK;

    return (command >= FUTEX_LOCK_PI && command <= FUTEX_TRYLOCK_PI) ||
           (command >= FUTEX_WAIT_REQUEUE_PI && command <= FUTEX_LOCK_PI2);
}

/* The classes of calls.def. */
enum {
    REFUSED = 0,
    INSTANT = 1,
    QUICK = 1,
    TRIED = 1,
    WAITS = 2,
    PARKS = 2,
};

static unsigned class_of(uint32_t nr, const uint64_t *args)
{
    // NOLINTBEGIN(bugprone-branch-clone,bugprone-macro-parentheses,misc-redundant-expression)
    switch (nr) {
#define ALLOW(name, class, ...) \
    case __NR_##name:           \
        return class;
#define ALLOW_UNLESS(name, class, test, ...) \
    case __NR_##name:                        \
        return (test) ? REFUSED : class;
#define REFUSE(...)
#include "flexsc/calls.def"
    default:
        return REFUSED;
    }
    // NOLINTEND(bugprone-branch-clone,bugprone-macro-parentheses,misc-redundant-expression)
}

static long make(const struct flexsc__call *call, void *helper)
{
    return flexsc__make_breakable(call, &((struct helper *)helper)->stop);
}

static void help(void *data)
{
    struct helper *helper = data;
    struct flexsc__user *user = helper->user;
    const struct flexsc__call *call = &helper->call;
    struct flexsc__call wake;
    struct line name;

    /* The name has the same form as that of a syscall thread in the kernel. */
    name.length = 0;
    add_text(&name, "flexsc-");
    add_number(&name, user->core->doorbell.owner, 10);
    name.text[name.length] = '\0';
    RAW_IF_ALLOWED(SYS_prctl, PR_SET_NAME, name.text);
    COUNT(handoffs);
    flexsc__set_mask(~SIGNAL_BIT(FLEXSC__SIGNAL));
    helper->result = flexsc__finish_call(call, helper->done, make, helper);
    flexsc__set_mask(UINT64_MAX);
    helper->raised = flexsc__take_signals(call->nr, call->args, helper->result, true);

    do
        helper->next = __atomic_load_n(&user->finished, __ATOMIC_RELAXED);
    while (!__sync_bool_compare_and_swap(&user->finished, helper->next, helper));
    if (flexsc__user_prepare_wake(&user->core->doorbell, &wake))
        RAW(wake.nr, wake.args[0], wake.args[1], wake.args[2], wake.args[3]);
}

static struct helper *get_helper(struct flexsc__user *user)
{
    struct helper *helper = user->spare;

    if (!helper)
        return flexsc__allocate(HELPER_SIZE);
    user->spare = helper->next;
    user->nr_spare--;
    flexsc__await_task(&helper->task);
    return helper;
}

static void put_helper(struct flexsc__user *user, struct helper *helper)
{
    if (user->nr_spare < MAX_SPARE) {
        helper->next = user->spare;
        user->spare = helper;
        user->nr_spare++;
    } else {
        flexsc__await_task(&helper->task);
        RAW(SYS_munmap, helper, HELPER_SIZE);
    }
}

static bool start_helper(struct flexsc__user *user, struct job *job,
                         const struct flexsc__call *call)
{
    struct helper *helper = user->nr_helped < MAX_HELPERS ? get_helper(user) : NULL;

    if (!helper)
        return false;
    helper->user = user;
    helper->job = job;
    helper->call = *call;
    helper->done = job->done;
    helper->stop = false;
    if (flexsc__start_task(&helper->task, (char *)helper + HELPER_SIZE, help, helper)) {
        put_helper(user, helper);
        return false;
    }
    COUNT(threads_created);
    job->helper = helper;
    job->state = HELPED;
    user->nr_helped++;
    return true;
}

void flexsc__hand_off(struct flexsc__user *user, struct job *job)
{
    const struct flexsc_entry *entry = entry_of(user, job);
    struct flexsc__call call = flexsc__call_at(user->core, job - user->jobs);
    unsigned class = class_of(call.nr, call.args);

    if (job->woken_by)
        flexsc__wake_next(user, job);
    /* The helper may wait for the disk, but not for room in the socket. */
    if (entry->flags & FLEXSC_ENTRY_DONT_WAIT) {
        long room = flexsc__room_in((int)call.args[0], call.args[3] - job->done);

        if (!room) {
            flexsc__finish_job(user, job, job->done ? (long)job->done : -EAGAIN, 0);
            return;
        }
        call.args[3] = room > 0 ? job->done + room : call.args[3];
    }
    if (class != REFUSED && start_helper(user, job, &call))
        return;
    if (job->done)
        flexsc__finish_job(user, job, (long)job->done, 0);
    else
        flexsc__finish_job(user, job, class & WAITS ? -EAGAIN : -ENOSYS,
                           FLEXSC_OUTCOME_NOT_EXECUTED);
}

void flexsc__interrupt_helper(struct flexsc__user *user, struct job *job)
{
    user->nr_cancelling += !__atomic_exchange_n(&job->helper->stop, true, __ATOMIC_SEQ_CST);
    if (__atomic_load_n(&job->helper->task.alive, __ATOMIC_ACQUIRE))
        flexsc__interrupt_task(job->helper->task.tid);
}

static void take_result(struct flexsc__user *user, struct helper *helper)
{
    long result = helper->result;
    unsigned outcome = helper->raised;

    if (helper->stop && (result == FLEXSC__RESTART || result == -EINTR)) {
        outcome |= FLEXSC_OUTCOME_CANCELLED | (result == -EINTR ? 0 : FLEXSC_OUTCOME_RESTARTABLE);
        result = -EINTR;
    }
    if (helper->raised)
        RAW(SYS_tgkill, RAW(SYS_getpid), user->core->doorbell.owner,
            helper->raised == FLEXSC_OUTCOME_SIGPIPE ? SIGPIPE : SIGXFSZ);
    user->is_checked = false;
    if (helper->call.nr == SYS_close)
        flexsc__end_waits_if_closed(user, (int)helper->call.args[0]);
    if (helper->call.nr == SYS_dup2 || helper->call.nr == SYS_dup3)
        watch_of(user, (int)helper->call.args[1])->streak = 0;
    COUNT(threads_exited);
    user->nr_helped--;
    user->nr_cancelling -= helper->stop;
    flexsc__finish_job(user, helper->job, result, outcome);
    put_helper(user, helper);
}

void flexsc__collect_helpers(struct flexsc__user *user)
{
    struct helper *helper = __atomic_exchange_n(&user->finished, NULL, __ATOMIC_ACQUIRE);

    for (struct helper *next; helper; helper = next) {
        next = helper->next;
        take_result(user, helper);
    }
}

/*
 * Signals the cancelled helpers again. A signal is lost if the queue of signals is full, or if libc
 * has just replaced the handler.
 */
void flexsc__repeat_interruptions(struct flexsc__user *user)
{
    for (struct job *job = user->jobs; job < user->jobs + user->core->nr_entries; job++)
        if (job->state == HELPED && job->helper->stop)
            flexsc__interrupt_helper(user, job);
}

/* Waits for each helper to exit, since it still uses the doorbell after handing in its result. */
void flexsc__end_helpers(struct flexsc__user *user)
{
    for (flexsc__collect_helpers(user); user->nr_helped; flexsc__collect_helpers(user))
        if (!flexsc__gather(user, HELPED_SLEEP_NS))
            flexsc__repeat_interruptions(user);
    for (struct helper *helper = user->spare; helper; helper = helper->next)
        flexsc__await_task(&helper->task);
}

/* Only the child of a fork still has jobs with helpers. */
void flexsc__free_helpers(struct flexsc__user *user)
{
    for (struct job *job = user->jobs; user->nr_helped; job++) {
        if (job->state == HELPED) {
            RAW(SYS_munmap, job->helper, HELPER_SIZE);
            user->nr_helped--;
        }
    }
    for (struct helper *helper = user->spare, *next; helper; helper = next) {
        next = helper->next;
        RAW(SYS_munmap, helper, HELPER_SIZE);
    }
}
