/* SPDX-License-Identifier: MIT */
/* Connections on loopback, and what can be set on them, asked of them, or go wrong with them. */
#ifndef NETWORK_H
#define NETWORK_H

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/ioctl.h>
#include <sys/socket.h>

#include "test.h"

/* `family` is AF_INET or AF_INET6, and `type` is SOCK_STREAM or SOCK_DGRAM. */
void connected_pair(int family, int type, int fds[2]);
void set_option(int fd, int level, int name, int value);
void reset_by(int peer);

/* Makes ICMP errors show on a TCP or UDP socket. A TCP connection survives them. */
void ask_for_icmp_errors(int fd);
/* Plays a router that tells the other end of this TCP connection that `peer` is unreachable. */
void report_unreachable(int peer);

/* Sets an option that leaves the results of calls independent of timing. Returns 0 or -errno. */
long set_random_option(int fd, uint64_t *random);

/* These take any descriptor, or -1. */
short events_of(int fd);
int unread_bytes(int fd);
bool look_alike(int first, int second);
/* Sends what Nagle's algorithm or a cork holds back on a TCP socket, and waits until it has gone.
 */
void push(int fd);

#endif
