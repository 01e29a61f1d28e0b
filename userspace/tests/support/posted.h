/* SPDX-License-Identifier: MIT */
/* Posting calls straight to the kernel. Nothing here ever falls back to a trap. */
#ifndef POSTED_H
#define POSTED_H

#define FLEXSC_INSIDE_CORE
#include "config.h"
#include "test.h"

#define TRACING "/sys/kernel/tracing/"

struct call {
    bool done;
    uint8_t outcome;
    uint32_t index;
    long result;
};

/* Left to choose, the linker turns an add into an lea, whose flags UBSan then takes for NULL. */
extern __thread struct flexsc__core core __attribute__((tls_model("local-exec")));

/* Registers the thread, as FLEXSC_CORES and FLEXSC_PARK say. */
void start(void);
void start_with(const struct flexsc_config *config);
void grow(uint32_t pages);
bool parking_is_on(void);

#define SIX_(a, b, c, d, e, f, ...)                                      \
    {                                                                    \
        (long)(a), (long)(b), (long)(c), (long)(d), (long)(e), (long)(f) \
    }
#define SIX_AFTER_(name, ...) SIX_(__VA_ARGS__)
#define NUMBER_(name, ...) SYS_##name
/* Takes a call's name and its arguments. */
#define CALL(...) \
    (&(struct flexsc__call){NUMBER_(__VA_ARGS__, 0), SIX_AFTER_(__VA_ARGS__, 0, 0, 0, 0, 0, 0, 0)})

void post(struct call *call, const struct flexsc__call *what);
/* Returns once the call has parked or has put its thread to sleep. */
void post_blocked(struct call *call, const struct flexsc__call *what);
/* Collects the completions that are ready. Each must be for a call that is in flight. */
void collect(void);
long await(struct call *call);
/* Cancels and awaits. */
long cancel(struct call *call);
/* Posts and awaits a call that has to be executed. */
long run(const struct flexsc__call *what);
/* Whether the kernel sends the call back, to be made by trapping. */
bool refused(const struct flexsc__call *what);

/* A call that does nothing, and that only a syscall thread runs. Its result is positive. */
#define ON_A_THREAD CALL(times)

struct link {
    const struct flexsc__call *call;
    unsigned flags; /* FLEXSC_ENTRY_LINK is added */
    long result;
    uint8_t outcome;
    uint32_t index;
};

/* `first` stands for the chain, in await() and cancel(). */
void post_chain(struct call *first, struct link *links, size_t count);
/* Awaits it, and fills in the links. */
void await_chain(struct call *first, struct link *links, size_t count);
void run_chain(struct link *links, size_t count);
/* Returns once what was posted before has parked or has put its thread to sleep. */
void await_blocking(struct call *call, long waiting_before);
long calls_put_to_wait(void);

/* seccomp.c. Gives `verdict` to call `nr` when its first argument is `first`. */
void install_filter(unsigned nr, unsigned first, unsigned verdict, unsigned long flags);

/* The ID of the thread that runs a call now. */
pid_t syscall_thread(void);

#endif
