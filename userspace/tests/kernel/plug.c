// SPDX-License-Identifier: MIT
/* The packet plug holds a batch's packets back. Each must still leave by its own device, in order.
 */
#include <arpa/inet.h>
#include <liburing.h>
#include <net/if.h>
#include <netinet/ip.h>
#include <netinet/tcp.h>
#include <sys/ioctl.h>

/* These need <net/if.h> first. */
#include <linux/if_eql.h>
#include <linux/if_tun.h>

#include "../support/posted.h"

enum {
    DEVICES = 3,
    MAX_BATCH = 40,
    FULL_PLUG = 16,
    /* An IPv4 header, a UDP header, and one byte. */
    PACKET_BYTES = 29
};

/* The first device is stacked: eql takes its packets through a qdisc, and passes them to a tun. */
static int control, tuns[DEVICES], senders[DEVICES];

/* A host on 192.168.N.0/24. */
static uint32_t address_on(int network, int host)
{
    return 192U << 24 | 168 << 16 | (100 + network) << 8 | host;
}

static void set_address(struct ifreq *request, unsigned long which, uint32_t address)
{
    struct sockaddr_in value = {.sin_family = AF_INET, .sin_addr = {htonl(address)}};

    memcpy(&request->ifr_addr, &value, sizeof(value));
    OK(ioctl(control, which, request));
}

static void bring_up(const char *name, int network)
{
    struct ifreq request = {0};

    snprintf(request.ifr_name, sizeof(request.ifr_name), "%s", name);
    if (network >= 0) {
        set_address(&request, SIOCSIFADDR, address_on(network, 1));
        set_address(&request, SIOCSIFNETMASK, IN_CLASSC_NET);
    }
    OK(ioctl(control, SIOCGIFFLAGS, &request));
    request.ifr_flags |= IFF_UP;
    OK(ioctl(control, SIOCSIFFLAGS, &request));
}

static int connected_to(int network)
{
    struct sockaddr_in to = {AF_INET, htons(9), {htonl(address_on(network, 2))}, {0}};
    int fd = (int)OK(socket(AF_INET, SOCK_DGRAM, 0));

    OK(connect(fd, (struct sockaddr *)&to, sizeof(to)));
    return fd;
}

static void make_devices(void)
{
    slaving_request_t slave = {"plug0", 57600};

    control = (int)OK(socket(AF_INET, SOCK_DGRAM, 0));
    bring_up("eql", 0);
    for (int i = 0; i < DEVICES; i++) {
        struct ifreq request = {.ifr_flags = IFF_TUN | IFF_NO_PI};

        snprintf(request.ifr_name, sizeof(request.ifr_name), "plug%d", i);
        tuns[i] = (int)OK(open("/dev/net/tun", O_RDWR));
        OK(ioctl(tuns[i], TUNSETIFF, &request));
        bring_up(request.ifr_name, i ? i : -1);
        senders[i] = connected_to(i);
    }
    OK(ioctl(control, EQL_ENSLAVE, &(struct ifreq){.ifr_name = "eql", .ifr_data = (void *)&slave}));
}

/* Closing a tun waits for every reference to it, so a packet that was never sent would hang this.
 */
static void remove_devices(void)
{
    struct ifreq request = {.ifr_name = "eql"};

    OK(ioctl(control, SIOCSIFFLAGS, &request));
    for (int i = 0; i < DEVICES; i++)
        OK(close(tuns[i]));
}

static int next_payload(int tun)
{
    unsigned char packet[2048];

    /* IPv6 announces itself on each device too. */
    while (OK(read(tun, packet, sizeof(packet))) != PACKET_BYTES)
        continue;
    return packet[PACKET_BYTES - 1];
}

static void send_by_posting(const int *devices, const char *payloads, int count)
{
    struct call calls[MAX_BATCH];

    for (int i = 0; i < count; i++)
        post(&calls[i], CALL(sendto, senders[devices[i]], &payloads[i], 1));
    for (int i = 0; i < count; i++)
        EQUAL(await(&calls[i]), 1);
}

static void send_by_io_uring(const int *devices, const char *payloads, int count)
{
    struct io_uring ring;

    EQUAL(io_uring_queue_init(MAX_BATCH, &ring, 0), 0);
    for (int i = 0; i < count; i++)
        io_uring_prep_send(io_uring_get_sqe(&ring), senders[devices[i]], &payloads[i], 1, 0);
    EQUAL(io_uring_submit_and_wait(&ring, count), count);
    io_uring_queue_exit(&ring);
}

TEST_ONCE(each_packet_of_a_batch_leaves_by_its_own_device)
{
    uint64_t random = 1;

    start();
    make_devices();
    for (int round = 0; round < 40; round++) {
        int count = 1 + (int)below(&random, MAX_BATCH), devices[MAX_BATCH], device = 0;
        char payloads[MAX_BATCH];

        for (int i = 0; i < count; i++) {
            devices[i] = device =
                below(&random, 1 + round / 2) ? device : (int)below(&random, DEVICES);
            payloads[i] = (char)i;
        }
        (round % 2 ? send_by_posting : send_by_io_uring)(devices, payloads, count);
        for (int i = 0; i < count; i++)
            EQUAL(next_payload(tuns[devices[i]]), i);
    }
    remove_devices();
}

