/* SPDX-License-Identifier: MIT */
/* Taking the rounds that a network core has prepared, in place of waiting in epoll. */
#ifndef SOCKETS_OFFERS_H
#define SOCKETS_OFFERS_H

#include <sys/epoll.h>

#include "borrower.h"

int look_for_offer(int epoll, struct epoll_event *events, int room);

/*
 * Takes the round that is on offer, and returns its number of events. After 0, the thread is back
 * on bank 0, and has to wait in the kernel.
 */
static inline int take_offer(int epoll, struct epoll_event *events, int room)
{
    return self.banks[1] ? look_for_offer(epoll, events, room) : 0;
}

/*
 * Limits the events of a wait while offers are being taken. Rounds of equal size keep the two cores
 * in step, and leave the clients time to send their next requests.
 */
static inline int room_of_round(int room)
{
    const int largest = 64;

    return room > largest && self.short_waits && own_loans() ? largest : room;
}

/* Lets the thread use all of bank 0, after the kernel has reported events or lent a socket. */
static inline void use_own_round(void)
{
    self.usable = FLEXSC_NR_LOANS;
}

#endif
