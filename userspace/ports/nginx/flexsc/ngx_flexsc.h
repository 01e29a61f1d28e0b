/* SPDX-License-Identifier: MIT */
/*
 * The hooks that nginx's own files call. A round is a group of connections whose calls are posted
 * together, as ngx_flexsc_internal.h explains. Outside one, each hook makes the ordinary call.
 */
#ifndef NGX_FLEXSC_H
#define NGX_FLEXSC_H

typedef struct ngx_flexsc_slot_s ngx_flexsc_slot_t;

extern ngx_uint_t ngx_use_flexsc;
/* The slot (one connection of the round) for which nginx's code is running now, or NULL. */
extern ngx_flexsc_slot_t *ngx_flexsc_current;

/* The epoll module defines this. */
int ngx_epoll_descriptor(void);

/* Returns true if the connection's read handler is put off to the end of this turn, for a round. */
ngx_uint_t ngx_flexsc_takes(const ngx_connection_t *c);

/* Whether multi_accept should stop after this connection. epoll reports any others again. */
ngx_uint_t ngx_flexsc_stops_accepting(const ngx_event_t *rev);

/* In a round, this stands in for accept4(), and gives the result of the posted call. */
ngx_socket_t ngx_flexsc_accepted(ngx_sockaddr_t *address, socklen_t *length);

/*
 * For a handler that is about to read the start of a request. If this returns true, the read has
 * been posted and the handler has to return. It runs again, and ngx_flexsc_recv() has the result.
 */
ngx_uint_t ngx_flexsc_posts_recv(ngx_connection_t *c, u_char *buffer, size_t size);
ssize_t ngx_flexsc_recv(ngx_connection_t *c, u_char *buffer, size_t size);

/* Once a round has sent a reply, these post their call and return 0. A failure is logged later. */
int ngx_flexsc_set_tcp_option(ngx_socket_t fd, int name, int on);
int ngx_flexsc_close_socket(ngx_socket_t fd);

#endif
