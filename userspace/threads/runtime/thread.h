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
    RECALLED = 2,  /* another task wants it off its carrier */
    SAMPLED = 4,   /* a carrier took a CPU-time signal for it */
    DISPLACED = 8, /* the descriptor on which it waits is about to be closed */
};

/* thread.lent: whether a child that was cloned without TLS of its own shares this thread's. */
enum {
    NOT_LENT,
    LENT_UNTIL_EXEC,
    LENT_FOR_GOOD,
    /* LENT_UNTIL_EXEC for a thread with a filter. spawn() clears it, so no gettid() is needed. */
    LENT_UNTIL_RETURN = LENT_TO_SPAWN,
};

/* A fingerprint: hashes of a task's rights and of its cgroups, for comparing it with a carrier. */
struct fingerprint {
    uint64_t rights, cgroups;
};

/*
 * This lives in TLS. It is all zero for a thread whose creation the runtime did not see, and such a
 * thread stays at home.
 */
/* NOLINTNEXTLINE(clang-analyzer-optin.performance.Padding): its cache lines are laid out by use */
struct thread {
    /* A posted call touches only this first cache line. */
    _Alignas(64) void *sp;   /* NULL until the context is saved */
    char *site;              /* where in libc its current call is, until that takes effect */
    struct carrier *carrier; /* NULL at home */
    struct thread *next;     /* in a run queue */
    long result;
    int attention;
    uint32_t checked;     /* the epoch in which it last matched the carriers, or 0 */
    uint16_t last_posted; /* the number of its last posted call */
    uint16_t native_nr;   /* the number of its last native call */
    uint16_t entry;       /* its call's entry, while it is POSTED or CANCELLED */
    uint16_t selector;    /* of an LDT entry for its TLS */
    uint8_t state;
    uint8_t outcome;
    uint8_t lent;
    bool busy;          /* inside the runtime */
    bool timed;         /* its wait has a deadline */
    bool has_woken : 1; /* it has woken another thread since its last posted call */
    bool feeds : 1;     /* it is a feeder; see balance.c */
    uint8_t lease;      /* replies left until it has to be admitted again */
    uint8_t allowance;  /* calls left to make at home before it next tries to leave */

    /* A futex call also touches this cache line. The bucket's lock guards the first six fields. */
    struct thread *next_waiter, *previous_waiter;
    const int *futex;
    uint32_t bitset;
    bool in_bucket;
    uint8_t sweeps_waited;
    uint8_t wakes;
    bool member; /* it may leave home */
    uint16_t waits_at_home;
    uint16_t patience;   /* calls left to make at home, after it was found to differ */
    int summoned;        /* the futex on which the home sleeps */
    void *home_sp;       /* the home's stack while it sleeps */
    ucontext_t *evicted; /* replaces `sp` if a signal took it off its carrier */
    char *continuation;  /* where libc goes on after a call that made a task */

    bool refused; /* that call found no room for a task */
    uint8_t refusals;
    uint8_t handed_out;       /* requests in the wave that it is feeding */
    bool has_renewed;         /* it has had the carriers replaced, and not matched them since */
    bool has_stayed;          /* the statistics have counted it as staying at home */
    bool is_filtered;         /* it inherited a seccomp filter */
    bool held_is_due;         /* the next stand-in signal delivers `held` */
    bool has_old_fingerprint; /* its fingerprint is from before an errand, and may be stale */
    uint8_t mismatches;       /* failed comparisons on arriving at a carrier, in a row */
    uint8_t misses;           /* missed futex wake-ups, in a row */
    bool is_confining;        /* it was evicted on its way to installing a filter for all threads */
    int calls_at_home;        /* not yet added to the process's count; includes `allowance` */
    char *native_instruction;
    struct timer timer;
    unsigned waits_on;  /* 1 + the descriptor on which its call may be parked, or 0 */
    unsigned posted_in; /* the sweep in which it posted that call */

    pid_t tid;
    unsigned last_carrier;
    unsigned last_try, last_rest; /* the last try and rest in which load.c counted it */
    bool known;                   /* it is in the list at process.youngest */
    bool in_setxid_handler;
    struct fingerprint fingerprint; /* from when it last left home */
    uint64_t ns_on_carriers;
    uintptr_t gs_base; /* a base that it set on a carrier, to be restored at home */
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
                   offsetof(struct thread, allowance) == THREAD_ALLOWANCE &&
                   offsetof(struct thread, refused) == THREAD_REFUSED,
               "offsets.h is out of date");

extern __thread struct thread this_thread __attribute__((tls_model("initial-exec")));

static inline void enter_runtime(struct thread *thread)
{
    __atomic_store_n(&thread->busy, true, __ATOMIC_RELAXED);
    __atomic_signal_fence(__ATOMIC_SEQ_CST);
}

void attend(struct thread *thread);

/* `busy` is cleared before `attention` is read, since from then on a kick can evict the thread. */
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
