// SPDX-License-Identifier: MIT
/*
 * Chains. The kernel is given as many steps as there are free entries for, or one at a time if it
 * is not to run chains. The rest is posted from here, as it is after a step that had to trap.
 */
#include <sys/syscall.h>

#include "loop.h"

/* NOLINTBEGIN(misc-redundant-expression): two headers define these apart */
_Static_assert(FLEXSC_STEP_FORWARD == FLEXSC_ENTRY_FORWARD &&
                   FLEXSC_STEP_DONT_WAIT == FLEXSC_ENTRY_DONT_WAIT &&
                   FLEXSC_STEP_TAKE(1) == FLEXSC_ENTRY_TAKE(1) &&
                   FLEXSC_MAX_STEPS == FLEXSC_MAX_CHAIN,
               "a step's flags go to its entry as they are");
/* NOLINTEND(misc-redundant-expression) */

enum {
    TAKES = 7U << FLEXSC_ENTRY_TAKE_SHIFT,
    MAX_ERRNO = 4095,
};

void flexsc__post_chain(struct flexsc__loop *loop, struct flexsc_event *event)
{
    struct flexsc__core *core = &loop->core;
    struct flexsc_step *steps = event->extra_;
    uint32_t count = core->features & FLEXSC_FEATURE_CHAINS ? event->kind_ : 1;
    /* Up to the first step that forwards, any result that is taken is in the arguments already. */
    unsigned kept = FLEXSC_STEP_DONT_WAIT | FLEXSC_STEP_FORWARD;

    if (count > core->nr_free)
        count = core->nr_free;

    /* In locals, since any store to an entry might otherwise have changed them. */
    struct flexsc_entry *entries = core->entries, *entry;
    uint32_t *free = core->free + core->nr_free, *sq = core->sq;
    uint32_t tail = core->sq_tail, mask = core->sq_mask;
    struct flexsc_step *step = steps;

    core->nr_free -= count;
    core->sq_tail += count;
    core->counts.posted += count;
    do {
        uint32_t index = *--free;
        unsigned flags = step->flags;

        entry = &entries[index];
        sq[tail++ & mask] = step->entry_ = index;
        flexsc__fill_entry(entry, step->nr, (const uint64_t *)step->args);
        entry->flags = (flags & kept) | FLEXSC_ENTRY_LINK;
        if (flags & FLEXSC_STEP_FORWARD)
            kept |= TAKES;
    } while (++step < steps + count);
    entry->flags &= ~FLEXSC_ENTRY_LINK;
    /* One store, or a remote core could see half a chain. */
    __atomic_store_n(&core->control->sq_tail, core->sq_tail, __ATOMIC_RELEASE);
    flexsc__note_posted(loop, event, steps->entry_);
}

static inline int post_rest(struct flexsc__loop *loop, struct flexsc_event *event)
{
    if (!flexsc__has_room(loop))
        return flexsc__backlog_add(loop, event, &(struct flexsc__call){0});
    flexsc__post_chain(loop, event);
    return 0;
}

static bool is_valid(const struct flexsc_step *steps, unsigned count)
{
    unsigned allowed = FLEXSC_STEP_FORWARD | FLEXSC_STEP_DONT_WAIT;

    for (const struct flexsc_step *step = steps; step < steps + count; step++) {
        if (!step->flags)
            continue;
        if ((step->flags & ~allowed) || (step->flags & TAKES) == TAKES ||
            ((step->flags & FLEXSC_STEP_DONT_WAIT) && step->nr != SYS_sendfile))
            return false;
        if (step->flags & FLEXSC_STEP_FORWARD)
            allowed |= TAKES;
    }
    return true;
}

int flexsc_chain(struct flexsc_event *event, struct flexsc_step *steps, unsigned count)
{
    struct flexsc__loop *loop = flexsc__loop;
    int error = flexsc__check_idle(loop, event);

    if (error)
        return error;
    if (!event || !steps || !count || count > FLEXSC_MAX_STEPS || !is_valid(steps, count))
        return -EINVAL;
    event->kind_ = count;
    event->extra_ = steps;
    return post_rest(loop, event);
}

/* The call has succeeded, so its vector can be read. */
static size_t vector_bytes(const struct iovec *iov, size_t count)
{
    size_t total = 0;

    for (size_t i = 0; i < count; i++)
        total += iov[i].iov_len;
    return total;
}

