// SPDX-License-Identifier: MIT
/* Clocks and profilers see the thread that ran. */
#include <sys/resource.h>
#include <sys/time.h>
#include <time.h>

#include "threads.h"

enum {
    SAMPLES = 50,
    PERIOD_US = 10000
};

static __thread bool is_worker;
static atomic_long samples[2];
static atomic_bool finished;
static int sink;

static void take_sample(int sig)
{
    (void)sig;
    samples[is_worker]++;
}

/* The write runs on a syscall thread. */
static void work_a_little(void)
{
    for (volatile int i = 0; i < 30000; i++)
        continue;
    EQUAL(write(sink, "x", 1), 1);
}

static void *work_until_sampled(void *arm)
{
    is_worker = true;
    /* With the user engine, such a timer keeps every thread at home. */
    if (on_user_engine())
        roam();
    ((void (*)(void))arm)();
    if (on_user_engine())
        check_stays_home();
    while (samples[0] + samples[1] < SAMPLES)
        work_a_little();
    return NULL;
}

static void check_samples(int sig, void (*arm)(void))
{
    long executed = counter("executed");

    sink = (int)OK(open("/dev/null", O_WRONLY));
    handle(sig, take_sample, SA_RESTART);
    join_thread(start_thread(work_until_sampled, (void *)arm));
    COMPARE(samples[1], >=, SAMPLES * 8 / 10);
    COMPARE(counter("executed"), >, executed);
}

static void arm_itimer(void)
{
    OK(setitimer(ITIMER_PROF, &(struct itimerval){{0, PERIOD_US}, {0, PERIOD_US}}, NULL));
}

static void arm_on(clockid_t clock, struct sigevent *event)
{
    const struct timespec period = {0, PERIOD_US * 1000L};
    timer_t timer;

    OK(timer_create(clock, event, &timer));
    OK(timer_settime(timer, 0, &(struct itimerspec){period, period}, NULL));
}

static void arm_process_timer(void)
{
    arm_on(CLOCK_PROCESS_CPUTIME_ID,
           &(struct sigevent){.sigev_notify = SIGEV_SIGNAL, .sigev_signo = SIGUSR2});
}

static void arm_thread_timer(void)
{
    struct sigevent event = {.sigev_notify = SIGEV_THREAD_ID, .sigev_signo = SIGUSR2};

    roam();
    event._sigev_un._tid = gettid();
    arm_on(CLOCK_THREAD_CPUTIME_ID, &event);
}

TEST(sigprof_finds_the_thread_that_runs)
{
    check_samples(SIGPROF, arm_itimer);
}

TEST(a_timer_on_the_process_clock_finds_the_thread_that_runs)
{
    check_samples(SIGUSR2, arm_process_timer);
}

TEST(a_timer_on_a_thread_clock_fires)
{
    check_samples(SIGUSR2, arm_thread_timer);
}

static long ms_of(clockid_t clock)
{
    struct timespec time;

    OK(clock_gettime(clock, &time));
    return time.tv_sec * 1000 + time.tv_nsec / 1000000;
}

static void *work_until_finished(void *unused)
{
    struct rusage usage;

    while (!finished) {
        for (volatile int i = 0; i < 30000; i++)
            continue;
        COMPARE(getppid(), >, 0);
    }
    long own = ms_of(CLOCK_THREAD_CPUTIME_ID);

    COMPARE(own, >=, 200);
    OK(getrusage(RUSAGE_THREAD, &usage));
    COMPARE((usage.ru_utime.tv_sec + usage.ru_stime.tv_sec) * 1000 +
                (usage.ru_utime.tv_usec + usage.ru_stime.tv_usec) / 1000,
            >=, own - 20);
    return unused;
}

TEST(a_thread_clock_counts_time_on_carriers)
{
    pthread_t worker = start_thread(work_until_finished, NULL);
    clockid_t clock;

    EQUAL(pthread_getcpuclockid(worker, &clock), 0);
    while (ms_of(clock) < 200)
        usleep(50000);
    COMPARE(ms_of(clock), <=, ms_of(CLOCK_PROCESS_CPUTIME_ID));
    if (!getenv("FLEXSC_CORES"))
        COMPARE(ms_of(clock), >=, ms_of(CLOCK_PROCESS_CPUTIME_ID) / 2);
    finished = true;
    join_thread(worker);
}
