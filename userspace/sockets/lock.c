// SPDX-License-Identifier: MIT
/*
 * The lock, and the signal handlers that it holds back.
 *
 * A handler may use a socket, so it must not run in the middle of another call. Blocking signals
 * would take two traps a call. Instead each handler runs through relay(), which sends the signal
 * again if the time is bad.
 */
#include <pthread.h>
#include <ucontext.h>

#include "sockets.h"

struct handler {
    void (*run)(int number, siginfo_t *info, void *context);
    unsigned flags;
};

__thread struct thread self;
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static struct handler handlers[NSIG];

void lock(void)
{
    bool first = !self.depth++;

    __atomic_signal_fence(__ATOMIC_SEQ_CST);
    if (first)
        pthread_mutex_lock(&mutex);
}

void unlock(void)
{
    if (self.depth == 1)
        pthread_mutex_unlock(&mutex);
    __atomic_signal_fence(__ATOMIC_SEQ_CST);
    self.depth--;
    __atomic_signal_fence(__ATOMIC_SEQ_CST);
    if (self.deferred_signals && !self.depth) {
        uint64_t signals = EXCHANGE(self.deferred_signals, 0);

        RAW(SYS_rt_sigprocmask, SIG_UNBLOCK, &signals, NULL, sizeof(signals));
    }
}

static bool is_fault(int number, const siginfo_t *info)
{
    return (number == SIGSEGV || number == SIGBUS || number == SIGSYS) && info->si_code > 0;
}

static void defer(int number, siginfo_t *info, ucontext_t *context)
{
    uint64_t bit = 1UL << (number - 1);

    RAW(SYS_rt_sigprocmask, SIG_BLOCK, &bit, NULL, sizeof(bit));
    sigaddset(&context->uc_sigmask, number);
    __atomic_fetch_or(&self.deferred_signals, bit, __ATOMIC_RELAXED);
    RAW(SYS_rt_tgsigqueueinfo, RAW(SYS_getpid), RAW(SYS_gettid), number, info);
}

static void relay(int number, siginfo_t *info, void *context)
{
    struct handler handler = handlers[number];

    if (self.depth && !is_fault(number, info)) {
        defer(number, info, context);
        return;
    }
    /* The kernel would do this even for a signal that is deferred. */
    if (handler.flags & SA_RESETHAND)
        LIBC(signal)(number, SIG_DFL);
    handler.run(number, info, context);

    self.signalled = true;
    if (!(handler.flags & SA_RESTART))
        self.interrupted = true;
    /* In case the thread was just about to sleep. */
    self.sleep.deadline_ns = 0;
}

EXPORT int sigaction(int number, const struct sigaction *action, struct sigaction *old)
{
    const unsigned ours = SA_SIGINFO | SA_RESETHAND;
    struct sigaction relayed;

    if (number <= 0 || number >= NSIG)
        return LIBC(sigaction)(number, action, old);
    LOCK_SCOPE;
    struct handler before = handlers[number];

    if (action && action->sa_handler != SIG_DFL && action->sa_handler != SIG_IGN &&
        action->sa_sigaction != relay) {
        handlers[number] = (struct handler){action->sa_sigaction, action->sa_flags};
        relayed = *action;
        relayed.sa_sigaction = relay;
        relayed.sa_flags = (int)((action->sa_flags & ~ours) | SA_SIGINFO);
        action = &relayed;
    }
    int result = LIBC(sigaction)(number, action, old);

    if (!result && old && old->sa_sigaction == relay) {
        old->sa_sigaction = before.run;
        old->sa_flags = (int)((old->sa_flags & ~ours) | (before.flags & ours));
    }
    return result;
}

/* libc chooses the flags, since it remembers siginterrupt(). */
static sighandler_t install(__typeof__(signal) *libcs, int number, sighandler_t handler)
{
    struct sigaction old, now;

    if (sigaction(number, NULL, &old) || libcs(number, handler) == SIG_ERR ||
        sigaction(number, NULL, &now) || sigaction(number, &now, NULL))
        return SIG_ERR;
    return old.sa_handler;
}

EXPORT sighandler_t signal(int number, sighandler_t handler)
{
    return install(LIBC(signal), number, handler);
}

EXPORT sighandler_t sysv_signal(int number, sighandler_t handler)
{
    return install(LIBC(sysv_signal), number, handler);
}
ALIAS(__sysv_signal, sysv_signal);
