// SPDX-License-Identifier: MIT
#include "network.h"

#include <linux/sockios.h>
#include <netinet/icmp6.h>
#include <netinet/ip6.h>
#include <netinet/ip_icmp.h>
#include <netinet/udp.h>

union address {
    struct sockaddr any;
    struct sockaddr_in v4;
    struct sockaddr_in6 v6;
};

static union address address_of(int fd)
{
    union address address = {0};

    OK(getsockname(fd, &address.any, &(socklen_t){sizeof(address)}));
    return address;
}

static int bound_socket(int family, int type)
{
    union address address = {.v6 = {.sin6_family = AF_INET6, .sin6_addr = IN6ADDR_LOOPBACK_INIT}};
    int fd = (int)OK(socket(family, type, 0));

    if (family == AF_INET)
        address.v4 = (struct sockaddr_in){AF_INET, 0, {htonl(INADDR_LOOPBACK)}, {0}};
    OK(bind(fd, &address.any, sizeof(address)));
    return fd;
}

static void connect_to(int fd, int other)
{
    union address address = address_of(other);

    OK(connect(fd, &address.any, sizeof(address)));
}

void connected_pair(int family, int type, int fds[2])
{
    int first = bound_socket(family, type);

    fds[1] = bound_socket(family, type);
    if (type == SOCK_STREAM)
        OK(listen(first, 1));
    else
        connect_to(first, fds[1]);
    connect_to(fds[1], first);
    fds[0] = (int)OK(type == SOCK_STREAM ? accept(first, NULL, NULL) : dup(first));
    OK(close(first));
}

void set_option(int fd, int level, int name, int value)
{
    OK(setsockopt(fd, level, name, &value, sizeof(value)));
}

void reset_by(int peer)
{
    OK(setsockopt(peer, SOL_SOCKET, SO_LINGER, &(struct linger){1, 0}, sizeof(struct linger)));
    OK(close(peer));
}

void ask_for_icmp_errors(int fd)
{
    if (address_of(fd).any.sa_family == AF_INET)
        set_option(fd, SOL_IP, IP_RECVERR, 1);
    else
        set_option(fd, SOL_IPV6, IPV6_RECVERR, 1);
}

static uint32_t next_expected(int fd)
{
    uint32_t sequence = 0;

    set_option(fd, SOL_TCP, TCP_REPAIR, TCP_REPAIR_ON);
    set_option(fd, SOL_TCP, TCP_REPAIR_QUEUE, TCP_RECV_QUEUE);
    OK(getsockopt(fd, SOL_TCP, TCP_QUEUE_SEQ, &sequence, &(socklen_t){sizeof(sequence)}));
    set_option(fd, SOL_TCP, TCP_REPAIR_QUEUE, TCP_NO_QUEUE);
    set_option(fd, SOL_TCP, TCP_REPAIR, TCP_REPAIR_OFF_NO_WP);
    return sequence;
}

static uint16_t checksum(const void *data, size_t size)
{
    uint32_t sum = 0;

    for (size_t i = 0; i < size; i += sizeof(uint16_t)) {
        uint16_t word;

        memcpy(&word, (const char *)data + i, sizeof(word));
        sum += word;
    }
    sum = (sum & 0xffff) + (sum >> 16);
    return ~(sum + (sum >> 16));
}

