// SPDX-License-Identifier: MIT
/*
 * thread_mix FIRST_SEED SEEDS
 *
 * For each seed, threads take random steps: they lock, wait, signal, cancel, fork and change their
 * identity, through libc and round it. No result depends on timing, so the hash that is printed for
 * each seed has to be the same on any thread library. Many steps force threads off their carriers.
 */
#include <errno.h>
#include <fcntl.h>
#include <linux/filter.h>
#include <linux/futex.h>
#include <linux/seccomp.h>
#include <poll.h>
#include <pthread.h>
#include <semaphore.h>
#include <sys/resource.h>
#include <sys/socket.h>

#include "../../../userspace/core/raw.h"
#include "../../../userspace/tests/support/test.h"

enum {
    PAIRS = 4,
    STEPS = 40,
    NOBODY = 65534,
    SECONDS_FOR_A_SEED = 100
};

static struct player {
    pthread_t thread;
    struct player *partner;
    uint64_t own_random, pair_random, hash;
    int socket, word, taken, nice;
    sem_t semaphore;
    _Atomic long signals;
} players[2 * PAIRS];

static __thread struct player *self;
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t changed = PTHREAD_COND_INITIALIZER;
static pthread_spinlock_t spin_lock;
static pthread_barrier_t barrier;
/* On NPTL, setgid() can hang if a thread is cancelled while it takes part. */
static pthread_rwlock_t not_in_setgid = PTHREAD_RWLOCK_INITIALIZER;
static long under_mutex, under_spin_lock;

static void note(long result)
{
    self->hash = self->hash * 1000003 + (result == -1 ? -errno : result);
}

static void count_signal(int number)
{
    (void)number;
    self->signals++;
}

static long futex(bool raw, int *word, int operation, int value)
{
    return raw ? RAW(SYS_futex, word, operation, value)
               : syscall(SYS_futex, word, operation, value, NULL);
}

static void hand_over(uint32_t way, bool raw)
{
    struct player *partner = self->partner;
    unsigned char byte = self->hash;

    if (way == 0) {
        note(TEMP_FAILURE_RETRY(write(self->socket, &byte, 1)));
        note(TEMP_FAILURE_RETRY(read(self->socket, &byte, 1)));
        note(byte);
    } else if (way == 1) {
        sem_post(&partner->semaphore);
        note(TEMP_FAILURE_RETRY(sem_wait(&self->semaphore)));
    } else if (way == 2) {
        pthread_mutex_lock(&mutex);
        __atomic_add_fetch(&partner->word, 1, __ATOMIC_SEQ_CST);
        pthread_cond_broadcast(&changed);
        while (__atomic_load_n(&self->word, __ATOMIC_SEQ_CST) == self->taken)
            pthread_cond_wait(&changed, &mutex);
        self->taken++;
        pthread_mutex_unlock(&mutex);
    } else {
        __atomic_add_fetch(&partner->word, 1, __ATOMIC_SEQ_CST);
        futex(raw, &partner->word, FUTEX_WAKE_PRIVATE, 1);
        while (__atomic_load_n(&self->word, __ATOMIC_SEQ_CST) == self->taken)
            futex(!raw && way == 4, &self->word, FUTEX_WAIT_PRIVATE, self->taken);
        self->taken++;
    }
}

static void add_across_a_call(long *total)
{
    long before = *total;

    note(getppid() > 0);
    *total = before + 1;
}

static void clean_up(void *flag)
{
    *(bool *)flag = true;
}

static void *wait_to_be_cancelled(void *data)
{
    int *way = data;
    sem_t never;

    sem_init(&never, 0, 0);
    pthread_cleanup_push(clean_up, way + 1);
    for (;;)
        (void)(*way == 0 ? sem_wait(&never) : *way == 1 ? usleep(3000) : poll(NULL, 0, 5000));
    pthread_cleanup_pop(false);
    return NULL;
}

static void cancel_a_helper(uint64_t *random)
{
    int way[2] = {(int)below(random, 3), 0};
    pthread_t helper;
    void *result = NULL;

    note(pthread_create(&helper, NULL, wait_to_be_cancelled, way));
    usleep(below(random, 3000));
    pthread_rwlock_rdlock(&not_in_setgid);
    note(pthread_cancel(helper));
    note(pthread_join(helper, &result));
    pthread_rwlock_unlock(&not_in_setgid);
    note(result == PTHREAD_CANCELED && way[1]);
}

static void *try_the_secret(void *unused)
{
    int fd = open("/etc/shadow", O_RDONLY);

    close(fd);
    return fd < 0 ? unused : "opened";
}

static void fork_a_child_with_threads(void)
{
    pid_t child = fork();
    pthread_t helper;
    void *opened = NULL;
    int status = -1;

    if (!child)
        _exit(pthread_create(&helper, NULL, try_the_secret, NULL) || pthread_join(helper, &opened)
                  ? 1
                  : 2 + !opened);
    TEMP_FAILURE_RETRY(waitpid(child, &status, 0));
    note(status);
}

static void set_every_threads_group(void)
{
    pthread_rwlock_wrlock(&not_in_setgid);
    note(setgid(0));
    pthread_rwlock_unlock(&not_in_setgid);
}

