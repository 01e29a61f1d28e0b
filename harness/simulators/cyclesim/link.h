/* SPDX-License-Identifier: MIT */
/* The Ethernet between two plugins, in modelled time. Times are in nanoseconds. */
#ifndef CYCLESIM_LINK_H
#define CYCLESIM_LINK_H

#include <stddef.h>
#include <stdint.h>

/* As in gem5-configs/simulate.py. */
#define LINK_DELAY_NS 10000
#define LINK_BITS_PER_NS 10

/* `peer` is a socket to the other plugin. */
void link_open(int peer);
/* For the thread that will call link_exchange(). */
void link_ask_for_short_slices(void);
/* Takes what the NIC sends. */
void link_send(const uint8_t *bytes, size_t length, uint64_t now);
/* Gives the NIC what has arrived. */
void link_deliver(uint64_t now);
uint64_t link_next_arrival(void);

struct outlook {
    uint64_t next_event; /* the first time at which there is anything to do */
    uint64_t stride;     /* how far to run before the next exchange */
};

/* Swaps frames with the peer, and returns the lesser of each figure. */
struct outlook link_exchange(struct outlook ours);

#endif
