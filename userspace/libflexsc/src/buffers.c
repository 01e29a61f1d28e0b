// SPDX-License-Identifier: MIT
/*
 * Receives that get their buffer when data comes. If the kernel has none to pick, or is not to
 * pick any, the receive is given one here and posted as an ordinary one.
 */
#include <sys/syscall.h>

#include "loop.h"
#include "raw.h"

/* It doubles whenever it runs out. A larger stock would only be colder. */
enum {
    FIRST_STOCK = 2
};

int flexsc_set_buffers(const struct flexsc_buffers *buffers)
{
    struct flexsc__loop *loop = flexsc__loop;

    if (!loop)
        return -ENXIO;
    if (!buffers || !buffers->size || !buffers->get || !buffers->put)
        return -EINVAL;
    if (loop->stock.source.size)
        return -EBUSY;
    loop->stock.source = *buffers;
    loop->stock.wanted = loop->core.features & FLEXSC_FEATURE_BUFFERS ? FIRST_STOCK : 0;
    return 0;
}

void *flexsc_buffer(const struct flexsc_event *event)
{
    return event->kind_ == FLEXSC__PICKING && event->state_ == FLEXSC__IDLE ? event->extra_ : NULL;
}

void flexsc__restock(struct flexsc__loop *loop)
{
    struct flexsc_control *control = loop->core.control;
    struct flexsc__stock *stock = &loop->stock;
    void *buffer;

    if (stock->count >= stock->wanted)
        return;
    for (; stock->count < stock->wanted && (buffer = stock->source.get(stock->source.data));
         stock->count++)
        control->buffers[stock->tail++ % FLEXSC_NR_BUFFERS] = (uintptr_t)buffer;
    stock->was_full = stock->count == stock->wanted;
    /* Pairs with the acquire in the kernel's flexsc_pick_buffer(). */
    __atomic_store_n(&control->buffers_tail, stock->tail, __ATOMIC_RELEASE);
}

static void put(struct flexsc__stock *stock, void *buffer)
{
    if (buffer)
        stock->source.put(buffer, stock->source.data);
}

/* Returns false if there is none to be had. */
static bool give_buffer(struct flexsc__stock *stock, struct flexsc_event *event)
{
    if (!event->extra_)
        event->extra_ = stock->source.get(stock->source.data);
    return event->extra_;
}

int flexsc__post_picking(struct flexsc__loop *loop, struct flexsc_event *event,
                         const struct flexsc__call *call)
{
    struct flexsc__core *core = &loop->core;

    if (!loop->stock.wanted && !give_buffer(&loop->stock, event))
        return flexsc__defer(loop, event, call);

    uint32_t index = flexsc__fill(core, call->nr, call->args);

    core->entries[index].args[1] = (uintptr_t)event->extra_;
    core->entries[index].flags = event->extra_ ? 0 : FLEXSC_ENTRY_PICK_BUFFER;
    flexsc__push(core, index);
    flexsc__note_posted(loop, event, index);
    return 0;
}

static int post(struct flexsc__loop *loop, struct flexsc_event *event,
                const struct flexsc__call *call)
{
    return flexsc__has_room(loop) ? flexsc__post_picking(loop, event, call)
                                  : flexsc__backlog_add(loop, event, call);
}

int flexsc_recv_any(struct flexsc_event *event, int fd, int flags)
{
    struct flexsc__loop *loop = flexsc__loop;
    int error = flexsc__check_idle(loop, event);

    if (error)
        return error;
    if (!event || !loop->stock.source.size)
        return -EINVAL;
    event->kind_ = FLEXSC__PICKING;
    event->extra_ = NULL;
    return post(loop, event,
                &(struct flexsc__call){SYS_recvfrom, {fd, 0, loop->stock.source.size, flags}});
}

void flexsc__finish_picking(struct flexsc__loop *loop, struct flexsc_event *event, long result,
                            unsigned outcome)
{
    if (result <= 0) {
        put(&loop->stock, event->extra_);
        event->extra_ = NULL;
    }
    flexsc__finish(event, result, outcome);
}

static void finish_unexecuted(struct flexsc__loop *loop, struct flexsc_event *event,
                              struct flexsc_entry entry)
{
    struct flexsc__stock *stock = &loop->stock;
    bool ran_out = entry.result == -ENOBUFS;

    /* Not for each receive that one turn left without. */
    if (ran_out && stock->was_full && stock->wanted < FLEXSC_NR_BUFFERS)
        stock->wanted *= 2;
    stock->was_full &= !ran_out;

    if (ran_out || entry.result == -ENOSYS) {
        struct flexsc__call call = flexsc__call_of(&entry);

        if (event->state_ == FLEXSC__CANCELLING || !give_buffer(stock, event))
            entry.result = -EAGAIN;
        else if (ran_out && post(loop, event, &call) == 0)
            return;
        entry.args[1] = (uintptr_t)event->extra_;
    }
    if (flexsc__resolve(loop, event, &entry) && flexsc__loop == loop)
        flexsc__finish_picking(loop, event, entry.result, entry.outcome);
}

void flexsc__picking_done(struct flexsc__loop *loop, struct flexsc_event *event,
                          struct flexsc_entry *entry)
{
    entry->flags = 0;
    if (entry->outcome & FLEXSC_OUTCOME_BUFFER) {
        event->extra_ = (void *)(uintptr_t)entry->args[1];
        loop->stock.count--;
    }
    if (entry->outcome & FLEXSC_OUTCOME_NOT_EXECUTED)
        finish_unexecuted(loop, event, *entry);
    else
        flexsc__finish_picking(loop, event, entry->result, entry->outcome);
}

static void take_from(struct flexsc__stock *stock, struct flexsc_event *event)
{
    if (event && event->kind_ == FLEXSC__PICKING) {
        put(stock, event->extra_);
        event->extra_ = NULL;
    }
}

static void take_from_all(struct flexsc__stock *stock, const struct flexsc__backlog *backlog)
{
    for (uint32_t i = backlog->head; i != backlog->tail; i++)
        take_from(stock, backlog->ring[i & (backlog->size - 1)].event);
    for (struct flexsc_event *event = backlog->withdrawn; event; event = event->next_)
        take_from(stock, event);
}

/* At the loop's end. It unregisters first, so that no call is using any. */
void flexsc__return_stock(struct flexsc__loop *loop)
{
    struct flexsc__stock *stock = &loop->stock;

    if (!stock->source.size)
        return;
    RAW(FLEXSC_NR_REGISTER, NULL, 0);
    for (uint32_t i = 0; i < loop->core.nr_entries; i++) {
        const struct flexsc_entry *entry = &loop->core.entries[i];

        take_from(stock, loop->events[i]);
        if (entry->status == FLEXSC_STATUS_DONE && (entry->outcome & FLEXSC_OUTCOME_BUFFER)) {
            put(stock, (void *)(uintptr_t)entry->args[1]);
            stock->count--;
        }
    }
    take_from_all(stock, &loop->backlog);
    take_from_all(stock, &loop->deferred.calls);
    for (; stock->count; stock->count--)
        put(stock,
            (void *)(uintptr_t)loop->core.control->buffers[--stock->tail % FLEXSC_NR_BUFFERS]);
}
