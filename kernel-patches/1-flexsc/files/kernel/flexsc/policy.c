// SPDX-License-Identifier: GPL-2.0
/*
 * The arguments for which calls.def refuses a call that it otherwise allows.
 */
#include <linux/fcntl.h>
#include <linux/fs.h>
#include <linux/in.h>
#include <linux/in6.h>
#include <linux/posix-timers.h>
#include <linux/socket.h>
#include <uapi/linux/close_range.h>
#include <uapi/linux/futex.h>
#include <uapi/linux/sockios.h>
#include <uapi/linux/tcp.h>
#include <uapi/linux/wait.h>
#include <asm/ioctls.h>
#include <asm/unistd.h>

#include "opdef.h"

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

/* These fcntl() commands record the calling thread as the one to signal. */
static bool signals_caller(unsigned int command)
{
	return command == F_SETLEASE || command == F_NOTIFY;
}

/*
 * Many drivers tie the state that an ioctl creates to the calling thread. The
 * requests that are listed here do not depend on the thread.
 */
static bool listed_ioctl(unsigned int request)
{
	switch (request) {
	case FIOCLEX:
	case FIONCLEX:
	case FIONBIO:
	case FIONREAD:
	case FIOQSIZE:
	case FICLONE:
	case FICLONERANGE:
	case BLKGETSIZE64:
	case BLKSSZGET:
	case SIOCATMARK:
	case SIOCOUTQ:
	case SIOCOUTQNSD:
	case TCGETS:
	case TIOCGWINSZ:
		return true;
	}
	return false;
}

#define OPTION(level, name)	((u64)(level) << 32 | (name))

/*
 * These options only get or set a plain value of one socket. Others may load
 * programs, pin memory or take the RTNL lock.
 */
static bool listed_option(u32 level, u32 name)
{
	switch (OPTION(level, name)) {
	case OPTION(SOL_SOCKET, SO_ACCEPTCONN):
	case OPTION(SOL_SOCKET, SO_BROADCAST):
	case OPTION(SOL_SOCKET, SO_DOMAIN):
	case OPTION(SOL_SOCKET, SO_ERROR):
	case OPTION(SOL_SOCKET, SO_KEEPALIVE):
	case OPTION(SOL_SOCKET, SO_LINGER):
	case OPTION(SOL_SOCKET, SO_PEERCRED):
	case OPTION(SOL_SOCKET, SO_PROTOCOL):
	case OPTION(SOL_SOCKET, SO_RCVBUF):
	case OPTION(SOL_SOCKET, SO_RCVLOWAT):
	case OPTION(SOL_SOCKET, SO_RCVTIMEO_OLD):
	case OPTION(SOL_SOCKET, SO_REUSEADDR):
	case OPTION(SOL_SOCKET, SO_REUSEPORT):
	case OPTION(SOL_SOCKET, SO_SNDBUF):
	case OPTION(SOL_SOCKET, SO_SNDTIMEO_OLD):
	case OPTION(SOL_SOCKET, SO_TYPE):
	case OPTION(SOL_TCP, TCP_CORK):
	case OPTION(SOL_TCP, TCP_DEFER_ACCEPT):
	case OPTION(SOL_TCP, TCP_INFO):
	case OPTION(SOL_TCP, TCP_KEEPCNT):
	case OPTION(SOL_TCP, TCP_KEEPIDLE):
	case OPTION(SOL_TCP, TCP_KEEPINTVL):
	case OPTION(SOL_TCP, TCP_MAXSEG):
	case OPTION(SOL_TCP, TCP_NODELAY):
	case OPTION(SOL_TCP, TCP_NOTSENT_LOWAT):
	case OPTION(SOL_TCP, TCP_QUICKACK):
	case OPTION(SOL_TCP, TCP_USER_TIMEOUT):
	case OPTION(SOL_IP, IP_TOS):
	case OPTION(SOL_IP, IP_TTL):
	case OPTION(SOL_IPV6, IPV6_TCLASS):
	case OPTION(SOL_IPV6, IPV6_V6ONLY):
		return true;
	}
	return false;
}

bool flexsc_refused_by_args(u32 nr, const u64 *args)
{
#define ALLOW(...)
#define REFUSE(...)
#define ALLOW_UNLESS(name, kind, test, ...)	\
	case __NR_##name: {			\
		return test;			\
	}
	switch (nr) {
#include "calls.def"
	}
	return false;
}
