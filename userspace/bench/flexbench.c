// SPDX-License-Identifier: MIT
/*
 * The cost of a call that does nothing. Prints one line of JSON.
 *
 *     flexbench sync|flexsc|io_uring|modeswitch|trap|switch|tls|recv BATCH SECONDS
 *
 * As in the OSDI paper, flexsc uses the syscall pages directly, without the event loop. With
 * FLEXSC_CORES set, it polls for the results while another core runs the calls.
 */
#include <asm/prctl.h>
#include <err.h>
#include <liburing.h>
#include <netinet/in.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>
#include <x86intrin.h>

#include "config.h"
#include "flexmark.h"

enum {
    NR_GETTSC = 1010, /* from the testbed's kernel patch */
    MAX_BATCH = 4096,
    CALLS_BETWEEN_CLOCK_READS = 2048,
    /* For a simulator's runs, which last under SHORT_RUN_S. */
    CALLS_BETWEEN_CLOCK_READS_IF_SHORT = 128,
    WARM_UP_SHARE = 4,
};

#define MODES "sync|flexsc|io_uring|modeswitch|trap|switch|tls|recv"
#define SHORT_RUN_S 0.005

static unsigned batch;
static long parent;
static int to_echo[2], from_echo[2], connection;
static struct flexsc__core core;
static struct io_uring ring;
static struct {
    uint64_t entry, exit, clock_read;
} cycles;

/* Inline, so that the baseline does not pay for libc. */
static inline long trap(long nr)
{
    __asm__ volatile("syscall" : "+a"(nr) : : "rcx", "r11", "memory");
    return nr;
}

static inline uint64_t read_tsc(void)
{
    _mm_lfence();
    return __rdtsc();
}

static void check(int error, const char *what)
{
    errno = -error;
    if (error < 0)
        err(1, "%s", what);
}

static void run_sync(void)
{
    for (unsigned i = 0; i < batch; i++)
        if (trap(SYS_getppid) != parent)
            errx(1, "getppid gave a wrong result");
}

static void run_flexsc(void)
{
    for (unsigned i = 0; i < batch; i++)
        flexsc__submit(&core, &(struct flexsc__call){.nr = SYS_getppid});

    check(core.remote ? flexsc__flush(&core) : flexsc__wait(&core, batch, NULL), "flexsc_wait");
    while (flexsc__ready(&core) < batch)
        continue;

    for (unsigned i = 0; i < batch; i++)
        if (flexsc__result_at(&core, flexsc__reap(&core)).value != parent)
            errx(1, "a posted getppid gave a wrong result");
}

static void run_io_uring(void)
{
    struct io_uring_cqe *cqe;
    unsigned head, count = 0;

    for (unsigned i = 0; i < batch; i++)
        io_uring_prep_nop(io_uring_get_sqe(&ring));
    check(io_uring_submit_and_wait(&ring, batch), "io_uring_enter");
    io_uring_for_each_cqe (&ring, head, cqe)
        count += cqe->res == 0;
    if (count != batch)
        errx(1, "io_uring completed %u of %u no-ops", count, batch);
    io_uring_cq_advance(&ring, count);
}

static void run_modeswitch(void)
{
    for (unsigned i = 0; i < batch; i++) {
        uint64_t first = read_tsc(), before = read_tsc();
        uint64_t inside = trap(NR_GETTSC), after = read_tsc();

        if (inside < before || inside > after)
            errx(1, "gettsc failed: this kernel needs the testbed patch");
        cycles.clock_read += before - first;
        cycles.entry += inside - before;
        cycles.exit += after - inside;
    }
}

/* Measures kernel entry and exit alone, on any kernel, with a call that does not exist. */
static void run_trap(void)
{
    for (unsigned i = 0; i < batch; i++)
        if ((long)trap(-1) >= 0)
            errx(1, "a call that does not exist succeeded");
}

/* What FlexSC-Threads pays for a switch on a CPU that has no other way to load TLS. */
static void run_tls(void)
{
    for (unsigned i = 0; i < batch; i++)
        if (syscall(SYS_arch_prctl, ARCH_SET_FS, __builtin_thread_pointer()))
            err(1, "arch_prctl");
}

/* One "call" is a round trip through two pipes, and so two context switches. */
static void run_switch(void)
{
    char byte = 0;

    for (unsigned i = 0; i < batch; i++)
        if (write(to_echo[1], &byte, 1) != 1 || read(from_echo[0], &byte, 1) != 1)
            err(1, "pipe");
}

