// SPDX-License-Identifier: MIT
/* Where threads run under a heavy load, and which of them. */
#include <sched.h>
#include <semaphore.h>
#include <sys/socket.h>

#include "threads.h"

enum {
    SENDERS = 16,
    DELAY_NS = 300000,
    CONNECTIONS = 96,
    REQUESTS = 120,
    WORK_NS = 20000,
    STRETCH = 64,
    WORKERS = 32,
};

static void compute_for(long ns)
{
    struct timespec start, now;

    OK(clock_gettime(CLOCK_MONOTONIC, &start));
    do
        OK(clock_gettime(CLOCK_MONOTONIC, &now));
    while ((now.tv_sec - start.tv_sec) * 1000000000L + now.tv_nsec - start.tv_nsec < ns);
}

/* A carrier has a selector in GS. Asking by a call would move the thread. */
static bool is_on_a_carrier(void)
{
    uint16_t selector;

    __asm__ volatile("mov %%gs, %0" : "=r"(selector));
    return selector;
}

static bool is_slow_on_carriers;
static atomic_long sends[2];
static atomic_bool is_done;
static pthread_barrier_t barrier;

static void *keep_sending(void *unused)
{
    int empty = (int)OK(socket(AF_INET, SOCK_DGRAM, 0));
    char byte;

    while (!is_done) {
        for (int i = 0; i < 4; i++)
            FAILS_WITH(recv(empty, &byte, 1, MSG_DONTWAIT), EAGAIN);
        FAILS_WITH(send(empty, "", 1, 0), EDESTADDRREQ);
        bool is_away = is_on_a_carrier();

        if (is_away == is_slow_on_carriers)
            compute_for(DELAY_NS);
        if (!(++sends[is_away] % 8))
            sched_yield();
    }
    return unused;
}

/* Returns once the threads have made that many sends in one place, and none in the other. */
static void await_streak(bool on_carriers, long length)
{
    for (long from = 0, other = -1; other < 0 || sends[on_carriers] - from < length; usleep(50000))
        if (other != sends[!on_carriers]) {
            other = sends[!on_carriers];
            from = sends[on_carriers];
        }
}

static bool has_given_way(void)
{
    return strstr(read_file(getenv("FLEXSC_STATS")), "no faster on the carriers");
}

static void hold_a_trial(void)
{
    pthread_t threads[SENDERS];

    use_one_core();
    for (int i = 0; i < SENDERS; i++)
        threads[i] = start_thread(keep_sending, NULL);
    await_streak(true, 100);
    /* The trial's own stay at home comes first. */
    for (long at_home = sends[false]; sends[false] < at_home + 256;)
        usleep(50000);
    for (long away = sends[true]; sends[true] < away + 256;)
        usleep(50000);
    await_streak(!is_slow_on_carriers, 20000);
    is_done = true;
    for (int i = 0; i < SENDERS; i++)
        join_thread(threads[i]);
}

TEST_ADAPTIVE(threads_that_are_slower_on_the_carriers_go_home_although_batches_are_large)
{
    is_slow_on_carriers = true;
    with_statistics(hold_a_trial);
    CHECK(has_given_way());
}

TEST_ADAPTIVE(threads_that_are_faster_on_the_carriers_come_back_after_a_trial)
{
    with_statistics(hold_a_trial);
    CHECK(!has_given_way());
    COMPARE(statistic("trips_home"), >=, SENDERS);
}

static uint8_t served[CONNECTIONS * REQUESTS];
static atomic_long nr_served;

static void *serve_requests(void *number)
{
    char requests[REQUESTS] = "";
    int fds[2];

    tcp_pair(fds);
    EQUAL(send(fds[1], requests, sizeof(requests), 0), sizeof(requests));
    pthread_barrier_wait(&barrier);
    for (int i = 0; i < REQUESTS; i++) {
        EQUAL(recv(fds[0], requests, 1, 0), 1);
        compute_for(WORK_NS);
        served[nr_served++] = is_on_a_carrier() ? (uint8_t)(long)number : UINT8_MAX;
        EQUAL(send(fds[0], requests, 1, 0), 1);
        if (!is_on_a_carrier())
            sched_yield();
    }
    return NULL;
}

/* Of the stretches that ran on a carrier: how many had few connections in them, less the others. */
static long lead_of_narrow_stretches(void)
{
    long lead = 0;

    for (const uint8_t *from = served; from + STRETCH <= served + nr_served; from += STRETCH) {
        bool seen[UINT8_MAX + 1] = {0};
        int live = 0;

        for (int i = 0; i < STRETCH; seen[from[i++]] = true)
            live += !seen[from[i]];
        lead += seen[UINT8_MAX] ? 0 : live <= STRETCH / 2 ? 1 : -1;
    }
    return lead;
}

/* A busy machine can keep the threads at home, so it tries until they have had the carrier. */
TEST_ADAPTIVE(few_connections_with_long_requests_are_live_at_once_and_all_are_served)
{
    use_one_core();
    pthread_barrier_init(&barrier, NULL, CONNECTIONS);
    do {
        nr_served = 0;
        run_threads(serve_requests, CONNECTIONS);
        EQUAL(nr_served, CONNECTIONS * REQUESTS);
        close_range(STDERR_FILENO + 1, 3 * CONNECTIONS, 0);
    } while (labs(lead_of_narrow_stretches()) < 16);
    COMPARE(lead_of_narrow_stretches(), >, 0);
}

static sem_t handed_out;
static atomic_long nr_handled;

static void *handle_connections(void *unused)
{
    while (!OK(sem_wait(&handed_out)) && !is_done) {
        for (int i = 0; i < 4; i++)
            EQUAL(access("/", F_OK), 0);
        nr_handled++;
    }
    return unused;
}

/* The feeder's calls alternate with its wake-ups, which is how the runtime knows it. */
static void feed_workers(void)
{
    pthread_t threads[WORKERS];
    int fds[2];
    char byte;

    tcp_pair(fds);
    OK(sem_init(&handed_out, 0, 0));
    for (int i = 0; i < WORKERS; i++)
        threads[i] = start_thread(handle_connections, NULL);
    for (long sent = 0; sent < 20L * STRETCH;) {
        sent += OK(send(fds[1], served, STRETCH, 0));
        for (int i = 0; i < STRETCH; i++) {
            EQUAL(recv(fds[0], &byte, 1, 0), 1);
            OK(sem_post(&handed_out));
        }
        while (nr_handled < sent)
            sched_yield();
    }
    is_done = true;
    for (int i = 0; i < WORKERS; i++)
        OK(sem_post(&handed_out));
    for (int i = 0; i < WORKERS; i++)
        join_thread(threads[i]);
}

TEST(a_feeder_loses_no_work_as_it_moves_from_carrier_to_carrier)
{
    with_statistics(feed_workers);
    EQUAL(statistic("steals") > 0, cores() > 1);
}
