// SPDX-License-Identifier: MIT
/* Futexes, whoever wakes them, and the timers. */
#include <linux/futex.h>
#include <linux/seccomp.h>
#include <sched.h>
#include <semaphore.h>
#include <sys/mman.h>
#include <sys/time.h>

#include "../support/posted.h"
#include "raw.h"
#include "threads.h"

static long now(clockid_t clock)
{
    struct timespec time;

    clock_gettime(clock, &time);
    return time.tv_sec * 1000000000 + time.tv_nsec;
}

static struct timespec at(long ns)
{
    return (struct timespec){ns / 1000000000, ns % 1000000000};
}

static long futex(void *word, int op, long value, const void *timeout, void *other, long third)
{
    long result = syscall(SYS_futex, word, op | FUTEX_PRIVATE_FLAG, value, timeout, other, third);

    return result < 0 ? -errno : result;
}

static void *time_out(void *number)
{
    unsigned seed = (unsigned)(long)number;
    sem_t never;

    sem_init(&never, 0, 0);
    roam();
    for (int i = 0; i < 40; i++) {
        clockid_t clock = i & 1 ? CLOCK_REALTIME : CLOCK_MONOTONIC;
        long delay = rand_r(&seed) % 5000000, end = now(clock) + delay;
        struct timespec absolute = at(end), relative = at(delay);

        if (i % 8 < 2)
            FAILS_WITH(sem_clockwait(&never, clock, &absolute), ETIMEDOUT);
        else if (i % 8 < 4)
            EQUAL(clock_nanosleep(clock, TIMER_ABSTIME, &absolute, NULL), 0);
        else if (i % 8 < 6)
            OK(nanosleep(&relative, NULL));
        else
            EQUAL(futex(&(int){0}, FUTEX_WAIT, 0, &relative, NULL, 0), -ETIMEDOUT);
        COMPARE(now(clock), >=, end);
    }
    return NULL;
}

TEST(timed_waits_never_return_early)
{
    long before = count_traps() ? traps(SYS_clock_nanosleep) : -1;

    run_threads(time_out, 50);
    if (before >= 0)
        EQUAL(traps(SYS_clock_nanosleep), before);
}

static int word, other_word;
static atomic_long woken, timed_out, finished;

static void *wait_briefly(void *number)
{
    unsigned seed = (unsigned)(long)number;

    roam();
    while (!finished) {
        struct timespec timeout = at(rand_r(&seed) % 2000000);
        long result = futex(&word, FUTEX_WAIT, 0, &timeout, NULL, 0);

        CHECK(result == 0 || result == -ETIMEDOUT);
        *(result ? &timed_out : &woken) += 1;
    }
    return NULL;
}

TEST(a_wake_that_races_a_timeout_is_never_lost)
{
    pthread_t waiters[8];
    long wakes = 0;

    for (size_t i = 0; i < LENGTH(waiters); i++)
        waiters[i] = start_thread(wait_briefly, (void *)i);
    for (int i = 0; wakes < 1000 || timed_out < 1000; i++) {
        /* From home, and from a carrier. */
        if (i & 1)
            usleep(100);
        else
            OK(munlockall());
        wakes += futex(&word, FUTEX_WAKE, 1, NULL, NULL, 0);
    }
    finished = 1;
    for (size_t i = 0; i < LENGTH(waiters); i++)
        join_thread(waiters[i]);
    EQUAL(woken, wakes);
}

static void *wait_with_bit(void *number)
{
    roam();
    EQUAL(futex(&word, FUTEX_WAIT_BITSET, 0, NULL, NULL, 1 << (long)number), 0);
    woken += 1 << (long)number;
    return NULL;
}

static long move(int *from, int *to, long wake, long count)
{
    return futex(from, FUTEX_CMP_REQUEUE, wake, (void *)count, to, *from);
}

TEST(bitsets_requeueing_and_wake_op)
{
    pthread_t waiters[6];

    for (size_t i = 0; i < LENGTH(waiters); i++) {
        waiters[i] = start_thread(wait_with_bit, (void *)i);
        EVENTUALLY(move(&word, &word, 0, 100) == (long)i + 1);
    }
    EQUAL(futex(&word, FUTEX_WAKE_BITSET, 9, NULL, NULL, 0x4), 1);
    EQUAL(futex(&word, FUTEX_CMP_REQUEUE, 1, (void *)1, &other_word, 7), -EAGAIN);
    EQUAL(move(&word, &other_word, 1, 2), 3);
    EVENTUALLY(woken == 0x5);

    long add_if_one = FUTEX_OP(FUTEX_OP_ADD, 1, FUTEX_OP_CMP_EQ, 1);

    EQUAL(futex(&word, FUTEX_WAKE_OP, 1, (void *)9, &other_word, add_if_one), 1);
    EVENTUALLY(woken == 0x15);
    EQUAL(futex(&word, FUTEX_WAKE_OP, 1, (void *)9, &other_word, add_if_one), 3);
    EQUAL(other_word, 2);
    for (size_t i = 0; i < LENGTH(waiters); i++)
        join_thread(waiters[i]);

    EQUAL(futex(&word, FUTEX_WAIT, 1, NULL, NULL, 0), -EAGAIN);
    EQUAL(futex(NULL, FUTEX_WAIT, 0, NULL, NULL, 0), -EFAULT);
    EQUAL(futex((char *)&word + 1, FUTEX_WAKE, 1, NULL, NULL, 0), -EINVAL);
    EQUAL(futex(&word, FUTEX_WAIT, 0, &(struct timespec){0, -1}, NULL, 0), -EINVAL);
    EQUAL(futex(&word, FUTEX_WAIT_BITSET, 0, NULL, NULL, 0), -EINVAL);
}