/* This goes through libc, so that flexsc-sockets can answer it. */
static void run_recv(void)
{
    char byte;

    for (unsigned i = 0; i < batch; i++)
        if (recv(connection, &byte, 1, MSG_DONTWAIT) != -1 || errno != EAGAIN)
            errx(1, "recv did not fail with EAGAIN");
}

static void connect_to_self(void)
{
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    struct sockaddr *name = (struct sockaddr *)&address;
    socklen_t length = sizeof(address);
    int listener = socket(AF_INET, SOCK_STREAM, 0);

    connection = socket(AF_INET, SOCK_STREAM, 0);
    if (bind(listener, name, length) || listen(listener, 1) ||
        getsockname(listener, name, &length) || connect(connection, name, length))
        err(1, "cannot connect over loopback");
}

static void start_echo(void)
{
    char byte;

    if (pipe(to_echo) || pipe(from_echo))
        err(1, "pipe");
    pid_t child = fork();

    if (child < 0)
        err(1, "fork");
    if (child > 0)
        return;
    close(to_echo[1]);
    while (read(to_echo[0], &byte, 1) == 1 && write(from_echo[1], &byte, 1) == 1)
        continue;
    _exit(0);
}

static double now(void)
{
    struct timespec time;

    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + (double)time.tv_nsec / 1e9;
}

static uint64_t run_for(void (*run_batch)(void), double seconds)
{
    unsigned between =
        seconds < SHORT_RUN_S ? CALLS_BETWEEN_CLOCK_READS_IF_SHORT : CALLS_BETWEEN_CLOCK_READS;
    unsigned batches = (between + batch - 1) / batch;
    double end = now() + seconds;
    uint64_t calls = 0;

    do {
        for (unsigned i = 0; i < batches; i++)
            run_batch();
        calls += (uint64_t)batches * batch;
    } while (now() < end);
    return calls;
}

static void (*set_up(const char *mode))(void)
{
    if (strcmp(mode, "sync") == 0)
        return run_sync;
    if (strcmp(mode, "modeswitch") == 0)
        return run_modeswitch;
    if (strcmp(mode, "trap") == 0)
        return run_trap;
    if (strcmp(mode, "tls") == 0)
        return run_tls;
    if (strcmp(mode, "switch") == 0) {
        start_echo();
        return run_switch;
    }
    if (strcmp(mode, "recv") == 0) {
        connect_to_self();
        return run_recv;
    }
    if (strcmp(mode, "flexsc") == 0) {
        struct flexsc_config config = {.pages = (batch - 1) / FLEXSC_ENTRIES_PER_PAGE + 1};

        check(flexsc__open(&core, &config), "flexsc_register");
        return run_flexsc;
    }
    if (strcmp(mode, "io_uring") != 0)
        errx(2, "unknown mode \"%s\"", mode);
    check(
        io_uring_queue_init(batch, &ring, IORING_SETUP_SINGLE_ISSUER | IORING_SETUP_DEFER_TASKRUN),
        "io_uring_setup");
    io_uring_register_ring_fd(&ring);
    return run_io_uring;
}

int main(int argc, char **argv)
{
    long requested = argc == 4 ? strtol(argv[2], NULL, 10) : 0;
    double seconds = argc == 4 ? strtod(argv[3], NULL) : 0;

    if (requested < 1 || requested > MAX_BATCH || !(seconds > 0))
        errx(2, "usage: flexbench " MODES " BATCH SECONDS, with BATCH up to %d", MAX_BATCH);
    batch = requested;
    parent = getppid();

    void (*run_batch)(void) = set_up(argv[1]);

    /* Page faults, lazy binding and new syscall threads are not worth simulating in detail. */
    run_batch();
    now();
    FLEXMARK(FLEXMARK_WARM);
    uint64_t warm_up_calls = batch + run_for(run_batch, seconds / WARM_UP_SHARE);

    memset(&cycles, 0, sizeof(cycles));
    FLEXMARK(0);
    double start = now();
    uint64_t start_tsc = read_tsc(), calls = run_for(run_batch, seconds);
    uint64_t elapsed_cycles = read_tsc() - start_tsc;
    double elapsed = now() - start;

    FLEXMARK(FLEXMARK_OFF);
    printf("{\"calls\": %lu, \"warm_up_calls\": %lu, \"cycles\": %lu, \"seconds\": %.9f, "
           "\"entry_cycles\": %lu, \"exit_cycles\": %lu, \"clock_read_cycles\": %lu}\n",
           calls, warm_up_calls, elapsed_cycles, elapsed, cycles.entry, cycles.exit,
           cycles.clock_read);
    return 0;
}
