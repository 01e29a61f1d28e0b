/* SPDX-License-Identifier: MIT */
/*
 * The runtime of FlexSC-Threads. docs/threads-design.md explains how its parts fit.
 *
 * It runs in place of a `syscall` instruction, so it never calls libc, and uses no vector register.
 * Lock order: process.lock, a futex bucket, a carrier. No two carriers are locked at once.
 */
#ifndef THREADS_RUNTIME_H
#define THREADS_RUNTIME_H

#include <limits.h>
#include <signal.h>
#include <ucontext.h>

#include "config.h"
#include "failure.h"
#include "lock.h"
#include "offsets.h"
#include "statsline.h"

#pragma GCC visibility push(hidden)

#define NEVER UINT64_MAX
#define NS_PER_S 1000000000L

/* glibc keeps these two signals from the program, so the runtime can share them. */
#define SIGCANCEL 32
#define SIGSETXID 33
#define SIGKICK SIGSETXID /* on a carrier */

#define SIGNAL_BIT(sig) (1UL << ((sig)-1))

/* What entry.S saves of a call. */
struct frame {
    union {
        struct flexsc__call call;
        long result;
    };
    char *instruction; /* a `syscall` that makes this call natively */
    char *site;        /* just after the original one */
};

/* Besides a call's result, a route may return these. */
#define NATIVE LONG_MIN        /* make the call at home, by trapping */
#define RESTART (LONG_MIN + 1) /* deliver the held signal, then route the call again */

/* The kernel's struct sigaction. */
struct action {
    void (*handler)(int, siginfo_t *, void *);
    unsigned long flags;
    void (*restorer)(void);
    uint64_t mask;
};

/* A signal that the kernel has dequeued. */
struct caught {
    siginfo_t info;
    struct action action;
    uint64_t mask; /* to restore after its handler */
};

/* thread.bell */
enum {
    AWAKE,
    RUNG,
    PARKED,
    PARKED_AT_HOME
};

/* thread.attention: reasons to go home before the program goes on. */
enum {
    SIGNALLED = 1,
    BANISHED = 2
};

/* thread.lent: a child that was cloned without TLS of its own sees this thread's. */
enum {
    NOT_LENT,
    LENT_UNTIL_EXEC,
    LENT_FOR_GOOD
};

struct timer {
    uint64_t deadline; /* 0 while it is in no heap */
    struct timer *child, *sibling;
    struct timer **link; /* what points to this one */
};

struct bucket;

/* In TLS. Zero is a thread that the runtime did not see being made, and that stays at home. */
struct thread {
    void *sp;            /* NULL until the context is saved */
    void *home_sp;       /* where the home sleeps */
    ucontext_t *evicted; /* the context instead, if a signal took it off its carrier */
    char *first_instruction;
    int summoned; /* the home sleeps on this */

    int bell;
    int attention;
    bool busy;         /* inside the runtime */
    bool posted;       /* has a call in flight, which ties it to its carrier */
    uint16_t selector; /* of an LDT entry for its TLS */
    uint8_t lent;
    uint8_t outcome;
    bool member;             /* may run on the carriers, whose identity it shares */
    bool held_is_due;        /* the next signal stands for `held` */
    struct carrier *carrier; /* NULL at home */
    struct thread *next;     /* in a run queue */
    long result;
    struct timer timer;

    uint32_t last_posted; /* the call's number */
    bool has_woken;       /* another thread, since that call */
    uint8_t handed_out;   /* calls that it has had run ahead of the batch */

    /* Under the bucket's lock. */
    struct bucket *bucket; /* NULL unless it waits for a futex */
    struct thread *next_waiter, *previous_waiter;
    const int *futex;
    uint32_t bitset;

    pid_t tid;
    unsigned last_carrier;
    bool known; /* in process.threads */
    bool in_setxid_handler;
    struct thread *older, *younger;
    stack_t handler_stack; /* the alternate stack, while a handler is on it */
    uint32_t native_nr;    /* of its last native call */
    char *native_instruction;
    struct caught held; /* while SIGNALLED */
};

_Static_assert(offsetof(struct thread, sp) == THREAD_SP &&
                   offsetof(struct thread, home_sp) == THREAD_HOME_SP &&
                   offsetof(struct thread, evicted) == THREAD_EVICTED &&
                   offsetof(struct thread, first_instruction) == THREAD_FIRST_INSTRUCTION &&
                   offsetof(struct thread, summoned) == THREAD_SUMMONED,
               "offsets.h is out of date");

