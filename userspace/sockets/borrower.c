// SPDX-License-Identifier: MIT
#include "borrower.h"

#include <linux/flexsc.h>
#include <pthread.h>

#include "engines.h"
#include "failure.h"
#include "filters.h"
#include "libc.h"
#include "process.h"
#include "raw.h"
#include "tally.h"

__thread struct borrower self __attribute__((tls_model("initial-exec")));
struct process_page this_process;

static __thread struct {
    bool registering, gave_up;
} thread __attribute__((tls_model("initial-exec")));
static pthread_key_t exit_key;
static atomic_uint_fast64_t generations;
static atomic_bool has_started;
static atomic_uint next_core;
static bool is_alone;

void ask_kernel(int request, int fd)
{
    /* The filter that ended the loans may deny this call too. */
    if (self.banks[0]->refusal != FLEXSC_REFUSAL_SECCOMP)
        RAW(self.epoll_call, fd, NULL, request);
}

/* Unregisters as the thread exits. The exit alone would leave the shared memory mapped. */
static void end_borrowing(void *unused)
{
    (void)unused;
    thread.gave_up = true;
    if (!own_loans())
        return;
    count_round();
    self.generation = UINT64_MAX;
    atomic_signal_fence(memory_order_seq_cst);
    ask_kernel(FLEXSC_EPOLL_UNREGISTER, -1);
}

void prepare_to_borrow(void)
{
    /*
     * The key is made early, because glibc sets its first keys without malloc(). That lets a thread
     * register from inside a signal handler.
     */
    pthread_key_create(&exit_key, end_borrowing);
    is_alone = loans_bypass_only_libc();
}

static int register_thread(int epoll_call, int epoll, long timeout)
{
    struct flexsc_params params = {.flags = FLEXSC_REGISTER_LOANS, .pages = 1};

    /* The threads take the network cores in turn. */
    if (settings.nr_cores) {
        params.nr_cores = 1;
        params.cores = (uintptr_t)&settings.cores[next_core++ % settings.nr_cores];
    }
    int error = (int)RAW(epoll_call, epoll, &params, FLEXSC_EPOLL_REGISTER, timeout);

    /* A kernel without FlexSC takes that call for a wait with bad arguments. */
    if (error)
        return error == -EINVAL || error == -EBADF ? -ENOSYS : error;
    if (!this_process.generation && RAW(epoll_call, epoll, &this_process, FLEXSC_EPOLL_WIPE)) {
        RAW(epoll_call, epoll, NULL, FLEXSC_EPOLL_UNREGISTER);
        return -ENOMEM;
    }
    struct flexsc_loans *shared = (void *)(params.map_addr + params.map_size - FLEXSC_LOANS_SIZE);

    shared->min_batch = settings.min_batch;
    shared->max_loans = settings.max_loans;
    shared->max_bytes = settings.ring_kb << 10;
    atomic_compare_exchange_strong(&this_process.generation, &(uint_fast64_t){0}, ++generations);
    self = (struct borrower){
        .shared = shared,
        .usable = FLEXSC_NR_LOANS,
        .banks = {shared, params.nr_cores ? (void *)((char *)shared - FLEXSC_LOANS_SIZE) : NULL},
        .generation = UINT64_MAX,
        .epoll_call = epoll_call,
    };
    atomic_signal_fence(memory_order_seq_cst);
    self.generation = this_process.generation;
    pthread_setspecific(exit_key, &self);
    return 0;
}

void begin_borrowing(int epoll_call, int epoll, long timeout)
{
    if (own_loans() || thread.gave_up || !settings.max_loans)
        return;
    if (!is_alone || known_filter_may_kill_for(epoll_call)) {
        blame(is_alone ? FILTERED : "another library stands in for its reads, writes or waits");
        return;
    }
    if (__atomic_exchange_n(&thread.registering, true, __ATOMIC_SEQ_CST))
        return;

    int error = own_loans() ? 0 : register_thread(epoll_call, epoll, timeout);

    thread.gave_up = error;
    /* A pool may have more threads than the limits allow. The rest just trap, with no message. */
    if (!error)
        has_started = true;
    else if (error == -EACCES || (error == -ENOSYS && has_unread_filter()))
        blame(FILTERED);
    else if (!has_started)
        cannot_start(error == -EBUSY ? "the thread uses FlexSC already" : flexsc__why_not(error));
    __atomic_store_n(&thread.registering, false, __ATOMIC_SEQ_CST);
}

void count_round(void)
{
    if (!own_loans())
        return;
    const struct flexsc_loans *shared = self.banks[0], *twin = self.banks[1];
    uint64_t lent = shared->lent + (twin ? twin->lent : 0);
    uint64_t recalled = shared->recalled + (twin ? twin->recalled : 0);
    struct totals *totals = &own_tally()->totals;

    totals->exposed += lent - self.lent_counted;
    totals->fallbacks += recalled - self.recalled_counted;
    self.lent_counted = lent;
    self.recalled_counted = recalled;

    if (shared->refusal == FLEXSC_REFUSAL_SECCOMP)
        blame(FILTERED);
    else if (shared->refusal)
        blame_if_idle("a tracer or an audit rule has to see its calls");
}
