/* SPDX-License-Identifier: GPL-2.0 */
/* The functions that the rows of calls.def name, by family. opdef.h describes them. */
#ifndef _KERNEL_FLEXSC_OPS_H
#define _KERNEL_FLEXSC_OPS_H

#include "opdef.h"

struct iovec;
struct msghdr;
struct socket;

/* For a file whose type is one of FLEXSC_FILE_SOCKET. */
static inline struct socket *flexsc_socket_of(const struct file *file)
{
	return file->private_data;
}

/* rw.c */
bool flexsc_read_eligible(struct flexsc_call *call, struct file *file);
enum flexsc_step flexsc_read_try(struct flexsc_call *call, bool may_pause);
size_t flexsc_buffer_length(const struct flexsc_call *call);
size_t flexsc_vector_length(const struct flexsc_call *call);
size_t flexsc_splice_length(const struct flexsc_call *call);
size_t flexsc_iovec_bytes(const struct iovec __user *iov, size_t count);
bool flexsc_needs_job_control(const struct flexsc_call *call);

/* net.c */
bool flexsc_recv_eligible(struct flexsc_call *call, struct file *file);
bool flexsc_recvmsg_eligible(struct flexsc_call *call, struct file *file);
enum flexsc_step flexsc_recv_try(struct flexsc_call *call, bool may_pause);
long flexsc_recv_finish(struct flexsc_call *call);
bool flexsc_send_eligible(struct flexsc_call *call, struct file *file);
bool flexsc_sendmsg_eligible(struct flexsc_call *call, struct file *file);
enum flexsc_step flexsc_send_try(struct flexsc_call *call, bool may_pause);
long flexsc_send_finish(struct flexsc_call *call);
bool flexsc_accept_eligible(struct flexsc_call *call, struct file *file);
enum flexsc_step flexsc_accept_try(struct flexsc_call *call, bool may_pause);
long flexsc_accept_finish(struct flexsc_call *call);
bool flexsc_connect_eligible(struct flexsc_call *call, struct file *file);
enum flexsc_step flexsc_connect_try(struct flexsc_call *call, bool may_pause);
size_t flexsc_message_length(const struct flexsc_call *call);
size_t flexsc_message_count(const struct flexsc_call *call);
enum flexsc_step flexsc_park_if_blocking(struct flexsc_call *call, __poll_t events);
int flexsc_error_while_parked(const struct flexsc_call *call);
bool flexsc_pick_buffer(struct flexsc_call *call);

/* sendfile.c */
bool flexsc_sendfile_eligible(struct flexsc_call *call, struct file *out);
enum flexsc_step flexsc_sendfile_try(struct flexsc_call *call, bool may_pause);
long flexsc_sendfile_finish(struct flexsc_call *call);
void flexsc_sendfile_cleanup(struct flexsc_call *call);
size_t flexsc_sendfile_length(const struct flexsc_call *call);
bool flexsc_fuse(struct flexsc_call *call, struct msghdr *header, long *sent);

/* fs.c */
bool flexsc_open_eligible(struct flexsc_call *call, struct file *unused);
bool flexsc_stat_at_eligible(struct flexsc_call *call, struct file *unused);
bool flexsc_close_eligible(struct flexsc_call *call, struct file *file);
bool flexsc_fcntl_eligible(struct flexsc_call *call, struct file *file);
bool flexsc_fd_table_has_room(void);

/* poll.c */
int flexsc_poll_descriptor(const struct flexsc_call *call);
bool flexsc_poll_eligible(struct flexsc_call *call, struct file *file);
enum flexsc_step flexsc_poll_try(struct flexsc_call *call, bool may_pause);
enum flexsc_step flexsc_epoll_wait_try(struct flexsc_call *call, bool may_pause);
int flexsc_epoll_ctl_descriptor(const struct flexsc_call *call);

#endif
