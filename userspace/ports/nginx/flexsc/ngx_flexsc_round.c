// SPDX-License-Identifier: MIT
/* Choosing the events of a round, and running it to its end. */
#include "ngx_flexsc_internal.h"

#define PATIENCE 4
#define FEWEST_WORTH_POSTING 8
#define SERVED_BETWEEN_LOOKS 8

ngx_flexsc_slot_t *ngx_flexsc_current;
bool ngx_flexsc_fuses;

static ngx_flexsc_slot_t *slots;
static ngx_uint_t nr_slots, in_flight;
/* The published design posts a call even if it is the only one. */
static bool posts_lone_accepts;

static ngx_array_t listening;            /* the listening sockets when the worker started */
static ngx_flexsc_listener_t *listeners; /* one for each of those */

/* The events that wait for a round. They are posted events, which nginx unlinks on a close. */
static ngx_queue_t waiting;
static ngx_uint_t slots_wanted;
/* The last answer of flexsc_worth_posting(), and this turn's requests that no round takes. */
static bool rounds_pay;
static ngx_uint_t passed_over;

ngx_int_t ngx_flexsc_rounds_init(ngx_cycle_t *cycle, const ngx_flexsc_conf_t *conf)
{
    nr_slots = conf->batch;
    posts_lone_accepts = !conf->parking;
    ngx_flexsc_fuses = conf->parking && ngx_strcmp(flexsc_engine(), "kernel") == 0;
    listening = cycle->listening;
    slots = ngx_calloc(nr_slots * sizeof(*slots), cycle->log);
    listeners = ngx_calloc((listening.nelts + 1) * sizeof(*listeners), cycle->log);
    if (!slots || !listeners)
        return NGX_ERROR;
    for (ngx_uint_t i = 0; i < listening.nelts; i++)
        listeners[i] = (ngx_flexsc_listener_t){.credit = 1, .patience = PATIENCE};
    ngx_queue_init(&waiting);
    rounds_pay = flexsc_worth_posting(0, FEWEST_WORTH_POSTING);
    return NGX_OK;
}

/* An unknown listener, as for an upstream connection, gets the spare element at the end. */
static ngx_flexsc_listener_t *listener_of(const ngx_listening_t *ls)
{
    uintptr_t offset = (uintptr_t)ls - (uintptr_t)listening.elts;

    return &listeners[ngx_min(offset / sizeof(*ls), listening.nelts)];
}

void ngx_flexsc_note_qualified(const ngx_connection_t *c)
{
    ngx_flexsc_listener_t *listener = listener_of(c->listening);

    if (listener == listeners + listening.nelts)
        return;
    listener->credit += listener->credit < NGX_FLEXSC_MAX_BATCH;
    listener->patience = PATIENCE;
}

/* Returns how many connections a round should accept. With 0, nginx accepts by itself. */
static ngx_uint_t accepts_to_post(const ngx_connection_t *c, ngx_flexsc_listener_t *listener)
{
    if (!listener->credit || c->read->handler != ngx_event_accept ||
        !ngx_flexsc_has_spare_connections())
        return 0;

    /* A short queue would not start the rounds, so there is no need to keep measuring it. */
    ngx_uint_t fewest = rounds_pay ? 2 : FEWEST_WORTH_POSTING / 2;
    ngx_uint_t count = ngx_flexsc_worth_accepting(c->listening, listener, fewest);

    return count > 1 || posts_lone_accepts ? count : 0;
}

/*
 * With deferred accepts, nginx serves each connection before it accepts the next. A turn would then
 * last until the queue was empty, and no turn would begin with a queue long enough for a round. So
 * this ends the turn every few connections.
 */
ngx_uint_t ngx_flexsc_stops_accepting(const ngx_event_t *rev)
{
    const ngx_connection_t *c = rev->data;
    ngx_flexsc_listener_t *listener = listener_of(c->listening);

    if (ngx_flexsc_current || !rev->deferred_accept || ++listener->served % SERVED_BETWEEN_LOOKS)
        return 0;
    listener->rest = 0;
    return 1;
}

ngx_uint_t ngx_flexsc_takes(const ngx_connection_t *c)
{
    ngx_event_t *rev = c->read;

    /* A connection is reusable while it waits for a request. */
    if (rev->posted || !(rev->accept || (c->reusable && c->recv == ngx_recv)))
        return 0;

    ngx_flexsc_listener_t *listener = listener_of(c->listening);

    if (rev->accept) {
        listener->to_accept = accepts_to_post(c, listener);
        if (!rounds_pay) {
            passed_over += ngx_max(listener->to_accept, 1);
            return listener->to_accept = 0;
        }
        passed_over += !listener->to_accept;
        slots_wanted += listener->to_accept;
        /* Even a plain accept waits behind queued events, since it may close their connections. */
        if (!listener->to_accept && ngx_queue_empty(&waiting))
            return 0;
    } else if (!rounds_pay) {
        passed_over++;
        return 0;
    } else if (listener->patience && ngx_flexsc_has_spare_connections()) {
        slots_wanted++;
    } else {
        return 0;
    }
    ngx_post_event(rev, &waiting);
    return 1;
}

