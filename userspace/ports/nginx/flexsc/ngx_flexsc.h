/* SPDX-License-Identifier: MIT */
/* What nginx's own files call. Outside a round, each hook makes the ordinary call. */
#ifndef NGX_FLEXSC_H
#define NGX_FLEXSC_H

typedef struct ngx_flexsc_slot_s ngx_flexsc_slot_t;

extern ngx_uint_t ngx_use_flexsc;
/* The part of the round for which nginx's code is running now, or NULL. */
extern ngx_flexsc_slot_t *ngx_flexsc_current;

/* The epoll module defines this. */
int ngx_epoll_descriptor(void);

/* Returns true if its read handler will run in a round, at the end of this turn of the loop. */
ngx_uint_t ngx_flexsc_takes(const ngx_connection_t *c);

/* For multi_accept, after each connection. The listener is reported again if it has more. */
ngx_uint_t ngx_flexsc_stops_accepting(const ngx_event_t *rev);

/* In a round, this stands in for accept4(), and gives the result of the posted call. */
ngx_socket_t ngx_flexsc_accepted(ngx_sockaddr_t *address, socklen_t *length);

/*
 * For a handler that is about to read the start of a request. If this returns true, the read has
 * been posted and the handler has to return. It runs again, and ngx_flexsc_recv() has the result.
 */
ngx_uint_t ngx_flexsc_posts_recv(ngx_connection_t *c, u_char *buffer, size_t size);
ssize_t ngx_flexsc_recv(ngx_connection_t *c, u_char *buffer, size_t size);

/* Once a round has sent a reply, these are posted, and succeed at once. A failure is logged. */
int ngx_flexsc_set_tcp_option(ngx_socket_t fd, int name, int on);
int ngx_flexsc_close_socket(ngx_socket_t fd);

#endif