static pthread_mutex_t mutex;
static long total;

static void *add_under_lock(void *number)
{
    roam();
    for (int i = 0; i < 100; i++) {
        EQUAL(pthread_mutex_lock(&mutex), 0);
        long before = total;

        COMPARE(getppid(), >, 0);
        total = before + 1;
        EQUAL(pthread_mutex_unlock(&mutex), 0);
    }
    return number;
}

static void *die_holding_the_lock(void *unused)
{
    pthread_mutex_lock(&mutex);
    roam();
    return unused;
}

TEST(robust_and_priority_inheriting_mutexes_work)
{
    pthread_mutexattr_t attributes;

    pthread_mutexattr_init(&attributes);
    pthread_mutexattr_setprotocol(&attributes, PTHREAD_PRIO_INHERIT);
    pthread_mutexattr_setrobust(&attributes, PTHREAD_MUTEX_ROBUST);
    pthread_mutex_init(&mutex, &attributes);
    run_threads(add_under_lock, 4);
    EQUAL(total, 400);
    run_threads(die_holding_the_lock, 1);
    EQUAL(pthread_mutex_lock(&mutex), EOWNERDEAD);
}

enum {
    HANDOVERS = 300
};

static sem_t there, back;

static void *take_each_value(void *unused)
{
    roam();
    for (int seen = 0; seen < HANDOVERS; seen++) {
        while (__atomic_load_n(&word, __ATOMIC_ACQUIRE) == seen)
            futex(&word, FUTEX_WAIT, seen, NULL, NULL, 0);
        OK(sem_post(&back));
    }
    return unused;
}

TEST(a_wake_by_a_raw_instruction_is_not_lost)
{
    OK(sem_init(&back, 0, 0));
    pthread_t taker = start_thread(take_each_value, NULL);

    for (int i = 1; i <= HANDOVERS; i++) {
        usleep(1000);
        __atomic_store_n(&word, i, __ATOMIC_RELEASE);
        RAW(SYS_futex, &word, FUTEX_WAKE_PRIVATE, 1);
        OK(sem_wait(&back));
    }
    join_thread(taker);
}

static void *wait_by_a_raw_instruction(void *unused)
{
    while (!__atomic_load_n(&word, __ATOMIC_ACQUIRE))
        RAW(SYS_futex, &word, FUTEX_WAIT_PRIVATE, 0, NULL);
    return unused;
}

TEST(a_wake_on_a_carrier_reaches_a_waiter_in_the_kernel)
{
    pthread_t waiter = start_thread(wait_by_a_raw_instruction, NULL);

    usleep(20000);
    roam();
    __atomic_store_n(&word, 1, __ATOMIC_RELEASE);
    futex(&word, FUTEX_WAKE, 1, NULL, NULL, 0);
    join_thread(waiter);
}

static void *post_under_a_filter(void *unused)
{
    roam();
    install_filter(FLEXSC_NR_WAIT, FLEXSC_WAIT_WAKE, SECCOMP_RET_KILL_PROCESS, 0);
    for (int i = 0; i < 20; i++) {
        usleep(2000);
        OK(sem_post(&there));
        OK(sem_wait(&back));
    }
    return unused;
}

TEST(a_thread_that_has_a_filter_wakes_one_on_a_carrier)
{
    OK(sem_init(&there, 0, 0));
    OK(sem_init(&back, 0, 0));
    pthread_t poster = start_thread(post_under_a_filter, NULL);

    for (int i = 0; i < 20; i++) {
        roam();
        OK(sem_wait(&there));
        OK(sem_post(&back));
    }
    join_thread(poster);
}

static sem_t ring[4];

static void *pass_the_token(void *number)
{
    roam();
    while (woken < 200) {
        OK(TEMP_FAILURE_RETRY(sem_wait(&ring[(long)number])));
        OK(sem_post(&ring[((long)number + 1) % LENGTH(ring)]));
    }
    /* The token may have come round to this thread since it last posted. */
    OK(sem_post(&ring[((long)number + 1) % LENGTH(ring)]));
    return NULL;
}

static void count_sample(int sig)
{
    (void)sig;
    woken++;
}

/* Each sample evicts a thread, wherever it is. With the user engine, all would stay home. */
TEST_KERNEL(a_token_goes_round_under_a_profiler)
{
    use_one_core();
    for (size_t i = 0; i < LENGTH(ring); i++)
        OK(sem_init(&ring[i], 0, !i));
    handle(SIGPROF, count_sample, 0);
    OK(setitimer(ITIMER_PROF, &(struct itimerval){{0, 1000}, {0, 1000}}, NULL));
    run_threads(pass_the_token, LENGTH(ring));
}

static void *take_a_real_time_priority(void *unused)
{
    OK(sched_setscheduler(0, SCHED_FIFO, &(struct sched_param){10}));
    return unused;
}

TEST(a_holder_that_may_inherit_a_real_time_priority_stays_at_home)
{
    pthread_mutexattr_t attributes;

    pthread_mutexattr_init(&attributes);
    pthread_mutexattr_setprotocol(&attributes, PTHREAD_PRIO_INHERIT);
    pthread_mutex_init(&mutex, &attributes);
    run_threads(add_under_lock, 2);
    run_threads(take_a_real_time_priority, 1);
    check_stays_home();
}
