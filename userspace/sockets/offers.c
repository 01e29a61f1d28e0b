// SPDX-License-Identifier: MIT
/* <linux/flexsc_loans.h> has the protocol. */
#include "offers.h"

#include <pthread.h>

enum {
    SHORT_WAITS = 4
};

static uint32_t offered(uint32_t turn)
{
    return turn / FLEXSC_TURN_OFFERED;
}

static uint32_t current_turn(void)
{
    return __atomic_load_n(&self.banks[0]->turn, __ATOMIC_ACQUIRE);
}

static void hold(uint32_t bank, uint32_t usable)
{
    self.shared = self.banks[bank];
    self.usable = usable;
}

/* Turns the offered loans into events. It skips any that has ended, whose event may be stale. */
static int report_loans(struct epoll_event *events)
{
    int count = 0;

    for (const struct flexsc_loan *loan = self.shared->loans;
         loan < self.shared->loans + self.usable; loan++)
        if ((__atomic_load_n(&loan->state.flags, __ATOMIC_ACQUIRE) & FLEXSC_LOAN_OPEN) &&
            loan->bytes)
            events[count++] = (struct epoll_event){loan->events, {.u64 = loan->data}};
    return count;
}

static int exchange_banks(struct epoll_event *events, int room)
{
    uint32_t turn = current_turn();

    if (!offered(turn) && (turn & FLEXSC_TURN_MORE)) {
        ask_kernel(FLEXSC_EPOLL_HELP, -1);
        turn = current_turn();
    }
    while (offered(turn) && (int)offered(turn) <= room) {
        uint32_t next = turn % FLEXSC_TURN_OFFERED ^ FLEXSC_TURN_HELD;

        if (__atomic_compare_exchange_n(&self.banks[0]->turn, &turn, next, false, __ATOMIC_SEQ_CST,
                                        __ATOMIC_ACQUIRE)) {
            hold(next & FLEXSC_TURN_HELD, offered(turn));
            return report_loans(events);
        }
    }
    return 0;
}

static void set_busy(bool is_busy)
{
    atomic_signal_fence(memory_order_seq_cst);
    self.banks[0]->busy = is_busy;
    atomic_signal_fence(memory_order_seq_cst);
}

int look_for_offer(int epoll, struct epoll_event *events, int room)
{
    /* If `busy` is set, this is a signal handler, and the interrupted call still needs its bank. */
    if (!own_loans() || self.banks[0]->busy)
        return 0;
    pthread_testcancel();
    set_busy(true);
    int count = events && epoll == self.banks[0]->offered_epoll ? exchange_banks(events, room) : 0;

    if (!count) {
        __atomic_store_n(&self.banks[0]->turn, 0, __ATOMIC_SEQ_CST);
        /* The network core may be refilling bank 0, until the kernel has stopped it. */
        hold(0, 0);
    }
    self.short_waits = count ? SHORT_WAITS : self.short_waits - !!self.short_waits;
    set_busy(false);
    return count;
}