struct tally {
    uint64_t switches, steals, evictions, trips_home, tls_traps;
};

struct carrier {
    /* Under the lock. */
    int lock;
    unsigned count;
    struct thread *first, **last;
    struct timer *timers;
    bool asleep; /* also cleared without the lock, by whoever then wakes it */

    /* Written by the carrier. */
    _Alignas(64) struct thread *current; /* NULL in the scheduler */
    void *sp;                            /* the scheduler's */
    int budget;                          /* switches left in this round */
    int slack;                           /* those of them that a tick takes back */
    unsigned enough;                     /* ready threads beyond these are worth another core */
    bool recruited;                      /* it has asked for one in this round */
    bool must_flush;
    bool jammed; /* every entry is blocked */
    struct thread *leaving;
    uintptr_t fs_base; /* as last set by a trap */
    uint64_t switches_at_tick;
    struct flexsc__core core;
    struct thread **posters; /* by entry */
    struct tally tally;

    /* Between the carrier and the thread that starts, changes or stops it. */
    unsigned cpu;
    pid_t tid;
    int alive;
    int answer;
    const struct flexsc__call *order;
    bool identity_changed;
    bool stop;
};

enum {
    NR_BUCKETS = 1024
};

struct bucket {
    int lock;
    struct thread *first, *last;
};

/* Wiped in the child of a fork, which has neither the other threads nor the carriers. */
struct process {
    _Alignas(4096) pid_t pid;
    bool threaded;
    unsigned nr_carriers;
    char *slabs; /* each holds a carrier and its stacks */

    _Alignas(64) int lock;
    struct thread *youngest;
    pid_t some_tid;
    unsigned nr_members;
    struct flexsc__counts counts; /* of carriers that have stopped */
    struct tally tally;
    bool reported;

    int actions_lock;
    int tls_lock;
    struct bucket buckets[NR_BUCKETS];
};

enum tls_mode {
    TLS_FSGSBASE,
    TLS_LDT,
    TLS_ARCH_PRCTL
};

/* What the loader finds out. It does not change afterwards. */
struct settings {
    enum tls_mode tls_mode;
    ptrdiff_t tls_offset; /* from the thread pointer to struct thread */
    bool required;
    int (*clock_gettime)(clockid_t, struct timespec *); /* the vDSO's */
    size_t signal_frame_size;
    const char *text, *text_end;                         /* of this library */
    const char *syscall_function, *syscall_function_end; /* libc's syscall() */
    struct flexsc_params params;
    uint32_t cores[FLEXSC__MAX_CORES];
    char stats_path[PATH_MAX];
};

/* A trap that wakes someone, left until no lock is held. */
struct nudge {
    pid_t carrier;
    int *home;
};

extern struct process process;
extern struct settings settings;
extern __thread struct thread this_thread __attribute__((tls_model("initial-exec")));

typedef long route(struct thread *thread, struct frame *frame);

/* carriers.c */
enum {
    SLAB_SIZE = 128 << 10
};

static inline struct carrier *carrier_at(unsigned index)
{
    return (struct carrier *)(process.slabs + (size_t)index * SLAB_SIZE);
}

static inline unsigned carrier_index(const struct carrier *carrier)
{
    return ((const char *)carrier - process.slabs) / SLAB_SIZE;
}

struct carrier *carrier_of(const ucontext_t *context);
void kick(const struct carrier *carrier);
/* These three need process.lock. */
int start_carriers(void);
void stop_carriers(void);
void order_carriers(const struct flexsc__call *call);
void obey_order(struct carrier *carrier);

/* clock.c */
uint64_t clock_now(clockid_t clock);
struct timespec to_timespec(uint64_t ns);

struct deadline {
    uint64_t ns;
    clockid_t clock;
};

bool read_deadline(struct deadline *deadline, uint64_t address, clockid_t clock, bool absolute);
/* Like park(). Returns false, without parking, once the deadline has passed. */
bool park_until(struct thread *thread, const struct deadline *deadline);
route route_sleep;

/* dispatch.c */
void dispatch(struct frame *frame);
route route_memory;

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

/* The runtime cannot survive a fault, so it leaves the plainly bad pointers to the kernel. */
static inline bool plausible(uint64_t address)
{
    return address >= 4096 && address < (1UL << 56);
}

/* entry.S */
void intercept(void);
long clone_thread(const struct flexsc__call *call);
long clone_carrier(unsigned long flags, void *stack, int *tid, int *alive,
                   void (*run)(struct carrier *), struct carrier *carrier);
void restorer(void);
_Noreturn void return_from_signal(ucontext_t *context);

