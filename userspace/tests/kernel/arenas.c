// SPDX-License-Identifier: MIT
/* The arenas of exposed sockets, without the library. */
#include <linux/flexsc_sockets.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/socket.h>

#include "../support/posted.h"

static struct flexsc_arena_params params = {.slots = 4, .ring_bytes = FLEXSC_MIN_RING_BYTES};
static int arena;

static int set_up(struct flexsc_arena_params *request)
{
    arena = (int)OK(open(FLEXSC_SOCKETS_DEVICE, O_RDWR));
    return ioctl(arena, FLEXSC_SOCKETS_SETUP, request);
}

static void be_a_stranger(void)
{
    FAILS_WITH(ioctl(arena, FLEXSC_SOCKETS_SYNC), EPERM);
    FAILS_WITH((long)mmap(NULL, params.map_size, PROT_READ, MAP_SHARED, arena, 0), EPERM);
}

TEST(an_arena_refuses_what_it_cannot_serve)
{
    struct flexsc_arena_params half = {.slots = 65, .ring_bytes = FLEXSC_MAX_RING_BYTES};
    struct call pump;

    FAILS_WITH(set_up(&params), ENXIO);
    start();
    FAILS_WITH(set_up(&(struct flexsc_arena_params){.slots = 1, .ring_bytes = 5000}), EINVAL);
    FAILS_WITH(set_up(&(struct flexsc_arena_params){.ring_bytes = 4096}), EINVAL);
    OK(set_up(&half));
    int large = arena;

    FAILS_WITH(set_up(&half), EDQUOT);
    OK(close(large));

    OK(set_up(&params));
    FAILS_WITH(ioctl(arena, FLEXSC_SOCKETS_SETUP, &params), EBUSY);
    FAILS_WITH(ioctl(arena, FLEXSC_SOCKETS_EXPOSE, &(struct flexsc_expose){.fd = arena}),
               EOPNOTSUPP);
    FAILS_WITH(ioctl(arena, FLEXSC_SOCKETS_DETACH, 0), ENOENT);
    FAILS_WITH(ioctl(arena, FLEXSC_SOCKETS_DETACH, params.slots), EINVAL);
    FAILS_WITH(ioctl(arena, FLEXSC_SOCKETS_PUMP), EINVAL);
    in_child(be_a_stranger);

    post_blocked(&pump, CALL(ioctl, arena, FLEXSC_SOCKETS_PUMP));
    EQUAL(run(CALL(ioctl, arena, FLEXSC_SOCKETS_PUMP)), -EBUSY);
    EQUAL(cancel(&pump), -EINTR);
}

TEST(an_arena_counts_after_its_registration_has_ended)
{
    struct flexsc_arena_params half = {.slots = 65, .ring_bytes = FLEXSC_MAX_RING_BYTES};

    start();
    OK(set_up(&half));
    flexsc__core_close(&core);
    start();
    FAILS_WITH(set_up(&half), EDQUOT);
    EQUAL(run(CALL(getpid)), getpid());
}

TEST(a_position_beyond_the_ring_resets_the_connection)
{
    int fds[2];
    char byte;

    start();
    OK(set_up(&params));
    char *map =
        (char *)OK(mmap(NULL, params.map_size, PROT_READ | PROT_WRITE, MAP_SHARED, arena, 0));

    for (int way = 0; way < 2; way++) {
        tcp_pair(fds);
        long number = OK(ioctl(arena, FLEXSC_SOCKETS_EXPOSE, &(struct flexsc_expose){fds[0], 0}));
        struct flexsc_slot *slot = (struct flexsc_slot *)(map + params.slots_offset) + number;

        *(way ? &slot->tx_tail : &slot->rx_head) += params.ring_bytes + 1;
        EQUAL(run(CALL(ioctl, arena, FLEXSC_SOCKETS_DETACH, number)), 0);
        FAILS_WITH(read(fds[1], &byte, 1), ECONNRESET);
    }
}

TEST(a_pump_echoes_through_the_rings)
{
    struct call pump;
    int fds[2];
    char text[7] = "";

    start();
    OK(set_up(&params));
    char *map =
        (char *)OK(mmap(NULL, params.map_size, PROT_READ | PROT_WRITE, MAP_SHARED, arena, 0));

    tcp_pair(fds);
    EQUAL(ioctl(arena, FLEXSC_SOCKETS_EXPOSE, &(struct flexsc_expose){fds[0], 0}), 0);
    volatile struct flexsc_slot *slot = (struct flexsc_slot *)(map + params.slots_offset);
    char *ring = map + params.rings_offset;

    post_blocked(&pump, CALL(ioctl, arena, FLEXSC_SOCKETS_PUMP));
    for (unsigned sent = 3; sent <= 6; sent += 3) {
        EQUAL(write(fds[1], &"onetwo"[sent - 3], 3), 3);
        EVENTUALLY(slot->rx_tail == sent);
    }
    memcpy(ring + params.ring_bytes, ring, 6);
    slot->rx_head = slot->tx_tail = 6;
    OK(shutdown(fds[1], SHUT_WR));
    EVENTUALLY(slot->flags & FLEXSC_SLOT_EOF);
    EQUAL(recv(fds[1], text, 6, MSG_WAITALL), 6);
    EQUAL(strcmp(text, "onetwo"), 0);
    EQUAL(cancel(&pump), -EINTR);
}
