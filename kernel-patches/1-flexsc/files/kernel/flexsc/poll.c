// SPDX-License-Identifier: GPL-2.0
/*
 * epoll_wait(), and poll() of one socket, eventfd or epoll. Without a timeout
 * they park. With one they need a thread, unless something is ready at once.
 */
#include <linux/poll.h>
#include <linux/sched/signal.h>
/* This header does not include what it needs, so it follows the others. */
#include <linux/eventpoll.h>

#include "ops.h"
#include "park.h"

/* Returns -1 unless the call polls exactly one descriptor. */
int flexsc_poll_descriptor(const struct flexsc_call *call)
{
	struct pollfd __user *polled = flexsc_pointer(call, 0);
	int fd;

	return (unsigned int)call->args[1] != 1 || get_user(fd, &polled->fd) ? -1 : fd;
}

/* poll() fails if nfds exceeds RLIMIT_NOFILE, so a limit of 0 rules out even one descriptor. */
bool flexsc_poll_eligible(struct flexsc_call *call, struct file *file)
{
	return rlimit(RLIMIT_NOFILE);
}

static long flexsc_poll_one(struct flexsc_call *call, __poll_t *events)
{
	struct pollfd __user *polled = flexsc_pointer(call, 0);
	__poll_t ready;
	u16 asked;

	if (get_user(asked, &polled->events))
		return -EFAULT;
	*events = demangle_poll(asked) | EPOLLERR | EPOLLHUP;
	ready = vfs_poll(call->file, NULL) & *events;
	return put_user(mangle_poll(ready), &polled->revents) ?: !!ready;
}

static enum flexsc_step flexsc_park_if_idle(struct flexsc_call *call, __poll_t events, int timeout)
{
	if (call->result || !timeout)
		return FLEXSC_STEP_COMPLETE;
	return timeout < 0 ? flexsc_await(call, events) : FLEXSC_STEP_THREAD;
}

enum flexsc_step flexsc_poll_try(struct flexsc_call *call, bool may_pause)
{
	__poll_t events = 0;

	call->result = flexsc_poll_one(call, &events);
	return flexsc_park_if_idle(call, events, call->args[2]);
}

enum flexsc_step flexsc_epoll_wait_try(struct flexsc_call *call, bool may_pause)
{
	call->result = epoll_take_events(call->file, flexsc_pointer(call, 1), call->args[2]);
	return flexsc_park_if_idle(call, EPOLLIN, call->args[3]);
}

/* epoll_ctl() polls the file that it adds, so that file decides whether it may wait. */
int flexsc_epoll_ctl_descriptor(const struct flexsc_call *call)
{
	return call->args[2];
}