/* futex.c */
route route_futex;

/* home.c */
/* Returns false if the thread has to stay. */
bool leave_home(struct thread *thread);
void go_home(struct thread *thread);
void summon_home(struct thread *thread);
void evict(struct carrier *carrier, ucontext_t *context);
_Noreturn void resume_evicted(struct thread *thread);
void free_home(struct thread *thread);

static inline bool get_on_carrier(struct thread *thread)
{
    return likely(thread->carrier) || leave_home(thread);
}

/* identity.c */
route route_credentials, route_own_change, route_prctl, route_scheduling, route_stay, route_seccomp,
    route_all_stay;

/* members.c */
void adopt(struct thread *thread);
bool is_borrower(struct thread *thread);
/* The thread must be at home. */
void resign(struct thread *thread);
/* Needs process.lock. Makes the thread with this ID, or with 0 every thread, resign. */
void banish(pid_t tid);
route route_clone, route_exit;

/* post.c */
void harvest(struct carrier *carrier);
void post_nothing(struct carrier *carrier);
route route_post, route_post_path;

/* queue.c */
/* Sleeps until unpark() or the deadline, on CLOCK_MONOTONIC. It may also return for no reason. */
void park(struct thread *thread, uint64_t deadline);
/* `here` is the caller's carrier, or NULL. */
struct nudge unpark(struct thread *thread, struct carrier *here);
void send_nudge(struct nudge nudge);
/* Needs the lock of the thread's carrier. */
void unpark_locked(struct thread *thread);
/* Returns the ID of a carrier to wake, or 0. */
pid_t enqueue(struct carrier *carrier, struct thread *thread);
pid_t recruit(struct carrier *carrier);
bool steal(struct carrier *thief);
void requeue(struct thread *thread);
void run_round(struct carrier *carrier);
route route_yield;

/* report.c */
void complain(const char *problem, const char *cause);
_Noreturn void give_up(const char *problem, const char *cause);
void add_tally(struct tally *sum, const struct tally *tally);
/* Needs process.lock. */
void keep_stats_file(void);
void report_stats(void);

/* scheduler.c */
void schedule(struct carrier *carrier);
void on_tick(struct carrier *carrier, ucontext_t *context);

/* signals.c */
uint64_t set_mask(uint64_t mask);
void on_signal(int sig, siginfo_t *info, void *context);
/* Returns the mask under which the held signal will be delivered. */
uint64_t release_held(struct thread *thread);
/* What a call that SA_RESTART covers yields when the held signal interrupts it. */
long restart_or_fail(const struct thread *thread);
void raise_at_home(struct thread *thread, int sig);

/* actions.c */
#define FAULTS                                                                            \
    (SIGNAL_BIT(SIGSEGV) | SIGNAL_BIT(SIGBUS) | SIGNAL_BIT(SIGFPE) | SIGNAL_BIT(SIGILL) | \
     SIGNAL_BIT(SIGTRAP) | SIGNAL_BIT(SIGSYS))

void wrap_handlers(void);
struct action action_for(int sig);
bool is_ignored(int sig);
void reset_action(int sig);
route route_sigaction;

/* The loader fills these in. The library is close enough to libc for a 32-bit jump. */
enum {
    MAX_STUBS = 1024
};

struct stub {
    uint8_t code[56];
    char *site;
};

extern struct stub stubs[MAX_STUBS];

/* switch.S */
void switch_context(void **save, void *to);
void resume_context(void);
void sleep_at_home(struct thread *thread, pid_t wake);

/* timers.c */
void timer_add(struct timer **heap, struct timer *timer, uint64_t deadline);
void timer_remove(struct timer *timer);

/* tls.c */
void assign_selector(struct thread *thread);
void release_selector(struct thread *thread);
void forget_selectors(void);
void load_tls_slowly(struct carrier *carrier, const struct thread *thread);
route route_mmap, route_munmap;

static inline uintptr_t thread_pointer(const struct thread *thread)
{
    return (uintptr_t)thread - settings.tls_offset;
}

static inline void load_tls(struct carrier *carrier, const struct thread *thread)
{
    if (thread->selector) {
        __asm__ volatile("mov %0, %%fs" : : "m"(thread->selector));
        carrier->fs_base = 0;
    } else if (settings.tls_mode == TLS_FSGSBASE) {
        __asm__ volatile("wrfsbase %0" : : "r"(thread_pointer(thread)));
    } else {
        load_tls_slowly(carrier, thread);
    }
}

#pragma GCC visibility pop

#endif
