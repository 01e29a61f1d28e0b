// SPDX-License-Identifier: MIT
#include "engines.h"

#include <unistd.h>

#include "sandbox.h"
#include "user/user.h"

const char *flexsc__engine_name(enum flexsc__engine engine)
{
    return engine == FLEXSC__KERNEL_ENGINE ? "kernel"
           : engine == FLEXSC__USER_ENGINE ? "user"
                                           : "none";
}

const char *flexsc__why_not(int error)
{
    switch (-error) {
    case ENOSYS:
        return "this kernel does not have FlexSC";
    case EPERM:
        return "kernel.flexsc_disabled or a sandbox forbids it";
    case EINVAL:
        return "FLEXSC_CORES repeats a CPU, or names one that is not available";
    default:
        return "a limit on threads, pages or memory was reached";
    }
}

bool flexsc__kernel_is_absent(void)
{
    return !RAW(SYS_access, "/proc/sys/kernel", F_OK) &&
           RAW(SYS_access, "/proc/sys/kernel/flexsc_disabled", F_OK);
}

/* Returns 0 if the seccomp filters let the thread make the kernel engine's calls. */
static int check_filters_for_kernel(const struct flexsc_params *params)
{
    static const struct flexsc__trial trials[] = {{FLEXSC_NR_REGISTER, -1}, {FLEXSC_NR_WAIT, -1}};

    if (flexsc__kernel_is_absent())
        return -ENOSYS;
    /* The kernel's engine keeps a thread that has a filter off the carriers. */
    if (params->flags & FLEXSC_REGISTER_CARRIER)
        return -EPERM;
    if (!flexsc__try_calls(trials, sizeof(trials) / sizeof(*trials)))
        return -EPERM;
    return flexsc__is_forbidden(FLEXSC_NR_REGISTER) || flexsc__is_forbidden(FLEXSC_NR_WAIT) ? -EPERM
                                                                                            : 0;
}

int flexsc__open_on(struct flexsc__core *core, const struct flexsc_params *params,
                    enum flexsc__engine engine)
{
    return engine == FLEXSC__USER_ENGINE ? flexsc__core_open_user(core, params)
                                         : flexsc__core_open(core, params);
}

int flexsc__open_on_best(struct flexsc__core *core, const struct flexsc_params *params,
                         enum flexsc__engine named, struct flexsc__choice *choice)
{
    bool filtered = flexsc__has_filter();
    const char *reason = "FLEXSC_ENGINE names the user engine";
    int error;

    if (named != FLEXSC__USER_ENGINE) {
        error = filtered ? check_filters_for_kernel(params) : 0;
        reason = error == -EPERM ? "a seccomp filter stands in the kernel engine's way" : NULL;
        error = error ?: flexsc__core_open(core, params);
        reason = error ? reason ?: flexsc__why_not(error) : NULL;
        *choice =
            (struct flexsc__choice){error ? FLEXSC__NO_ENGINE : FLEXSC__KERNEL_ENGINE, reason};
        /* Any other error means a bad setting or a limit, which a fallback would hide. */
        if (named || (error != -ENOSYS && error != -EPERM))
            return error;
    }
    if (filtered && !flexsc__user_survives_filters()) {
        *choice = (struct flexsc__choice){
            .reason = "a seccomp filter kills for a call that the user engine needs"};
        return -EPERM;
    }
    error = flexsc__core_open_user(core, params);
    *choice = error ? (struct flexsc__choice){.reason = flexsc__why_not(error)}
                    : (struct flexsc__choice){FLEXSC__USER_ENGINE, reason};
    return error;
}