/* TCP believes a report only if it quotes a sequence number that is in flight, or is next. */
void report_unreachable(int peer)
{
    union address to = address_of(peer), from = {0};

    if (getpeername(peer, &from.any, &(socklen_t){sizeof(from)}))
        return;
    struct tcphdr segment = {
        .source = from.v4.sin_port, .dest = to.v4.sin_port, .seq = htonl(next_expected(peer))};
    struct {
        struct icmphdr icmp;
        struct iphdr ip;
        struct tcphdr tcp;
    } v4 = {{.type = ICMP_DEST_UNREACH, .code = ICMP_HOST_UNREACH},
            {.version = 4,
             .ihl = 5,
             .protocol = IPPROTO_TCP,
             .saddr = from.v4.sin_addr.s_addr,
             .daddr = to.v4.sin_addr.s_addr},
            segment};
    struct {
        struct icmp6_hdr icmp;
        struct ip6_hdr ip;
        struct tcphdr tcp;
    } v6 = {{.icmp6_type = ICMP6_DST_UNREACH, .icmp6_code = ICMP6_DST_UNREACH_ADDR},
            {.ip6_nxt = IPPROTO_TCP, .ip6_src = from.v6.sin6_addr, .ip6_dst = to.v6.sin6_addr},
            segment};
    bool is_v4 = to.any.sa_family == AF_INET;
    int router = (int)OK(socket(to.any.sa_family, SOCK_RAW, is_v4 ? IPPROTO_ICMP : IPPROTO_ICMPV6));

    v4.icmp.checksum = checksum(&v4, sizeof(v4));
    from.v4.sin_port = 0;
    OK(sendto(router, is_v4 ? (void *)&v4 : &v6, is_v4 ? sizeof(v4) : sizeof(v6), 0, &from.any,
              sizeof(from)));
    OK(close(router));
}

long set_random_option(int fd, uint64_t *random)
{
    static const struct {
        int level, name, values[2];
    } options[] = {
        {SOL_SOCKET, SO_KEEPALIVE, {0, 1}},
        {SOL_SOCKET, SO_OOBINLINE, {0, 1}},
        {SOL_SOCKET, SO_PASSCRED, {0, 1}},
        {SOL_SOCKET, SO_PEEK_OFF, {-1, 3}},
        {SOL_SOCKET, SO_PRIORITY, {0, 5}},
        {SOL_SOCKET, SO_RCVBUF, {1 << 17, 1 << 18}},
        {SOL_SOCKET, SO_RCVLOWAT, {1, 8}},
        {SOL_SOCKET, SO_RCVTIMEO, {0, 1000}},
        {SOL_SOCKET, SO_SNDBUF, {1 << 17, 1 << 18}},
        {SOL_SOCKET, SO_SNDTIMEO, {0, 1000}},
        {SOL_SOCKET, SO_ZEROCOPY, {0, 1}},
        {SOL_IP, IP_PKTINFO, {0, 1}},
        {SOL_IP, IP_TOS, {0, IPTOS_LOWDELAY}},
        {SOL_TCP, TCP_CORK, {0, 1}},
        {SOL_TCP, TCP_INQ, {0, 1}},
        {SOL_TCP, TCP_NODELAY, {0, 1}},
        {SOL_TCP, TCP_NOTSENT_LOWAT, {0, 1 << 20}},
        {SOL_TCP, TCP_QUICKACK, {0, 1}},
        {SOL_UDP, UDP_CORK, {0, 1}},
        {SOL_UDP, UDP_SEGMENT, {0, 500}},
    };
    uint32_t row = below(random, LENGTH(options));
    /* The two timeouts take seconds and microseconds, and the others read only the first int. */
    struct timeval value = {.tv_sec = options[row].values[below(random, 2)]};

    return setsockopt(fd, options[row].level, options[row].name, &value, sizeof(value)) ? -errno
                                                                                        : 0;
}

short events_of(int fd)
{
    struct pollfd one = {fd, POLLIN | POLLOUT | POLLPRI | POLLRDHUP, 0};

    OK(poll(&one, 1, 0));
    return one.revents;
}

int unread_bytes(int fd)
{
    int unread = 0;

    ioctl(fd, FIONREAD, &unread);
    return unread;
}

bool look_alike(int first, int second)
{
    return events_of(first) == events_of(second) && unread_bytes(first) == unread_bytes(second);
}

void push(int fd)
{
    int unsent = 0;

    if (setsockopt(fd, SOL_TCP, TCP_NODELAY, &(int){1}, sizeof(int)) == 0)
        EVENTUALLY((events_of(fd) & POLLHUP) || ioctl(fd, SIOCOUTQNSD, &unsent) || !unsent);
}
