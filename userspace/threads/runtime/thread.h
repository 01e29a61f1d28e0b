/* SPDX-License-Identifier: MIT */
/*
 * One of the program's threads. docs/design.md explains how the runtime's parts fit.
 *
 * The runtime runs in place of a `syscall` instruction, so it never calls libc, and uses no vector
 * register. Lock order: process.lock, a futex bucket, a carrier. No two carriers are locked at
 * once.
 */
#ifndef THREADS_THREAD_H
#define THREADS_THREAD_H

#include <signal.h>
#include <ucontext.h>

#include "core.h"
#include "lock.h"
#include "offsets.h"
#include "state.h"
#include "tasks.h"
#include "timers.h"

#pragma GCC visibility push(hidden)

/* A signal that the kernel has dequeued. */
struct caught {
    siginfo_t info;
    struct action action;
    uint64_t mask; /* to restore after its handler */
};

/* thread.attention: reasons to go home before the program goes on. */
enum {
    SIGNALLED = ATTENTION_SIGNALLED,
    RECALLED = 2,
    SAMPLED = 4,
    DISPLACED = 8, /* the descriptor on which it waits is about to be closed */
};

/* thread.lent: a child that was cloned without TLS of its own sees this thread's. */
enum {
    NOT_LENT,
    LENT_UNTIL_EXEC,
    LENT_FOR_GOOD,
    /* This is LENT_UNTIL_EXEC for a thread with a filter. spawn() ends it, so nobody need ask. */
    LENT_UNTIL_RETURN = LENT_TO_SPAWN,
};

/* Hashes of what a task may do, and of where it is accounted. */
struct portrait {
    uint64_t rights, cgroups;
};

/* In TLS. Zero is a thread that the runtime did not see being made, and that stays at home. */
/* NOLINTNEXTLINE(clang-analyzer-optin.performance.Padding): its cache lines are laid out by use */
struct thread {
    /* A posted call touches only this first cache line. */
    _Alignas(64) void *sp;   /* NULL until the context is saved */
    char *site;              /* of the call in progress, until that has had its effect */
    struct carrier *carrier; /* NULL at home */
    struct thread *next;     /* in a run queue */
    long result;
    int attention;
    uint32_t checked;     /* the epoch in which it was last found to be like the carriers */
    uint16_t last_posted; /* the call's number */
    uint16_t native_nr;   /* of its last native call */
    uint16_t entry;       /* that it has while it is POSTED or CANCELLED */
    uint16_t selector;    /* of an LDT entry for its TLS */
    uint8_t state;
    uint8_t outcome;
    uint8_t lent;
    bool busy;          /* inside the runtime */
    bool timed;         /* its wait has a deadline */
    bool has_woken : 1; /* another thread, since its last posted call */
    bool feeds : 1;     /* as balance.c explains */
    uint8_t lease;      /* replies until it waits to be admitted again */
    uint8_t grace;      /* calls that it makes at home before it next thinks of leaving */

    /* A futex's wait or wake-up adds this line. Its bucket's lock guards the first six. */
    struct thread *next_waiter, *previous_waiter;
    const int *futex;
    uint32_t bitset;
    bool in_bucket;
    uint8_t sweeps_waited;
    uint8_t wakes;
    bool member; /* it may leave home */
    uint16_t waits_at_home;
    uint16_t patience;   /* calls that it makes at home since it was found to differ */
    int summoned;        /* the home sleeps on this */
    void *home_sp;       /* where the home sleeps */
    ucontext_t *evicted; /* the context instead, if a signal took it off its carrier */
    char *continuation;  /* where libc goes on after a call that made a task */

    bool refused; /* that call found no room for a task */
    uint8_t refusals;
    uint8_t handed_out;    /* requests in the wave that it is feeding */
    bool has_renewed;      /* the carriers, and has not been found to be like them since */
    bool has_stayed;       /* the statistics have counted it */
    bool is_filtered;      /* by a filter that it inherited */
    bool held_is_due;      /* the next signal stands for `held` */
    bool has_old_portrait; /* from before an errand, in which its process may have changed */
    uint8_t mismatches;    /* with a carrier on its arrival, in a row */
    uint8_t misses;        /* of wake-ups, in a row */
    bool is_confining;     /* it was evicted on its way to installing a filter for all threads */
    int calls_at_home;     /* that the process has yet to count, and its grace in advance */
    char *native_instruction;
    struct timer timer;
    unsigned waits_on;  /* 1 + the descriptor on which its call may be parked, or 0 */
    unsigned posted_in; /* that sweep */

    pid_t tid;
    unsigned last_carrier;
    unsigned last_try, last_rest; /* in which it has been counted */
    bool known;                   /* in process.threads */
    bool in_setxid_handler;
    struct portrait portrait; /* from when it last left home */
    uint64_t ns_on_carriers;
    uintptr_t gs_base; /* that it set on a carrier, on its way home */
    struct thread *older, *younger;
    stack_t handler_stack; /* the alternate stack, while a handler is on it */
    struct caught held;    /* while SIGNALLED */
    siginfo_t sample;      /* while SAMPLED */
};

_Static_assert(offsetof(struct thread, sp) == THREAD_SP &&
                   offsetof(struct thread, site) == THREAD_SITE &&
                   offsetof(struct thread, attention) == THREAD_ATTENTION &&
                   offsetof(struct thread, home_sp) == THREAD_HOME_SP &&
                   offsetof(struct thread, evicted) == THREAD_EVICTED &&
                   offsetof(struct thread, continuation) == THREAD_CONTINUATION &&
                   offsetof(struct thread, summoned) == THREAD_SUMMONED &&
                   offsetof(struct thread, native_nr) == THREAD_NATIVE_NR &&
                   offsetof(struct thread, lent) == THREAD_LENT &&
                   offsetof(struct thread, grace) == THREAD_GRACE &&
                   offsetof(struct thread, refused) == THREAD_REFUSED,
               "offsets.h is out of date");

extern __thread struct thread this_thread __attribute__((tls_model("initial-exec")));

static inline void enter_runtime(struct thread *thread)
{
    __atomic_store_n(&thread->busy, true, __ATOMIC_RELAXED);
    __atomic_signal_fence(__ATOMIC_SEQ_CST);
}

void attend(struct thread *thread);

/* The flag goes first: from then on, a kick can evict the thread instead. */
static inline void leave_runtime(struct thread *thread)
{
    __atomic_signal_fence(__ATOMIC_SEQ_CST);
    __atomic_store_n(&thread->busy, false, __ATOMIC_RELAXED);
    __atomic_signal_fence(__ATOMIC_SEQ_CST);
    if (unlikely(LOAD(thread->attention)))
        attend(thread);
}

static inline bool signalled(const struct thread *thread)
{
    return LOAD(thread->attention) & SIGNALLED;
}

#pragma GCC visibility pop

#endif
