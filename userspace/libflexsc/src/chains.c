// SPDX-License-Identifier: MIT
/*
 * Chains. The engine is given as many steps as there are free entries for, or one at a time if it
 * does not run chains. This file posts the remaining steps, and also those that follow a step that
 * had to trap.
 */
#include <sys/syscall.h>

#include "loop.h"
#include "transfers.h"

/* NOLINTBEGIN(misc-redundant-expression): two headers define these apart */
_Static_assert(FLEXSC_STEP_FORWARD == FLEXSC_ENTRY_FORWARD &&
                   FLEXSC_STEP_DONT_WAIT == FLEXSC_ENTRY_DONT_WAIT &&
                   FLEXSC_STEP_TAKE(1) == FLEXSC_ENTRY_TAKE(1) &&
                   FLEXSC_MAX_STEPS == FLEXSC_MAX_CHAIN,
               "a step's flags go to its entry as they are");
/* NOLINTEND(misc-redundant-expression) */

enum {
    TAKES = 7U << FLEXSC_ENTRY_TAKE_SHIFT,
};

void flexsc__post_chain(struct flexsc__loop *loop, struct flexsc_event *event)
{
    struct flexsc__core *core = &loop->core;
    struct flexsc_step *steps = event->extra_;
    uint32_t count = core->features & FLEXSC_FEATURE_CHAINS ? event->steps_left_ : 1;

    flexsc__submit_chain(core, steps, count < core->nr_free ? count : core->nr_free);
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
    event->kind_ = FLEXSC__CHAIN;
    event->steps_left_ = count;
    event->extra_ = steps;
    return post_rest(loop, event);
}

/* Moves on to the next step, and forwards the result of the finished one to those that take it. */
static void pass_on(struct flexsc_event *event)
{
    struct flexsc_step *from = event->extra_, *end = from + event->steps_left_;

    event->extra_ = from + 1;
    event->steps_left_--;
    if (!(from->flags & FLEXSC_STEP_FORWARD))
        return;
    for (struct flexsc_step *step = from + 1; step < end; step++) {
        if (step->flags & TAKES)
            step->args[(step->flags >> FLEXSC_ENTRY_TAKE_SHIFT) - 1] = from->ret;
        if (step->flags & FLEXSC_STEP_FORWARD)
            break;
    }
}

/* Ends the chain at its first remaining step, which gets `result`. */
void flexsc__end_chain(struct flexsc_event *event, struct flexsc__result result)
{
    struct flexsc_step *steps = event->extra_;

    steps->ret = result.value;
    for (unsigned i = 1; i < event->steps_left_; i++)
        steps[i].ret = -ECANCELED;
    flexsc__finish(event, result);
}

/* Ends or continues a chain. Its first remaining step is the last that the engine reached. */
static void go_on_from(struct flexsc__loop *loop, struct flexsc_event *event,
                       struct flexsc__result result)
{
    struct flexsc_step *step = event->extra_;
    struct flexsc__call call = {.nr = step->nr};

    memcpy(call.args, step->args, sizeof(call.args));
    if (!flexsc__resolve(loop, event, &call, &result) || flexsc__loop != loop)
        return;
    step->ret = result.value;
    if (event->steps_left_ == 1 ||
        !flexsc__succeeded_in_full(call.nr, call.args, step->flags, step->ret)) {
        flexsc__end_chain(event, result);
        return;
    }

    pass_on(event);
    if (event->state_ == FLEXSC__CANCELLING)
        flexsc__end_chain(event, (struct flexsc__result){-EINTR, FLEXSC__NEVER_BEGUN});
    else if (post_rest(loop, event))
        flexsc__end_chain(event, (struct flexsc__result){-ENOMEM, FLEXSC_OUTCOME_NOT_EXECUTED});
}

static bool was_skipped(struct flexsc__result result)
{
    return result.outcome == FLEXSC_OUTCOME_NOT_EXECUTED && result.value == -ECANCELED;
}

/* Collects the results of a chain whose first entry has just been reaped. */
void flexsc__chain_done(struct flexsc__loop *loop, struct flexsc_event *event)
{
    struct flexsc__core *core = &loop->core;
    struct flexsc_step *step = event->extra_, *reached = step, *end = step + event->steps_left_;
    struct flexsc__result result = flexsc__result_at(core, step->entry_);

    while (flexsc__is_linked(core, step->entry_)) {
        step++->ret = result.value;
        result = flexsc__result_at(core, step->entry_);
        flexsc__release(core, step->entry_);
        if (!was_skipped(result))
            reached = step;
    }

    if (step + 1 == end && !result.outcome) {
        step->ret = result.value;
        flexsc__finish(event, result);
        return;
    }
    while (event->extra_ != reached)
        pass_on(event);
    go_on_from(loop, event, flexsc__result_at(core, reached->entry_));
}
