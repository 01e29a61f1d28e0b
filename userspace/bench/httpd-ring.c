// SPDX-License-Identifier: MIT
#include "httpd-ring.h"

#include <err.h>
#include <errno.h>
#include <getopt.h>
#include <sched.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>

enum {
    DEFAULT_ENTRIES = 4096,
    MIN_ENTRIES = 8,
    COMPLETIONS = 2 * DEFAULT_ENTRIES,
    MAX_DIRECT = 65536,
    /* The ring hands buffers out in turn, so more of them would only add cache misses. */
    DEFAULT_BUFFERS = 512,
    MAX_BUFFERS = 32768,
    /* An odd number of cache lines, so that the buffers' first lines use every set. */
    BUFFER_SIZE = 11 * 64,
    NAPI_POLL_US = 50,
    SQPOLL_IDLE_MS = 10,
    /* IORING_REGISTER_NAPI, which Linux 6.9 has and liburing 2.3 lacks. */
    REGISTER_NAPI = 27,
};

struct napi_settings {
    __u32 busy_poll_us;
    __u8 prefer_busy_poll;
    __u8 reserved[11];
};

struct io_uring ring;
struct ring_options options = {.sqpoll = -1, .entries = DEFAULT_ENTRIES};

static struct io_uring_buf_ring *free_buffers;
static char (*buffers)[BUFFER_SIZE];
static unsigned buffer_mask;

static int number(const char *text, const char *name, int least, int most)
{
    char *end = NULL;
    long value = text ? strtol(text, &end, 10) : 0;

    if (end == text || *end || value < least || value > most)
        errx(2, "--%s takes a number from %d to %d", name, least, most);
    return (int)value;
}

static _Noreturn void usage(const char *program)
{
    errx(2,
         "usage: %s [--buffers[=N]] [--multishot] [--direct] [--link] [--statx] [--trap-files] "
         "[--napi] [--sqpoll=CORE] [--entries=N] PORT DIRECTORY [sendfile]",
         program);
}

void ring_read_options(int *argc, char ***argv)
{
    static const struct option known[] = {
        {"buffers", optional_argument, NULL, 'b'}, {"multishot", no_argument, NULL, 'm'},
        {"direct", no_argument, NULL, 'd'},        {"link", no_argument, NULL, 'l'},
        {"statx", no_argument, NULL, 'x'},         {"trap-files", no_argument, NULL, 't'},
        {"napi", no_argument, NULL, 'n'},          {"sqpoll", required_argument, NULL, 's'},
        {"entries", required_argument, NULL, 'e'}, {0},
    };
    char *program = **argv;

    for (int option; (option = getopt_long(*argc, *argv, "+", known, NULL)) != -1;) {
        if (option == '?')
            usage(program);
        options.multishot |= option == 'm';
        options.direct |= option == 'd';
        options.link |= option == 'l';
        options.statx |= option == 'x';
        options.trap_files |= option == 't';
        options.napi |= option == 'n';
        if (option == 'b')
            options.buffers = optarg ? number(optarg, "buffers", 1, MAX_BUFFERS) : DEFAULT_BUFFERS;
        if (option == 's')
            options.sqpoll = number(optarg, "sqpoll", 0, CPU_SETSIZE - 1);
        if (option == 'e')
            options.entries = number(optarg, "entries", MIN_ENTRIES, DEFAULT_ENTRIES);
    }
    /* The kernel has no multishot receive without provided buffers. */
    if (options.multishot && !options.buffers)
        options.buffers = DEFAULT_BUFFERS;
    *argc -= optind - 1;
    *argv += optind - 1;
    **argv = program;
    if (*argc < 3)
        usage(program);
    options.only_direct = options.direct && !(*argc > 3 && strcmp((*argv)[3], "sendfile") == 0);
}

static void check(int result, const char *what)
{
    errno = -result;
    if (result < 0)
        err(1, "%s", what);
}

static void *new_pages(size_t size)
{
    void *pages =
        mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE, -1, 0);

    if (pages == MAP_FAILED)
        err(1, "mmap");
    return pages;
}

static void provide_buffers(void)
{
    unsigned slots = 1;

    while (slots < (unsigned)options.buffers)
        slots *= 2;
    buffer_mask = slots - 1;
    buffers = new_pages(options.buffers * sizeof(*buffers));
    free_buffers = new_pages(slots * sizeof(struct io_uring_buf));

    struct io_uring_buf_reg where = {
        .ring_addr = (uintptr_t)free_buffers, .ring_entries = slots, .bgid = BUFFER_GROUP};

    check(io_uring_register_buf_ring(&ring, &where, 0), "cannot provide buffers");
    for (int id = 0; id < options.buffers; id++)
        ring_return_buffer(id);
}

static void make_descriptor_table(void)
{
    struct rlimit limit;

    if (getrlimit(RLIMIT_NOFILE, &limit))
        err(1, "getrlimit");
    check(io_uring_register_files_sparse(&ring,
                                         limit.rlim_cur < MAX_DIRECT ? limit.rlim_cur : MAX_DIRECT),
          "cannot make a table of direct descriptors");
}

void ring_set_up(void)
{
    struct io_uring_params params = {
        .flags = IORING_SETUP_SINGLE_ISSUER | IORING_SETUP_SUBMIT_ALL | IORING_SETUP_CQSIZE,
        .cq_entries = COMPLETIONS,
    };
    struct napi_settings napi = {.busy_poll_us = NAPI_POLL_US, .prefer_busy_poll = 1};

    if (options.sqpoll < 0) {
        params.flags |= IORING_SETUP_DEFER_TASKRUN;
    } else {
        params.flags |= IORING_SETUP_SQPOLL | IORING_SETUP_SQ_AFF;
        params.sq_thread_cpu = options.sqpoll;
        params.sq_thread_idle = SQPOLL_IDLE_MS;
    }
    check(io_uring_queue_init_params(options.entries, &ring, &params),
          options.sqpoll < 0 ? "io_uring_setup" : "io_uring_setup, with --sqpoll on that core");
    if (options.buffers)
        provide_buffers();
    if (options.direct)
        make_descriptor_table();
    if (options.napi)
        check(io_uring_register(ring.ring_fd, REGISTER_NAPI, &napi, 1), "cannot poll NAPI");
    io_uring_register_ring_fd(&ring);
}

void ring_reserve(unsigned count)
{
    while (io_uring_sq_space_left(&ring) < count) {
        io_uring_submit(&ring);
        io_uring_sqring_wait(&ring);
    }
}

void ring_turn(void)
{
    struct io_uring_cqe *first;

    if (options.sqpoll < 0) {
        io_uring_submit_and_wait(&ring, 1);
    } else {
        /* Neither traps while the kernel's thread is awake and has completed something. */
        io_uring_submit(&ring);
        io_uring_wait_cqe(&ring, &first);
    }
}

const char *ring_buffer(unsigned id)
{
    return buffers[id];
}

void ring_return_buffer(unsigned id)
{
    io_uring_buf_ring_add(free_buffers, buffers[id], BUFFER_SIZE, id, (int)buffer_mask, 0);
    io_uring_buf_ring_advance(free_buffers, 1);
}
