/* SPDX-License-Identifier: MIT */
/* Taking the rounds that a network core has prepared, in place of waiting in epoll. */
#ifndef SOCKETS_OFFERS_H
#define SOCKETS_OFFERS_H

#include <sys/epoll.h>

#include "borrower.h"

int look_for_offer(int epoll, struct epoll_event *events, int room);

/* Returns the number of events. With 0, the thread is ready to wait in the kernel, and has to. */
static inline int take_offer(int epoll, struct epoll_event *events, int room)
{
    return self.banks[1] ? look_for_offer(epoll, events, room) : 0;
}

/* Rounds of one size keep the two cores in step, and leave the clients time to ask again. */
static inline int room_of_round(int room)
{
    const int largest = 64;

    return room > largest && self.short_waits && own_loans() ? largest : room;
}

/* For when that wait has reported events, or a loan has been asked for. */
static inline void use_own_round(void)
{
    self.usable = FLEXSC_NR_LOANS;
}

#endif
