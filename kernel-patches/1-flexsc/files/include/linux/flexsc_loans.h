/* SPDX-License-Identifier: GPL-2.0 */
/* The hooks that guard a socket while part of its stream is on loan. */
#ifndef _LINUX_FLEXSC_LOANS_H
#define _LINUX_FLEXSC_LOANS_H

#include <linux/jump_label.h>
#include <linux/sched.h>

struct file;
struct sock;

#ifdef CONFIG_FLEXSC

DECLARE_STATIC_KEY_FALSE(flexsc_has_borrowers);

#define flexsc_lending()	static_branch_unlikely(&flexsc_has_borrowers)
#define flexsc_may_borrow()	(flexsc_lending() && current->flexsc)

#else

#define flexsc_lending()	false
#define flexsc_may_borrow()	false

#endif

void __flexsc_sock_locked(struct sock *sk);
void __flexsc_sock_settle(struct sock *sk);
void __flexsc_sock_stirred(struct sock *sk, bool state_changed);
void __flexsc_file_changed(struct file *file);
void __flexsc_note_ready(struct file *file, int fd);
void __flexsc_lend_ready(void);
void __flexsc_end_round(void);
void __flexsc_borrower_sleeping(void);
void __flexsc_forbid_loans(void);

/* After this, the socket is as ordinary calls would have left it. */
static inline void flexsc_sock_locked(struct sock *sk)
{
	if (flexsc_lending())
		__flexsc_sock_locked(sk);
}

/* The same, for code that reads the socket without its lock. */
static inline void flexsc_sock_settle(struct sock *sk)
{
	if (flexsc_lending())
		__flexsc_sock_settle(sk);
}

/* Under RCU, before anyone is woken. */
static inline void flexsc_sock_stirred(struct sock *sk, bool state_changed)
{
	if (flexsc_lending())
		__flexsc_sock_stirred(sk, state_changed);
}

/* It has lost a descriptor, whose number is not yet free, or has new flags. */
static inline void flexsc_file_changed(struct file *file)
{
	if (flexsc_lending())
		__flexsc_file_changed(file);
}

static inline void flexsc_note_ready(struct file *file, int fd)
{
	if (flexsc_may_borrow())
		__flexsc_note_ready(file, fd);
}

static inline void flexsc_lend_ready(void)
{
	if (flexsc_may_borrow())
		__flexsc_lend_ready();
}

static inline void flexsc_end_round(void)
{
	if (flexsc_may_borrow())
		__flexsc_end_round();
}

static inline void flexsc_borrower_sleeping(void)
{
	if (flexsc_may_borrow())
		__flexsc_borrower_sleeping();
}

/* A filter is owed every call, and loans make none. */
static inline void flexsc_forbid_loans(void)
{
	if (flexsc_lending())
		__flexsc_forbid_loans();
}

#endif /* _LINUX_FLEXSC_LOANS_H */
