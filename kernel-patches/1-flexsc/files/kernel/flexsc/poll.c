// SPDX-License-Identifier: GPL-2.0
/*
 * epoll_wait(), and poll() of one socket or eventfd. Without a timeout they
 * park. With one they need a thread, unless something is ready at once.
 */
#include <linux/eventfd.h>
#include <linux/poll.h>
#include <linux/sched/signal.h>
/* It does not include what it needs. */
#include <linux/eventpoll.h>
#include <asm/unistd.h>

#include "park.h"
#include "poll.h"
#include "socket.h"

/* Returns -1 unless there is just one. */
int flexsc_polled_fd(const struct flexsc_call *call)
{
	struct pollfd __user *polled = flexsc_pointer(call, 0);
	int fd;

	return (unsigned int)call->args[1] != 1 || get_user(fd, &polled->fd) ? -1 : fd;
}

static bool flexsc_is_eventfd(struct file *file)
{
#ifdef CONFIG_EVENTFD
	struct eventfd_ctx *eventfd = eventfd_ctx_fileget(file);

	if (!IS_ERR(eventfd)) {
		eventfd_ctx_put(eventfd);
		return true;
	}
#endif
	return false;
}

bool flexsc_poll_can_park(const struct flexsc_call *call, struct file *file)
{
	if (call->nr != __NR_poll)
		return file_is_epoll(file);
	/* poll() refuses more descriptors than the limit, even one. */
	return (flexsc_is_plain_socket(file) || flexsc_is_eventfd(file)) &&
	       rlimit(RLIMIT_NOFILE);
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

enum flexsc_step flexsc_poll_step(struct flexsc_call *call)
{
	__poll_t events = EPOLLIN;
	int timeout;

	if (call->nr == __NR_poll) {
		timeout = call->args[2];
		call->result = flexsc_poll_one(call, &events);
	} else {
		timeout = call->args[3];
		call->result = epoll_take_events(call->file, flexsc_pointer(call, 1),
						 call->args[2]);
	}

	if (call->result || !timeout)
		return FLEXSC_STEP_COMPLETE;
	return timeout < 0 ? flexsc_await(call, events) : FLEXSC_STEP_THREAD;
}
