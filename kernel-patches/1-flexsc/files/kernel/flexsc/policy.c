// SPDX-License-Identifier: GPL-2.0
/*
 * Which calls can be posted. calls.def is the table; this file applies it.
 */
#include <linux/fcntl.h>
#include <linux/posix-timers.h>
#include <uapi/linux/close_range.h>
#include <uapi/linux/futex.h>
#include <uapi/linux/wait.h>
#include <asm/unistd.h>

#include "internal.h"

#define QUICK	FLEXSC_ALLOWED
#define WAITS	(QUICK | FLEXSC_WAITS)
#define PARKS	(WAITS | FLEXSC_SOCKET)

const u8 flexsc_policies[FLEXSC_NR_POLICIES] = {
#define ALLOW(name, kind) \
	[__NR_##name] = kind,
#define ALLOW_UNLESS(name, kind, ...)	ALLOW(name, (kind) | FLEXSC_BY_ARGS)
#define REFUSE(...)
#include "calls.def"
#undef ALLOW
#undef ALLOW_UNLESS
};

static bool thread_clock(clockid_t clock)
{
	return clock == CLOCK_THREAD_CPUTIME_ID ||
	       (clock < 0 && CPUCLOCK_PERTHREAD(clock));
}

static bool pi_futex(int op)
{
	switch (op & FUTEX_CMD_MASK) {
	case FUTEX_LOCK_PI:
	case FUTEX_LOCK_PI2:
	case FUTEX_TRYLOCK_PI:
	case FUTEX_UNLOCK_PI:
	case FUTEX_WAIT_REQUEUE_PI:
	case FUTEX_CMP_REQUEUE_PI:
		return true;
	}
	return false;
}

/* These note the calling thread as the one to signal. */
static bool signals_caller(unsigned int command)
{
	return command == F_SETLEASE || command == F_NOTIFY;
}

bool flexsc_refused_by_args(u32 nr, const u64 *args)
{
#define ALLOW(...)
#define ALLOW_UNLESS(name, kind, test, ...)	\
	case __NR_##name: {			\
		return test;			\
	}
	switch (nr) {
#include "calls.def"
	}
	return false;
}
