// SPDX-License-Identifier: MIT
/*
 * The program's signal handlers. Once the process has made a second thread, the kernel has
 * on_signal() in their place, and sigaction() shows the program its own.
 */
#include "entry.h"
#include "process.h"
#include "routes.h"
#include "signals.h"

/* The runtime needs a handler for these, whatever the program wants. */
#define ALWAYS_CAUGHT (SIGNAL_BIT(SIGSYS) | SIGNAL_BIT(SIGCANCEL) | SIGNAL_BIT(SIGSETXID))

static struct action actions[NSIG];
static uint64_t ignored, handled;
static bool wrapped;

static bool is_function(const struct action *action)
{
    return (uintptr_t)action->handler > (uintptr_t)SIG_IGN;
}

static long kernel_action(int sig, const struct action *action, struct action *old)
{
    return RAW(SYS_rt_sigaction, sig, action, old, sizeof(uint64_t));
}

static void install(int sig, const struct action *action, struct action *old)
{
    struct action ours = {on_signal, action->flags | SA_SIGINFO | SA_RESTORER, flexsc__restorer,
                          UINT64_MAX};
    bool ignores = (uintptr_t)action->handler == (uintptr_t)SIG_IGN;

    STORE(ignored, ignores ? ignored | SIGNAL_BIT(sig) : ignored & ~SIGNAL_BIT(sig));
    STORE(handled, is_function(action) ? handled | SIGNAL_BIT(sig) : handled & ~SIGNAL_BIT(sig));
    if (!is_function(action) && !(SIGNAL_BIT(sig) & ALWAYS_CAUGHT)) {
        /* `actions` keeps the previous handler, for a signal that is already on its way. */
        kernel_action(sig, action, old);
        return;
    }
    /* A fault on a carrier is raised again at home, so its first delivery must keep the handler. */
    if ((SIGNAL_BIT(sig) & FAULTS) || (SIGNAL_BIT(sig) & ALWAYS_CAUGHT))
        ours.flags &= ~(unsigned long)SA_RESETHAND;
    if (!is_function(action))
        ours.flags |= SA_RESTART | (sig == SIGCANCEL ? 0 : SA_ONSTACK);

    actions[sig] = *action;
    actions[sig].mask &= ~(SIGNAL_BIT(SIGKILL) | SIGNAL_BIT(SIGSTOP));
    kernel_action(sig, &ours, old);
}

/* Signals are blocked here, since a handler could call sigaction() even with only one thread. */
void wrap_handlers(void)
{
    if (wrapped)
        return;

    uint64_t mask = flexsc__set_mask(UINT64_MAX);

    for (int sig = 1; sig < NSIG; sig++) {
        struct action action;

        if (!kernel_action(sig, NULL, &action) &&
            (action.handler || (SIGNAL_BIT(sig) & ALWAYS_CAUGHT)))
            install(sig, &action, NULL);
    }
    wrapped = true;
    flexsc__set_mask(mask);
}

struct action action_for(int sig)
{
    return actions[sig];
}

bool is_ignored(int sig)
{
    return LOAD(ignored) & SIGNAL_BIT(sig);
}

uint64_t handled_signals(void)
{
    return LOAD(handled);
}

void reset_action(int sig, bool quietly)
{
    if (quietly) {
        STORE(actions[sig].handler, NULL);
        return;
    }
    lock(&process.actions_lock);
    install(sig, &(struct action){0}, NULL);
    unlock(&process.actions_lock);
}

long route_sigaction(struct thread *thread, struct frame *frame)
{
    const uint64_t *args = frame->call.args;
    int sig = (int)args[0];
    struct action action = {0}, old;

    if (!wrapped || sig < 1 || sig >= NSIG || sig == SIGKILL || sig == SIGSTOP ||
        args[3] != sizeof(uint64_t) || (args[1] && !plausible(args[1])))
        return NATIVE;
    if (args[1])
        action = *(const struct action *)args[1];

    lock(&process.actions_lock);
    struct action previous = actions[sig];

    if (args[1])
        install(sig, &action, &old);
    else
        kernel_action(sig, NULL, &old);
    unlock(&process.actions_lock);

    if (args[2] && !plausible(args[2]))
        return -EFAULT;
    if (args[2])
        *(struct action *)args[2] = old.handler == on_signal ? previous : old;
    (void)thread;
    return 0;
}
