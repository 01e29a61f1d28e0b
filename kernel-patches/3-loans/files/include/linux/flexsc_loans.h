/* SPDX-License-Identifier: GPL-2.0 */
/*
 * The hooks that guard a TCP socket while part of its stream is on loan.
 *
 * To settle a loan is to leave the socket as ordinary calls would have left it.
 * <uapi/linux/flexsc_loans.h> explains loans, rounds, offers and the lender.
 */
#ifndef _LINUX_FLEXSC_LOANS_H
#define _LINUX_FLEXSC_LOANS_H

#include <linux/jump_label.h>
#include <linux/sched.h>
#include <uapi/linux/flexsc_loans.h>

struct file;
struct net;
struct sock;
struct socket;

#ifdef CONFIG_FLEXSC

DECLARE_STATIC_KEY_FALSE(flexsc_has_borrowers);

#define flexsc_lending()	static_branch_unlikely(&flexsc_has_borrowers)
#define flexsc_may_borrow()	(flexsc_lending() && current->flexsc)

#else

#define flexsc_lending()	false
#define flexsc_may_borrow()	false

#endif

bool __flexsc_sock_is_lent(struct sock *sk);
void __flexsc_sock_locked(struct sock *sk);
void __flexsc_socket_settle(struct socket *sock);
void __flexsc_net_settle(const struct net *net);
void __flexsc_sock_event(struct sock *sk, u16 flags);
void __flexsc_file_changed(struct file *file);
void __flexsc_note_ready(struct file *file, int fd);
void __flexsc_lend_ready(void);
void __flexsc_end_round(void);
void __flexsc_borrower_sleeping(void);
void __flexsc_seccomp_changed(void);
void __flexsc_epoll_changed(const struct file *epoll, struct file *ready);
void __flexsc_offer_more(struct file *epoll, int fd, int maxevents);
int flexsc_loan_request(int request, int fd, void __user *data);

/* How the lender classifies an item on an epoll's ready list. */
enum flexsc_sight {
	FLEXSC_SIGHT_LENT,	/* the socket is on loan to this borrower already */
	FLEXSC_SIGHT_HIDDEN,	/* likewise, but the loan may not cover this event */
	FLEXSC_SIGHT_NEW,	/* the socket may be added to the offer */
	FLEXSC_SIGHT_STOP,	/* the offer is full or was retracted: stop the scan */
};

enum flexsc_sight flexsc_lender_sees(struct file *file, int fd);
bool flexsc_lender_adds(struct file *file, int fd, __poll_t events, u64 data);
bool epoll_show_lender(struct file *epoll);

static inline bool flexsc_sock_is_lent(struct sock *sk)
{
	return flexsc_lending() && __flexsc_sock_is_lent(sk);
}

/* Settles the loan of a socket whose lock the caller has just taken. */
static inline void flexsc_sock_locked(struct sock *sk)
{
	if (flexsc_lending())
		__flexsc_sock_locked(sk);
}

/* Settles the loan of a socket that has a file. @sock may be NULL. This may sleep. */
static inline void flexsc_socket_settle(struct socket *sock)
{
	if (flexsc_lending() && sock)
		__flexsc_socket_settle(sock);
}

/* Settles every loan in a namespace, for code that lists its sockets. This may sleep. */
static inline void flexsc_net_settle(const struct net *net)
{
	if (IS_ENABLED(CONFIG_FLEXSC))
		__flexsc_net_settle(net);
}

/*
 * Clears @flags in the socket's loan, if it has one, because an event has made
 * them untrue. Call it under RCU, before waking any waiter.
 */
static inline void flexsc_sock_event(struct sock *sk, u16 flags)
{
	if (flexsc_lending())
		__flexsc_sock_event(sk, flags);
}

/*
 * Closes any loan of @file, or retracts any offer if @file is an epoll. Call it
 * when the file's flags have changed, or when a descriptor for it has been
 * closed but before that number can be reused.
 */
static inline void flexsc_file_changed(struct file *file)
{
	if (flexsc_lending())
		__flexsc_file_changed(file);
}

/*
 * Retracts any offer for @epoll. @ready is the file that has become ready, or
 * NULL if the epoll itself or its items have changed. A ready TCP socket leaves
 * the offer in place, since its event can wait for a later round.
 */
static inline void flexsc_epoll_changed(const struct file *epoll, struct file *ready)
{
	if (flexsc_lending())
		__flexsc_epoll_changed(epoll, ready);
}

/* epoll_wait() is reporting @file, which makes it a candidate for a loan. */
static inline void flexsc_note_ready(struct file *file, int fd)
{
	if (flexsc_may_borrow())
		__flexsc_note_ready(file, fd);
}

/* Lends the candidates. The caller keeps their files from being released. */
static inline void flexsc_lend_ready(void)
{
	if (flexsc_may_borrow())
		__flexsc_lend_ready();
}

/* Settles all the loans of the current thread. */
static inline void flexsc_end_round(void)
{
	if (flexsc_may_borrow())
		__flexsc_end_round();
}

/* epoll_wait() is about to return. If it has lent a round, the lender prepares the next. */
static inline void flexsc_offer_more(struct file *epoll, int fd, int maxevents)
{
	if (flexsc_may_borrow())
		__flexsc_offer_more(epoll, fd, maxevents);
}

static inline void flexsc_borrower_sleeping(void)
{
	if (flexsc_may_borrow())
		__flexsc_borrower_sleeping();
}

/* The current thread has installed a filter, which may deny calls that a loan hides. */
static inline void flexsc_seccomp_changed(void)
{
	if (flexsc_lending())
		__flexsc_seccomp_changed();
}

static inline bool flexsc_is_loan_request(int maxevents)
{
	return IS_ENABLED(CONFIG_FLEXSC) &&
	       unlikely(maxevents <= FLEXSC_EPOLL_REGISTER && maxevents >= FLEXSC_EPOLL_HELP);
}

#endif /* _LINUX_FLEXSC_LOANS_H */
