// SPDX-License-Identifier: MIT
/* Fetching threads home, from whatever they are doing on the carriers. */
#include "clock.h"
#include "home.h"
#include "queue.h"

enum {
    PAUSE_MS = 2,
    LIMIT_MS = 1000
};

void call_attention(struct thread *thread, int reason)
{
    __atomic_or_fetch(&thread->attention, reason, __ATOMIC_SEQ_CST);
    send_nudge(unpark(thread, NULL));

    struct carrier *carrier = LOAD(thread->carrier);

    if (!carrier)
        return;
    STORE(carrier->alerted, true);
    send_nudge((struct nudge){.carrier = carrier->tid});
    /* If it starts to run only now, it looks as it leaves the runtime, or else the tick does. */
    if (LOAD(carrier->current) == thread)
        kick(carrier);
}

void pause_briefly(void)
{
    RAW(SYS_nanosleep, &(struct timespec){.tv_nsec = PAUSE_MS * (NS_PER_S / 1000)}, NULL);
}

void recall_all(void)
{
    __atomic_add_fetch(&process.nr_recalls, 1, __ATOMIC_SEQ_CST);
    lock(&process.lock);
    for (int waited = 0; LOAD(process.nr_away) && waited < LIMIT_MS; waited += PAUSE_MS) {
        for (struct thread *thread = process.youngest; thread; thread = thread->older)
            if (LOAD(thread->carrier) && !(LOAD(thread->attention) & RECALLED))
                call_attention(thread, RECALLED);
        unlock(&process.lock);
        pause_briefly();
        lock(&process.lock);
    }
    if (!LOAD(process.nr_away))
        stop_carriers();
}

void end_recall(void)
{
    unlock(&process.lock);
    __atomic_sub_fetch(&process.nr_recalls, 1, __ATOMIC_SEQ_CST);
}
