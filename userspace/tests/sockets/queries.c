// SPDX-License-Identifier: MIT
/* Questions about a TCP socket's state, in a form whose answers do not depend on timing. */
#include <linux/inet_diag.h>
#include <linux/netlink.h>
#include <linux/sock_diag.h>

#include "sockets.h"

/* glibc's struct tcp_info ends before these fields. */
struct longer_tcp_info {
    struct tcp_info start;
    uint64_t pacing_rate, max_pacing_rate, bytes_acked, bytes_received;
    uint32_t segs_out, segs_in, notsent_bytes, min_rtt, data_segs_in, data_segs_out;
    uint64_t delivery_rate, busy_time, rwnd_limited, sndbuf_limited;
    uint32_t delivered, delivered_ce;
    uint64_t bytes_sent, bytes_retrans;
};

long bytes_written(int fd)
{
    struct longer_tcp_info info = {0};

    OK(getsockopt(fd, SOL_TCP, TCP_INFO, &info, &(socklen_t){sizeof(info)}));
    if (info.start.tcpi_state != TCP_ESTABLISHED)
        return -1;
    return (long)(info.bytes_sent - info.bytes_retrans + info.notsent_bytes);
}

long unread_by_diag(int peer, bool by_dump)
{
    struct sockaddr_in6 own = {0}, other = {0};
    struct {
        struct nlmsghdr header;
        union {
            struct inet_diag_req_v2 request;
            struct inet_diag_msg answer;
            char room[1024];
        };
    } message = {.header = {.nlmsg_len = NLMSG_LENGTH(sizeof(message.request)),
                            .nlmsg_type = SOCK_DIAG_BY_FAMILY,
                            .nlmsg_flags = NLM_F_REQUEST | (by_dump ? NLM_F_DUMP : 0)}};

    if (getsockname(peer, (struct sockaddr *)&other, &(socklen_t){sizeof(other)}) ||
        getpeername(peer, (struct sockaddr *)&own, &(socklen_t){sizeof(own)}))
        return -1;
    message.request =
        (struct inet_diag_req_v2){.sdiag_family = own.sin6_family,
                                  .sdiag_protocol = IPPROTO_TCP,
                                  .idiag_states = 1 << TCP_ESTABLISHED,
                                  .id = {own.sin6_port, other.sin6_port,
                                         .idiag_cookie = {INET_DIAG_NOCOOKIE, INET_DIAG_NOCOOKIE}}};
    if (own.sin6_family == AF_INET)
        *message.request.id.idiag_src = *message.request.id.idiag_dst = htonl(INADDR_LOOPBACK);
    else
        message.request.id.idiag_src[3] = message.request.id.idiag_dst[3] = htonl(1);

    int diag = (int)OK(socket(AF_NETLINK, SOCK_RAW, NETLINK_SOCK_DIAG));

    OK(send(diag, &message, message.header.nlmsg_len, 0));
    OK(recv(diag, &message, sizeof(message), 0));
    OK(close(diag));
    if (message.header.nlmsg_type != SOCK_DIAG_BY_FAMILY ||
        message.answer.idiag_state != TCP_ESTABLISHED)
        return -1;
    return message.answer.idiag_rqueue;
}
