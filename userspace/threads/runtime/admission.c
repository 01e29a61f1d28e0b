// SPDX-License-Identifier: MIT
/*
 * A thread that runs for long between two calls, as in a database's transaction, uses much data. If
 * hundreds of them take turns, each finds that its data has left the cache. So under a large
 * backlog a few threads get a lease, which lets them run for some replies. The others wait with
 * their next request, in order of arrival.
 *
 * Only a new request waits here. A thread that is woken from a futex may hold a lock, and runs at
 * once.
 */
#include "admission.h"

#include <sys/param.h>
#include <sys/syscall.h>

#include "queue.h"
#include "trial.h"

enum {
    LONG_TURN_NS = 4000,
    /* These two count threads. */
    LARGE_BACKLOG = 48,
    FEW_READY = 8,
    /* The replies that a lease covers. Most transactions have fewer. */
    LEASE = 24,
    /*
     * However busy it is, a carrier admits a thread after this many turns, or this long. Any
     * sooner, and leases would begin faster than they end.
     */
    TURNS_TO_ADMISSION = 256,
    ADMISSION_NS = 10000000,
};

static bool brings_a_request(uint32_t nr)
{
    return nr == SYS_recvfrom || nr == SYS_recvmsg || nr == SYS_poll || nr == SYS_ppoll;
}

bool hold_back(struct carrier *carrier, struct thread *thread)
{
    thread->lease -= thread->lease && is_send(thread->last_posted);
    if (thread->lease || thread->result <= 0 || thread->outcome ||
        !brings_a_request(thread->last_posted) || LOAD(thread->attention))
        return false;
    append(&carrier->admission.queue, thread);
    carrier->admission.count++;
    return true;
}

void release_alerted(struct carrier *carrier)
{
    struct admission *admission = &carrier->admission;

    for (unsigned left = admission->count; left && admission->queue.first; left--) {
        struct thread *thread = take_first(&admission->queue);

        if (LOAD(thread->attention)) {
            admission->count--;
            make_ready(carrier, thread);
        } else {
            append(&admission->queue, thread);
        }
    }
}

static void admit_one(struct carrier *carrier, uint64_t now)
{
    struct thread *thread = take_first(&carrier->admission.queue);

    carrier->admission.count--;
    carrier->admission.due =
        now + MIN(TURNS_TO_ADMISSION * carrier->admission.turn_ns, ADMISSION_NS);
    thread->lease = LEASE;
    make_ready(carrier, thread);
}

void admit(struct carrier *carrier, uint64_t now)
{
    struct admission *admission = &carrier->admission;
    bool is_open = !admission->is_limited || carrier->epoch == NO_EPOCH;

    if (now >= admission->due)
        admit_one(carrier, now);
    /* Posted calls that have yet to run count as work too. */
    while (admission->count &&
           (is_open || (carrier->count < FEW_READY && !flexsc__unread(&carrier->core))))
        admit_one(carrier, now);
}

void weigh_turns(struct carrier *carrier, uint64_t ns, uint64_t switches)
{
    struct admission *admission = &carrier->admission;

    if (!switches || !settings.min_batch)
        return;
    admission->turn_ns += ns / switches / 16 - admission->turn_ns / 16;
    /* Without a backlog, a limit would save nothing, and would make some requests late. */
    admission->is_limited =
        admission->turn_ns >= LONG_TURN_NS && (admission->count || switches >= LARGE_BACKLOG);
}
