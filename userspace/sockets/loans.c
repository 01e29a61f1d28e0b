// SPDX-License-Identifier: MIT
#include "loans.h"

#include <errno.h>
#include <pthread.h>
#include <string.h>
#include <sys/socket.h>

#include "tally.h"

#define RECEIVE_FLAGS (MSG_DONTWAIT | MSG_NOSIGNAL | MSG_CMSG_CLOEXEC)
#define SEND_FLAGS (MSG_DONTWAIT | MSG_NOSIGNAL)

enum {
    EARLY_REPLIES = 8
};

typedef union flexsc_loan_state state;
typedef long use(struct flexsc_loan *loan, const struct iovec *parts, size_t bytes, int flags);

/* Returns the total length, or 0 for any vector that the kernel might refuse. */
static size_t total_bytes(const struct iovec *parts, size_t count)
{
    size_t bytes = 0;

    for (size_t i = 0; parts && count <= IOV_MAX && i < count; i++) {
        if (parts[i].iov_len > INT_MAX - bytes || (parts[i].iov_len && !parts[i].iov_base))
            return 0;
        bytes += parts[i].iov_len;
    }
    return bytes;
}

static void copy(const struct iovec *part, uint8_t *area, size_t bytes, bool to_area)
{
    for (size_t length; bytes; area += length, bytes -= length, part++) {
        length = part->iov_len < bytes ? part->iov_len : bytes;
        if (length)
            memcpy(to_area ? area : part->iov_base, to_area ? part->iov_base : area, length);
    }
}

static state state_of(const struct flexsc_loan *loan)
{
    return (state){.word = __atomic_load_n(&loan->state.word, __ATOMIC_ACQUIRE)};
}

/* The call takes effect at this exchange, which fails if the kernel has changed the loan first. */
static bool commit(struct flexsc_loan *loan, state before, state after)
{
    return (before.flags & FLEXSC_LOAN_OPEN) &&
           __sync_bool_compare_and_swap(&loan->state.word, before.word, after.word);
}

static long take(struct flexsc_loan *loan, const struct iovec *parts, size_t wanted, int flags)
{
    state before = state_of(loan), after = before;
    size_t left = loan->bytes - before.taken, bytes = wanted < left ? wanted : left;

    /* A short read tells the program that the socket is empty, so it needs a QUIET loan. */
    if ((flags & ~RECEIVE_FLAGS) || (bytes < wanted && !(before.flags & FLEXSC_LOAN_QUIET)))
        return UNSERVED;
    if (!bytes) {
        bool may_fail = (flags & MSG_DONTWAIT) || (before.flags & FLEXSC_LOAN_NONBLOCK);
        bool again = self.last_found_empty == loan;

        /*
         * Servers routinely read once more to see EAGAIN. A second empty read means that the
         * program is waiting for its peer, which may in turn be waiting for the reply, or for the
         * TCP window that the consumed bytes will open. That read traps, which settles the loan.
         */
        self.last_found_empty = loan;
        if ((again && (before.taken || before.reply_bytes)) || !(before.flags & FLEXSC_LOAN_OPEN))
            return UNSERVED;
        return may_fail ? -EAGAIN : UNSERVED;
    }
    after.taken += bytes;
    if (!commit(loan, before, after))
        return UNSERVED;
    copy(parts, &self.shared->received[loan->at + before.taken], bytes, false);
    return (long)bytes;
}

static long add(struct flexsc_loan *loan, const struct iovec *parts, size_t bytes, int flags)
{
    struct flexsc_loans *shared = self.shared;
    state before = state_of(loan), after = before;

    if (!before.reply_bytes)
        after.reply_at = (shared->reply_end + FLEXSC_REPLY_UNIT - 1) / FLEXSC_REPLY_UNIT;
    size_t at = (size_t)after.reply_at * FLEXSC_REPLY_UNIT + before.reply_bytes;

    /* A reply is contiguous, so it cannot grow once another has been placed after it. */
    if ((flags & ~SEND_FLAGS) || bytes > (size_t)(loan->room - before.reply_bytes) ||
        at < shared->reply_end || at + bytes > FLEXSC_LOAN_AREA)
        return UNSERVED;
    copy(parts, &shared->replies[at], bytes, true);
    shared->reply_end = at + bytes;
    after.reply_bytes += bytes;
    return commit(loan, before, after) ? (long)bytes : UNSERVED;
}

/* The steps that reads and writes share: the cancellation point, the busy flag and the count. */
static inline __attribute__((always_inline)) long serve(use *how, int fd, const struct iovec *parts,
                                                        size_t count, int flags)
{
    /* Bank 0's flag stands for both banks, since a handler may swap them before it is set. */
    struct flexsc_loans *shared = self.banks[0];
    size_t bytes = total_bytes(parts, count);
    long result = UNSERVED;

    pthread_testcancel();
    /* If `busy` is set, this is a signal handler that has interrupted another call. */
    if (!bytes || shared->busy)
        return UNSERVED;
    shared->busy = true;
    __atomic_signal_fence(__ATOMIC_SEQ_CST);

    /* Look the loan up again, since until now a signal handler could have begun another round. */
    struct flexsc_loan *loan = loan_for(fd);

    if (loan)
        result = how(loan, parts, bytes, flags);
    own_tally()->totals.counts.posted += result != UNSERVED;
    __atomic_signal_fence(__ATOMIC_SEQ_CST);
    shared->busy = false;
    return result;
}

long take_received(int fd, const struct iovec *parts, size_t count, int flags)
{
    return serve(take, fd, parts, count, flags);
}

long add_reply(int fd, const struct iovec *parts, size_t count, int flags)
{
    long result = serve(add, fd, parts, count, flags);

    /* A server that had to sleep is waiting for its clients, so their replies are sent early. */
    if (result != UNSERVED && self.shared->slept && ++self.replies % EARLY_REPLIES == 0)
        ask_kernel(FLEXSC_EPOLL_SEND, -1);
    return result;
}