/* A tun hashes flows over its queues, as many cards do. */
TEST_ONCE(a_batch_reaches_each_queue_of_a_card_in_one_piece)
{
    struct call calls[FULL_PLUG];
    char payloads[FULL_PLUG];
    int queues[2], flows[FULL_PLUG], lengths[2] = {0}, pieces = 0;

    start();
    control = (int)OK(socket(AF_INET, SOCK_DGRAM, 0));
    for (int i = 0; i < 2; i++) {
        struct ifreq request = {.ifr_name = "plug0",
                                .ifr_flags = IFF_TUN | IFF_NO_PI | IFF_MULTI_QUEUE};

        queues[i] = (int)OK(open("/dev/net/tun", O_RDWR));
        OK(ioctl(queues[i], TUNSETIFF, &request));
    }
    bring_up("plug0", 0);
    for (int i = 0; i < FULL_PLUG; i++)
        flows[i] = connected_to(0);

    write_file(TRACING "trace", "");
    write_file(TRACING "events/net/net_dev_start_xmit/filter", "len == 29");
    write_file(TRACING "events/net/net_dev_start_xmit/enable", "1");
    for (int i = 0; i < FULL_PLUG; i++) {
        payloads[i] = (char)i;
        post(&calls[i], CALL(sendto, flows[i], &payloads[i], 1));
    }
    for (int i = 0; i < FULL_PLUG; i++)
        EQUAL(await(&calls[i]), 1);
    write_file(TRACING "events/net/net_dev_start_xmit/enable", "0");

    const char *label = "queue_mapping=", *at = read_file(TRACING "trace");

    for (int last = -1, queue; (at = strstr(at, label)); last = queue) {
        at += strlen(label);
        queue = *at == '1';
        pieces += queue != last;
        lengths[queue]++;
    }
    EQUAL(lengths[0] + lengths[1], FULL_PLUG);
    EQUAL(pieces, !!lengths[0] + !!lengths[1]);
    for (int queue = 0; queue < 2; queue++)
        for (int i = 0, last = -1, payload; i < lengths[queue]; i++, last = payload) {
            payload = next_payload(queues[queue]);
            COMPARE(payload, >, last);
        }
    OK(close(queues[0]));
    OK(close(queues[1]));
}

TEST_ONCE(held_packets_do_not_fill_their_sockets_buffer)
{
    static const char payload[1400];
    struct call calls[MAX_BATCH];

    start();
    make_devices();
    OK(setsockopt(senders[1], SOL_SOCKET, SO_SNDBUF, &(int){4096}, sizeof(int)));
    for (int i = 0; i < MAX_BATCH; i++)
        post(&calls[i], CALL(sendto, senders[1], payload, sizeof(payload), MSG_DONTWAIT));
    for (int i = 0; i < MAX_BATCH; i++)
        EQUAL(await(&calls[i]), sizeof(payload));
    remove_devices();
}

/*
 * Returns each TCP packet with its addresses swapped, so that this machine is its own peer. Ends
 * at a UDP packet, with the number of segments that came before their turn.
 */
static int reflect(int tun)
{
    struct {
        struct iphdr ip;
        struct tcphdr tcp;
        char rest[2048];
    } packet;
    uint32_t expected = 0;
    int early = 0;

    for (;;) {
        long size = OK(read(tun, &packet, sizeof(packet)));

        if (size == PACKET_BYTES)
            return early;
        if (packet.ip.version != 4 || packet.ip.protocol != IPPROTO_TCP)
            continue;

        uint32_t first = ntohl(packet.tcp.seq), source = packet.ip.saddr;
        uint32_t bytes = size - sizeof(packet.ip) - 4 * packet.tcp.doff;

        if (packet.tcp.syn && !packet.tcp.ack)
            expected = first + 1;
        if (bytes && (int32_t)(first + bytes - expected) > 0) {
            early += (int32_t)(first - expected) > 0;
            expected = first + bytes;
        }
        packet.ip.saddr = packet.ip.daddr;
        packet.ip.daddr = source;
        EQUAL(write(tun, &packet, size), size);
    }
}

/* TCP corks a send behind a held packet, and an ACK on another core then sends what it corked. */
TEST_ONCE(corked_data_does_not_overtake_a_held_packet)
{
    struct ifreq request = {.ifr_name = "plug0", .ifr_flags = IFF_TUN | IFF_NO_PI};
    struct sockaddr_in to;
    int tun = (int)OK(open("/dev/net/tun", O_RDWR)), status;

    control = (int)OK(socket(AF_INET, SOCK_DGRAM, 0));
    OK(ioctl(tun, TUNSETIFF, &request));
    bring_up("plug0", 0);

    pid_t reflector = (pid_t)OK(fork());

    if (!reflector)
        _exit(reflect(tun) != 0);

    int listener = (int)OK(socket(AF_INET, SOCK_STREAM, 0));
    int sender = (int)OK(socket(AF_INET, SOCK_STREAM, 0));

    OK(listen(listener, 1));
    OK(getsockname(listener, (struct sockaddr *)&to, &(socklen_t){sizeof(to)}));
    to.sin_addr.s_addr = htonl(address_on(0, 2));
    OK(setsockopt(sender, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int)));
    OK(connect(sender, (struct sockaddr *)&to, sizeof(to)));

    int receiver = (int)OK(accept(listener, NULL, NULL));

    start();
    for (long left = environment_number("CYCLES", 500); left; left--) {
        static char data[4 * MAX_BATCH * 100];
        struct call calls[MAX_BATCH];

        for (int batch = 0; batch < 4; batch++) {
            for (int i = 0; i < MAX_BATCH; i++)
                post(&calls[i], CALL(sendto, sender, data, 100));
            for (int i = 0; i < MAX_BATCH; i++)
                EQUAL(await(&calls[i]), 100);
        }
        EQUAL(recv(receiver, data, sizeof(data), MSG_WAITALL), sizeof(data));
    }
    EQUAL(send(connected_to(0), "", 1, 0), 1);
    OK(waitpid(reflector, &status, 0));
    EQUAL(status, 0);
    OK(close(tun));
}
