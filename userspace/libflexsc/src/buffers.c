// SPDX-License-Identifier: MIT
/*
 * Receives that get their buffer when data comes. If the engine has none to pick, or does not pick
 * buffers at all, the receive is given one here and posted as an ordinary one.
 */
#include <sys/syscall.h>

#include "loop.h"

/* The stock starts small, to stay in the cache, and doubles whenever it runs out. */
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
    struct flexsc__stock *stock = &loop->stock;
    void *buffer;

    if (stock->count >= stock->wanted)
        return;
    for (; stock->count < stock->wanted && (buffer = stock->source.get(stock->source.data));
         stock->count++)
        flexsc__offer_buffer(&loop->core, buffer);
    stock->was_full = stock->count == stock->wanted;
}

static void put(struct flexsc__stock *stock, void *buffer)
{
    if (buffer)
        stock->source.put(buffer, stock->source.data);
}

/* Gives the event a buffer if it has none. Returns false if the source has none either. */
static bool give_buffer(struct flexsc__stock *stock, struct flexsc_event *event)
{
    if (!event->extra_)
        event->extra_ = stock->source.get(stock->source.data);
    return event->extra_;
}

int flexsc__post_picking(struct flexsc__loop *loop, struct flexsc_event *event,
                         const struct flexsc__call *call)
{
    if (!loop->stock.wanted && !give_buffer(&loop->stock, event))
        return flexsc__defer(loop, event, call);

    struct flexsc__call receive = *call;
    unsigned flags = event->extra_ ? 0 : FLEXSC_ENTRY_PICK_BUFFER;

    receive.args[1] = (uintptr_t)event->extra_;
    flexsc__note_posted(loop, event, flexsc__submit_with(&loop->core, &receive, flags));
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

void flexsc__finish_picking(struct flexsc__loop *loop, struct flexsc_event *event,
                            struct flexsc__result result)
{
    if (result.value <= 0) {
        put(&loop->stock, event->extra_);
        event->extra_ = NULL;
    }
    flexsc__finish(event, result);
}

static void finish_unexecuted(struct flexsc__loop *loop, struct flexsc_event *event,
                              struct flexsc__call call, struct flexsc__result result)
{
    struct flexsc__stock *stock = &loop->stock;
    bool ran_out = result.value == -ENOBUFS;

    /* The stock doubles at most once in a turn, however many receives found no buffer. */
    if (ran_out && stock->was_full && stock->wanted < FLEXSC_NR_BUFFERS)
        stock->wanted *= 2;
    stock->was_full &= !ran_out;

    if (ran_out || result.value == -ENOSYS) {
        if (event->state_ == FLEXSC__CANCELLING || !give_buffer(stock, event))
            result.value = -EAGAIN;
        else if (ran_out && post(loop, event, &call) == 0)
            return;
        call.args[1] = (uintptr_t)event->extra_;
    }
    if (flexsc__resolve(loop, event, &call, &result) && flexsc__loop == loop)
        flexsc__finish_picking(loop, event, result);
}

void flexsc__picking_done(struct flexsc__loop *loop, struct flexsc_event *event, uint32_t index)
{
    struct flexsc__result result = flexsc__result_at(&loop->core, index);

    if (result.outcome & FLEXSC_OUTCOME_BUFFER) {
        event->extra_ = (void *)(uintptr_t)flexsc__call_at(&loop->core, index).args[1];
        loop->stock.count--;
    }
    if (result.outcome & FLEXSC_OUTCOME_NOT_EXECUTED)
        finish_unexecuted(loop, event, flexsc__call_at(&loop->core, index), result);
    else
        flexsc__finish_picking(loop, event, result);
}

static void take_back(struct flexsc_event *event, void *stock)
{
    if (event->kind_ == FLEXSC__PICKING) {
        put(stock, event->extra_);
        event->extra_ = NULL;
    }
}

/* Gives all buffers back when the loop ends. It stops the core first, so that none is in use. */
void flexsc__return_stock(struct flexsc__loop *loop)
{
    struct flexsc__stock *stock = &loop->stock;

    if (!stock->source.size)
        return;
    flexsc__core_stop(&loop->core, stock->count, stock->source.put, stock->source.data);
    flexsc__each_event(loop, take_back, stock);
}
