/* SPDX-License-Identifier: MIT */
/* What the parts of the plugin share. One thread runs every core, so nothing here is locked. */
#ifndef CYCLESIM_MACHINE_H
#define CYCLESIM_MACHINE_H

#include "../timing/core.h"
#include "flexmark.h"

enum {
    MAX_CORES = 8,
    MAX_SITES = 1 << 21,
    MAX_POINTS = 1 << 21,
    /* A third mode for counts: the part of the kernel's work that began with a system call. */
    IN_CALL = NR_MODES,
};

/* A point of a timeline: the first core's mode from here on, and its user counts so far. */
struct point {
    uint64_t mode, busy, instructions;
};

/* A block of code, in a profile. */
struct site {
    uint64_t address; /* virtual, in the first process to run it */
    uint64_t busy, instructions, misses[L3 + 1], branch_misses;
};

/* The file that is shared with flexlab/backends/cyclesim/control.py, which has the same layout. */
struct control_block {
    /* The harness writes these. */
    volatile uint64_t hold_at;      /* pause once the other machine has made this many writes */
    volatile uint64_t mark;         /* a mark plus one; the plugin clears it once it has acted */
    volatile uint64_t pace_fs;      /* femtoseconds for an instruction that is not modelled */
    volatile uint64_t nic;          /* the physical address of the NIC's registers */
    volatile uint64_t nic_vectors;  /* the same for its MSI-X table, if it has one */
    volatile uint64_t sample_slots; /* slots between a timeline's points, or 0 for none */
    volatile uint64_t booted;
    /* The plugin writes these. */
    volatile uint64_t held_at;
    volatile uint64_t now_ns;
    volatile uint64_t peer_writes;
    uint64_t writes, faults;
    uint64_t unmodelled; /* slots spent on instructions that were only counted */
    uint64_t nr_sites, nr_points;
    uint64_t elapsed[FLEXMARK_REGIONS]; /* slots */
    struct counts counts[FLEXMARK_REGIONS][MAX_CORES][IN_CALL + 1];
    struct site sites[MAX_SITES];
    struct point points[MAX_POINTS];
};

struct machine {
    struct control_block *control;
    struct model *caches;
    struct core *cores[MAX_CORES];
    unsigned nr_cores;
    double slots_per_ns;
    /* Whether the timing model runs. Without it instructions are only counted, far faster. */
    bool modelled;
};

extern struct machine machine;

#endif