static void change_identity(uint64_t *random)
{
    struct sock_filter code[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 0),
        BPF_JUMP(BPF_JMP | BPF_JGT | BPF_K, 511, 2, 0),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_getpgrp, 0, 2),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EDOM),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL_PROCESS),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    uint32_t choice = below(random, 10);

    if (choice < 4)
        note(RAW(SYS_setfsuid, choice % 2 ? NOBODY : 0));
    else if (choice < 6)
        set_every_threads_group();
    else if (choice == 6)
        note(RAW(SYS_seccomp, SECCOMP_SET_MODE_FILTER, 0, (&(struct sock_fprog){6, code})));
    else if (choice == 7)
        note(!RAW(SYS_unshare, CLONE_FS) && !chdir("/etc"));
    else if (choice == 8)
        note(!RAW(SYS_unshare, CLONE_FILES));
    else
        note(setpriority(PRIO_PROCESS, 0, ++self->nice));
}

static void check_identity(void)
{
    note(try_the_secret(NULL) != NULL);
    note(access("passwd", F_OK));
    note(syscall(SYS_getpgrp) > 0);
    note(RAW(SYS_gettid) == gettid());
}

static void time_out(uint64_t *random)
{
    /* The longest outlasts a wait on a carrier. */
    long ns = below(random, 40) ? below(random, 2000000) : 70000000;
    struct timespec delay = {0, ns};
    int never = 0;

    if (below(random, 2))
        note(TEMP_FAILURE_RETRY(nanosleep(&delay, &delay)));
    else
        note(TEMP_FAILURE_RETRY(syscall(SYS_futex, &never, FUTEX_WAIT_PRIVATE, 0, &delay)));
}

static void compute_for_some_ticks(void)
{
    struct timespec began, now;

    clock_gettime(CLOCK_MONOTONIC, &began);
    do
        clock_gettime(CLOCK_MONOTONIC, &now);
    while ((now.tv_sec - began.tv_sec) * 1000 + (now.tv_nsec - began.tv_nsec) / 1000000 < 10);
}

static void take_own_step(uint64_t *random)
{
    uint32_t choice = below(random, 200);

    if (choice < 50) {
        pthread_mutex_lock(&mutex);
        add_across_a_call(&under_mutex);
        pthread_mutex_unlock(&mutex);
    } else if (choice < 54) {
        pthread_spin_lock(&spin_lock);
        add_across_a_call(&under_spin_lock);
        pthread_spin_unlock(&spin_lock);
    } else if (choice < 80) {
        note(pthread_kill(choice % 2 ? self->partner->thread : self->thread, SIGRTMIN));
    } else if (choice < 105) {
        time_out(random);
    } else if (choice < 112) {
        cancel_a_helper(random);
    } else if (choice < 114) {
        fork_a_child_with_threads();
    } else if (choice < 120) {
        change_identity(random);
    } else if (choice < 122) {
        compute_for_some_ticks();
    } else if (choice < 135) {
        note(sched_yield());
    } else {
        check_identity();
    }
}

static void *play(void *player)
{
    self = player;
    pthread_barrier_wait(&barrier);
    for (int step = 0; step < STEPS; step++) {
        uint32_t way = below(&self->pair_random, 10);

        if (way < 5)
            hand_over(way, !below(&self->own_random, 8));
        take_own_step(&self->own_random);
    }
    check_identity();
    pthread_barrier_wait(&barrier);
    /* A signal that was sent before the barrier is handled before this call returns. */
    sigprocmask(SIG_BLOCK, NULL, NULL);
    note(self->signals);
    return NULL;
}

static void play_seed(uint64_t seed)
{
    uint64_t random = seed, hash = 0;

    alarm(SECONDS_FOR_A_SEED);
    sigaction(SIGRTMIN, &(struct sigaction){.sa_handler = count_signal}, NULL);
    pthread_spin_init(&spin_lock, PTHREAD_PROCESS_PRIVATE);
    pthread_barrier_init(&barrier, NULL, LENGTH(players) + 1);
    for (struct player *pair = players; pair < players + LENGTH(players); pair += 2) {
        uint64_t pair_random = split(&random);
        int ends[2];

        socketpair(AF_UNIX, SOCK_STREAM, 0, ends);
        for (int i = 0; i < 2; i++) {
            pair[i] = (struct player){.partner = &pair[!i],
                                      .own_random = split(&random),
                                      .pair_random = pair_random,
                                      .socket = ends[i]};
            sem_init(&pair[i].semaphore, 0, 0);
            pthread_create(&pair[i].thread, NULL, play, &pair[i]);
        }
    }
    for (int i = 0; i < 2; i++)
        pthread_barrier_wait(&barrier);
    for (size_t i = 0; i < LENGTH(players); i++) {
        pthread_join(players[i].thread, NULL);
        hash = hash * 31 + players[i].hash;
    }
    printf("seed %lu: %lx %ld %ld\n", seed, hash, under_mutex, under_spin_lock);
}

int main(int argc, char **argv)
{
    if (argc != 3)
        return 2;
    long first = strtol(argv[1], NULL, 10), end = first + strtol(argv[2], NULL, 10);

    for (long seed = first; seed < end; seed++) {
        int status = -1;

        fflush(stdout);
        if (!fork()) {
            play_seed(seed);
            return 0;
        }
        if (wait(&status) < 0 || status)
            printf("seed %ld: status %#x\n", seed, status);
    }
    return 0;
}
