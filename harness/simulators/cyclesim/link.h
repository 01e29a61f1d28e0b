/* SPDX-License-Identifier: MIT */
/* The Ethernet between two plugins, in modelled time. Times are in nanoseconds. */
#ifndef CYCLESIM_LINK_H
#define CYCLESIM_LINK_H

#include <stddef.h>
#include <stdint.h>

/* The link's delay and speed, as in gem5-configs/simulate.py. */
#define LINK_DELAY_NS 10000
#define LINK_BITS_PER_NS 10

/* `peer` is a socket to the other plugin. */
void link_open(int peer);
/* Asks the host's scheduler for short slices. Call it on the thread of link_exchange(). */
void link_ask_for_short_slices(void);
/* Queues a frame that the NIC has sent. */
void link_send(const uint8_t *bytes, size_t length, uint64_t now);
/* Gives the NIC the frames that have arrived by `now`. */
void link_deliver(uint64_t now);
uint64_t link_next_arrival(void);

struct outlook {
    uint64_t next_event; /* the first time at which there is anything to do */
    uint64_t stride;     /* how far to run before the next exchange */
};

/* Swaps frames with the peer, and returns the lesser of the two sides' values in each field. */
struct outlook link_exchange(struct outlook ours);

#endif