/* As in the kernel's chain.c. */
static size_t bytes_asked(const struct flexsc_step *step)
{
    const struct msghdr *message = (const struct msghdr *)step->args[1];

    switch (step->nr) {
    case SYS_read:
    case SYS_write:
    case SYS_pread64:
    case SYS_pwrite64:
    case SYS_recvfrom:
    case SYS_sendto:
    case SYS_tee:
        return step->args[2];
    case SYS_sendfile:
        return step->args[3];
    case SYS_splice:
    case SYS_copy_file_range:
        return step->args[4];
    case SYS_readv:
    case SYS_writev:
    case SYS_preadv:
    case SYS_pwritev:
    case SYS_preadv2:
    case SYS_pwritev2:
    case SYS_vmsplice:
        return vector_bytes((const struct iovec *)step->args[1], step->args[2]);
    case SYS_recvmsg:
    case SYS_sendmsg:
        return vector_bytes(message->msg_iov, message->msg_iovlen);
    case SYS_recvmmsg:
    case SYS_sendmmsg:
        return (unsigned)step->args[2];
    default:
        return 0;
    }
}

static bool succeeded_in_full(const struct flexsc_step *step)
{
    if (step->ret < 0 && step->ret >= -MAX_ERRNO)
        return false;
    return ((step->flags & FLEXSC_STEP_FORWARD) && step->ret) ||
           (size_t)step->ret >= bytes_asked(step);
}

/* Makes the next step the first that is left. */
static void pass_on(struct flexsc_event *event)
{
    struct flexsc_step *from = event->extra_, *end = from + event->kind_;

    event->extra_ = from + 1;
    event->kind_--;
    if (!(from->flags & FLEXSC_STEP_FORWARD))
        return;
    for (struct flexsc_step *step = from + 1; step < end; step++) {
        if (step->flags & TAKES)
            step->args[(step->flags >> FLEXSC_ENTRY_TAKE_SHIFT) - 1] = from->ret;
        if (step->flags & FLEXSC_STEP_FORWARD)
            break;
    }
}

/* At the first step that is left. */
void flexsc__end_chain(struct flexsc_event *event, long result, unsigned outcome)
{
    struct flexsc_step *steps = event->extra_;

    steps->ret = result;
    for (unsigned i = 1; i < event->kind_; i++)
        steps[i].ret = -ECANCELED;
    flexsc__finish(event, result, outcome);
}

/* The first step that is left is the last that the kernel came to, and `last` is its entry. */
static void go_on_from(struct flexsc__loop *loop, struct flexsc_event *event,
                       struct flexsc_entry last)
{
    struct flexsc_step *step = event->extra_;

    memcpy(last.args, step->args, sizeof(last.args));
    if (!flexsc__resolve(loop, event, &last) || flexsc__loop != loop)
        return;
    step->ret = last.result;
    if (event->kind_ == 1 || !succeeded_in_full(step)) {
        flexsc__end_chain(event, last.result, last.outcome);
        return;
    }

    pass_on(event);
    if (event->state_ == FLEXSC__CANCELLING)
        flexsc__end_chain(event, -EINTR, FLEXSC__NEVER_BEGUN);
    else if (post_rest(loop, event))
        flexsc__end_chain(event, -ENOMEM, FLEXSC_OUTCOME_NOT_EXECUTED);
}

static bool was_skipped(const struct flexsc_entry *entry)
{
    return entry->outcome == FLEXSC_OUTCOME_NOT_EXECUTED && entry->result == -ECANCELED;
}

/* The first entry has been reaped already. */
void flexsc__chain_done(struct flexsc__loop *loop, struct flexsc_event *event)
{
    struct flexsc__core *core = &loop->core;
    struct flexsc_step *step = event->extra_, *reached = step, *end = step + event->kind_;
    struct flexsc_entry *entries = core->entries, *entry = &entries[step->entry_];

    while (entry->flags & FLEXSC_ENTRY_LINK) {
        entry->flags = 0;
        step->ret = entry->result;
        entry = &entries[(++step)->entry_];
        flexsc__release(core, step->entry_);
        if (!was_skipped(entry))
            reached = step;
    }
    entry->flags = 0;

    if (step + 1 == end && !entry->outcome) {
        step->ret = entry->result;
        flexsc__finish(event, entry->result, 0);
        return;
    }
    while (event->extra_ != reached)
        pass_on(event);
    go_on_from(loop, event, entries[reached->entry_]);
}
