/* SPDX-License-Identifier: MIT */
/*
 * A thread's registration for loans. Every request goes through the epoll call that the program
 * itself waits in, because a seccomp filter may kill for any other.
 */
#ifndef SOCKETS_BORROWER_H
#define SOCKETS_BORROWER_H

#include <linux/flexsc_loans.h>
#include <stdalign.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/user.h>

struct borrower {
    struct flexsc_loans *shared;   /* the bank (set of loans) that it holds, or NULL */
    uint32_t usable;               /* loans of that bank; a network core may be writing the rest */
    struct flexsc_loans *banks[2]; /* the second is NULL without a network core */
    uint64_t generation;           /* the value of this_process.generation when it registered */
    const struct flexsc_loan *last_found_empty;
    int epoll_call;
    uint32_t replies;
    uint32_t short_waits; /* waits for which room_of_round() still applies its limit */
    uint64_t lent_counted, recalled_counted;
};

extern __thread struct borrower self __attribute__((tls_model("initial-exec")));

/*
 * A child inherits `self` but not the registration. Any kind of fork zeroes this page, so the child
 * can tell that `self` is stale.
 */
extern struct process_page {
    alignas(PAGE_SIZE) atomic_uint_fast64_t generation;
} this_process __attribute__((visibility("hidden")));

/* Returns NULL unless the thread is registered. */
static inline struct flexsc_loans *own_loans(void)
{
    return self.shared && self.generation == this_process.generation ? self.shared : NULL;
}

/* Called once, by the library's constructor. */
void prepare_to_borrow(void);
/*
 * Registers the thread, unless it has tried already. The arguments are those of the program's own
 * epoll call.
 */
void begin_borrowing(int epoll_call, int epoll, long timeout);
/* Makes a FLEXSC_EPOLL_* request for a registered thread. */
void ask_kernel(int request, int fd);
/* Adds the kernel's counts of this thread's loans to its tally. */
void count_round(void);

#endif
