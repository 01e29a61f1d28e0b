/* SPDX-License-Identifier: MIT */
/*
 * nginx runs on epoll as usual. At the end of a turn of its loop, the connections that have a new
 * request are served together in a round: accept, read, open, send and close are one batch each.
 *
 * Sockets never block, so every call of a round completes at once, or waits only for the disk. The
 * loop goes on only when all have completed. So no timer, signal or event ever meets a call in
 * flight, and nginx acts on nothing but a call's real result.
 */
#ifndef NGX_FLEXSC_INTERNAL_H
#define NGX_FLEXSC_INTERNAL_H

#include <ngx_config.h>

#include <ngx_core.h>
#include <ngx_event.h>

#include <flexsc.h>
#include <sys/epoll.h>
#include <sys/syscall.h>

#define NGX_FLEXSC_MAX_BATCH 256
/* The longest chain adds the socket to epoll, sets two options, and sends a header and a file. */
#define NGX_FLEXSC_STEPS 5
#define NGX_FLEXSC_IOVECS 8

typedef struct {
    ngx_array_t *cores; /* of unsigned */
    ngx_flag_t parking;
    ngx_int_t batch;
} ngx_flexsc_conf_t;

typedef struct {
    /*
     * The most connections to accept at once. It rises with each request that qualifies for the
     * posted path, and halves with each miss: a request that a round read and could not serve.
     */
    ngx_uint_t credit;
    ngx_uint_t patience;  /* misses left until rounds stop reading its connections */
    ngx_uint_t to_accept; /* in this turn */
    ngx_uint_t rest;      /* turns until its queue is worth measuring again */
    ngx_uint_t served;    /* connections that nginx served itself, as it accepted them */
} ngx_flexsc_listener_t;

/* Which hook may act for a slot. Any other makes the ordinary call. */
typedef enum {
    NGX_FLEXSC_NOTHING,
    NGX_FLEXSC_MAY_READ,
    NGX_FLEXSC_MAY_SERVE,
    NGX_FLEXSC_MAY_OPEN,
    NGX_FLEXSC_OPENED,
    NGX_FLEXSC_MAY_SEND,
    NGX_FLEXSC_HOLDING,
    NGX_FLEXSC_FINISHING,
} ngx_flexsc_stage_t;

typedef void (*ngx_flexsc_stage_pt)(ngx_flexsc_slot_t *slot);

/* One connection's part in a round. */
struct ngx_flexsc_slot_s {
    struct flexsc_event event;
    ngx_flexsc_stage_pt then; /* runs when the steps have completed */
    ngx_listening_t *listening;
    ngx_connection_t *connection; /* NULL until its read is posted */
    ngx_atomic_uint_t number;     /* the connection's serial number, which shows if it was reused */
    ngx_socket_t fd;
    ngx_flexsc_stage_t stage;
    long result; /* of an accept, read or open, for nginx to take */
    bool has_result;
    bool missed;   /* it has a request that the posted path has not begun to serve */
    uint8_t count; /* steps to post when nginx's code returns */
    uint8_t made;  /* steps that have their results */
    struct flexsc_step steps[NGX_FLEXSC_STEPS];
    struct epoll_event interest;
    union {
        struct {
            socklen_t length;
            ngx_sockaddr_t address;
        } accept;
        struct {
            ngx_fd_t *fd; /* in the request's pool, whose cleanup closes it */
            ngx_file_info_t info;
        } open;
        struct {
            off_t offset;
            struct msghdr message;
            struct iovec iov[NGX_FLEXSC_IOVECS];
        } send;
    };
};

/* Adds a call on the slot's socket to its next chain. The caller fills in the other arguments. */
static inline struct flexsc_step *ngx_flexsc_add_step(ngx_flexsc_slot_t *slot, uint32_t nr)
{
    struct flexsc_step *step = &slot->steps[slot->count++];

    *step = (struct flexsc_step){.nr = nr, .args = {slot->fd}};
    return step;
}

/* Returns the current slot if it is for this socket and at this stage, and otherwise NULL. */
static inline ngx_flexsc_slot_t *ngx_flexsc_slot_at(ngx_socket_t fd, ngx_flexsc_stage_t stage)
{
    ngx_flexsc_slot_t *slot = ngx_flexsc_current;

    return slot && slot->fd == fd && slot->stage == stage ? slot : NULL;
}

/* ngx_flexsc_round.c */
/* Whether a shutdown that is linked to a reply costs no trap, and no packet of its own. */
extern bool ngx_flexsc_fuses;
ngx_int_t ngx_flexsc_rounds_init(ngx_cycle_t *cycle, const ngx_flexsc_conf_t *conf);
void ngx_flexsc_run_rounds(void);
void ngx_flexsc_note_qualified(const ngx_connection_t *c);

/* ngx_flexsc_limits.c */
bool ngx_flexsc_has_spare_connections(void);
/* These return how many of the `wanted` slots or connections a round may have. */
ngx_uint_t ngx_flexsc_room_for_slots(ngx_uint_t wanted);
ngx_uint_t ngx_flexsc_room_for_connections(ngx_uint_t wanted);

/* ngx_flexsc_accept.c */
ngx_uint_t ngx_flexsc_worth_accepting(const ngx_listening_t *listening,
                                      ngx_flexsc_listener_t *listener, ngx_uint_t fewest);
void ngx_flexsc_start_accept(ngx_flexsc_slot_t *slot);

/* ngx_flexsc_recv.c */
void ngx_flexsc_add_to_epoll(ngx_flexsc_slot_t *slot);

/* ngx_flexsc_finish.c */
void ngx_flexsc_add_tcp_option(ngx_flexsc_slot_t *slot, int name, int on);
int ngx_flexsc_close_file(ngx_fd_t fd);

#endif