static void end_slot(const ngx_flexsc_slot_t *slot)
{
    ngx_connection_t *c = slot->connection;

    if (slot->missed) {
        ngx_flexsc_listener_t *listener = listener_of(slot->listening);

        listener->credit /= 2;
        listener->patience -= listener->patience > 0;
    }
    /* Add the socket to epoll, as nginx would have done, to notice a client that leaves. */
    if (c && c->fd == slot->fd && c->number == slot->number && !c->read->active)
        ngx_add_event(c->read, NGX_READ_EVENT, NGX_CLEAR_EVENT);
}

/* Calls are in flight and hold the requests' memory, so there is no way back to epoll. */
static void check(int status)
{
    if (status < 0) {
        ngx_log_error(NGX_LOG_EMERG, ngx_cycle->log, -status, "libflexsc failed");
        exit(1);
    }
}

static void run_stage(ngx_flexsc_slot_t *slot, ngx_flexsc_stage_pt stage)
{
    slot->made = slot->count;
    slot->count = 0;
    ngx_flexsc_current = slot;
    stage(slot);
    ngx_flexsc_current = NULL;
    if (slot->count) {
        check(flexsc_chain(&slot->event, slot->steps, slot->count));
        in_flight++;
    } else {
        end_slot(slot);
    }
}

static void on_completion(struct flexsc_event *event)
{
    ngx_flexsc_slot_t *slot = (ngx_flexsc_slot_t *)event;

    in_flight--;
    run_stage(slot, slot->then);
}

static void start_read(ngx_flexsc_slot_t *slot)
{
    ngx_event_t *rev = slot->event.data;

    slot->stage = NGX_FLEXSC_MAY_READ;
    rev->handler(rev);
}

static void start_slot(ngx_flexsc_slot_t *slot, ngx_event_t *rev)
{
    const ngx_connection_t *c = rev->data;

    ngx_memzero(slot, offsetof(ngx_flexsc_slot_t, steps));
    slot->event = (struct flexsc_event){.handler = on_completion, .data = rev};
    slot->listening = c->listening;
    slot->fd = c->fd;
    run_stage(slot, rev->accept ? ngx_flexsc_start_accept : start_read);
}

/* Returns how many of the `room` slots it used. The listener stays queued if it needs more. */
static ngx_uint_t start_accepts(ngx_event_t *rev, ngx_flexsc_slot_t *first, ngx_uint_t room)
{
    const ngx_connection_t *c = rev->data;
    ngx_flexsc_listener_t *listener = listener_of(c->listening);
    ngx_uint_t wanted = ngx_min(ngx_min(listener->to_accept, room), ngx_max(listener->credit, 1));
    ngx_uint_t count = rev->active ? ngx_flexsc_room_for_connections(wanted) : 0;

    for (ngx_uint_t i = 0; i < count; i++)
        start_slot(&first[i], rev);
    listener->to_accept -= count;
    if (count < room || !listener->to_accept) {
        ngx_delete_posted_event(rev);
    }
    return count;
}

static ngx_event_t *next_waiting(void)
{
    return ngx_queue_empty(&waiting) ? NULL
                                     : ngx_queue_data(ngx_queue_head(&waiting), ngx_event_t, queue);
}

static bool is_for_a_round(const ngx_event_t *rev)
{
    const ngx_connection_t *c = rev->data;

    return !rev->accept || listener_of(c->listening)->to_accept;
}

static void run_round(ngx_uint_t size)
{
    ngx_uint_t used = 0;

    for (ngx_event_t *rev; used < size && (rev = next_waiting()) && is_for_a_round(rev);) {
        if (rev->accept) {
            used += start_accepts(rev, slots + used, size - used);
        } else {
            ngx_delete_posted_event(rev);
            start_slot(&slots[used++], rev);
        }
    }
    slots_wanted -= ngx_min(used, slots_wanted - 1);
    while (in_flight)
        check(flexsc_run_once());
}

void ngx_flexsc_run_rounds(void)
{
    bool has_room = true;

    rounds_pay = flexsc_worth_posting(slots_wanted + passed_over, FEWEST_WORTH_POSTING);
    passed_over = 0;
    for (ngx_event_t *rev; (rev = next_waiting());) {
        ngx_uint_t size = 0;

        if (has_room && is_for_a_round(rev))
            has_room = (size = ngx_flexsc_room_for_slots(ngx_min(slots_wanted, nr_slots))) > 0;
        if (size) {
            run_round(size);
        } else {
            ngx_delete_posted_event(rev);
            rev->handler(rev);
        }
    }
    slots_wanted = 0;
}
