// SPDX-License-Identifier: MIT
/* Signals and cancellation, for threads that are away from home. */
#include <netinet/in.h>
#include <poll.h>
#include <sched.h>
#include <semaphore.h>
#include <setjmp.h>
#include <sys/mman.h>
#include <sys/socket.h>

#include "threads.h"

static int fds[2];
static atomic_long handled, finished;
static _Atomic pthread_t handled_by;

static void count_signal(int sig)
{
    (void)sig;
    handled_by = pthread_self();
    handled++;
}

static char buffer[4];
static atomic_long destroyed;

static void destroy(const int *unused)
{
    (void)unused;
    destroyed++;
}

/* The cleanup attribute is run by the unwinder, as a C++ destructor is. */
static void *read_until_cancelled(void *unused)
{
    __attribute__((cleanup(destroy))) int object = 0;

    (void)object;
    FAIL("read returned %zd, with %p", read(fds[0], buffer, sizeof(buffer)), unused);
}

static void cancel_a_read(void)
{
    char data[sizeof(buffer)];
    long cancelled = counter("cancelled");
    pthread_t reader = start_blocked(read_until_cancelled, NULL);

    destroyed = 0;
    EQUAL(pthread_cancel(reader), 0);
    EQUAL(join_thread(reader), PTHREAD_CANCELED);
    EQUAL(destroyed, 1);
    EQUAL(counter("cancelled"), cancelled + 1);

    EQUAL(write(fds[1], "late", 4), 4);
    EQUAL(read(fds[0], data, sizeof(data)), 4);
    EQUAL(buffer[0], 0);
}

TEST(cancelling_a_posted_read_runs_destructors_and_spares_the_buffer)
{
    OK(pipe(fds));
    cancel_a_read();
    tcp_pair(fds);
    cancel_a_read();
}

static sem_t semaphore;
static atomic_long ready;

static void *wait_in_some_way(void *way)
{
    __attribute__((cleanup(destroy))) int object = 0;

    (void)object;
    roam();
    ready++;
    if ((long)way == 0)
        sem_wait(&semaphore);
    if ((long)way == 1)
        sleep(1000);
    if ((long)way == 2)
        pause();
    /* NOLINTNEXTLINE(cert-pos47-c): that is what is being tested */
    pthread_setcanceltype(PTHREAD_CANCEL_ASYNCHRONOUS, NULL);
    if ((long)way == 3)
        for (void (*volatile yield)(void) = (void (*)(void))sched_yield;;)
            yield();
    return NULL;
}

TEST(cancellation_reaches_every_kind_of_wait)
{
    sem_init(&semaphore, 0, 0);
    for (long i = 0; i < 40; i++) {
        pthread_t thread = start_thread(wait_in_some_way, (void *)(i % 4));

        EVENTUALLY(ready > i);
        usleep(5000);
        EQUAL(pthread_cancel(thread), 0);
        EQUAL(join_thread(thread), PTHREAD_CANCELED);
        EQUAL(destroyed, i + 1);
    }
}

static int listener;
static atomic_long accepted, interrupted;

enum {
    CONNECTIONS = 200
};

static void *accept_all(void *unused)
{
    while (accepted < CONNECTIONS) {
        int fd = accept(listener, NULL, NULL);

        if (fd < 0) {
            EQUAL(errno, EINTR);
            interrupted++;
        } else {
            OK(close(fd));
            accepted++;
        }
    }
    EVENTUALLY(finished);
    return unused;
}

static void race_signals_against_accept(int flags)
{
    long cancelled = counter("cancelled");

    accepted = interrupted = finished = 0;
    handle(SIGUSR1, count_signal, flags);
    listener = tcp_listener();
    int lowest = (int)OK(dup(0));

    close(lowest);
    pthread_t server = start_blocked(accept_all, NULL);

    for (int i = 0; i < CONNECTIONS; i++) {
        EQUAL(pthread_kill(server, SIGUSR1), 0);
        if (i % 8 == 0)
            usleep(1000);
        close(tcp_connect(listener));
    }
    /* This never ends if a connection was accepted and its descriptor dropped. */
    finished = 1;
    join_thread(server);
    EQUAL(dup(0), lowest);
    EQUAL(interrupted > 0, !flags);
    COMPARE(counter("cancelled"), >, cancelled);
    CHECK(pthread_equal(handled_by, server));
}

TEST(signals_that_race_accept_lose_nothing)
{
    race_signals_against_accept(0);
    race_signals_against_accept(SA_RESTART);
}

static void post_semaphore(int sig)
{
    count_signal(sig);
    sem_post(&semaphore);
}

static atomic_long taken, roamed;

static void *take_and_give(void *unused)
{
    static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;

    roam();
    roamed++;
    while (!finished) {
        pthread_mutex_lock(&mutex);
        sched_yield();
        pthread_mutex_unlock(&mutex);
        taken += sem_wait(&semaphore) == 0;
    }
    return unused;
}

TEST(sem_post_from_a_handler_never_deadlocks)
{
    pthread_t threads[6];
    long rounds = environment_number("ROUNDS", 3000);

    sem_init(&semaphore, 0, 0);
    handle(SIGRTMIN, post_semaphore, 0);
    for (size_t i = 0; i < LENGTH(threads); i++)
        threads[i] = start_thread(take_and_give, NULL);
    /* A signal during roam() would have its call made at home. */
    EVENTUALLY(roamed == LENGTH(threads));
    for (long i = 0; i < rounds; i++) {
        EVENTUALLY(i - handled < 100);
        EQUAL(pthread_kill(threads[i % LENGTH(threads)], SIGRTMIN), 0);
    }
    EVENTUALLY(taken == rounds);
    finished = 1;
    for (size_t i = 0; i < LENGTH(threads); i++)
        sem_post(&semaphore);
    for (size_t i = 0; i < LENGTH(threads); i++)
        join_thread(threads[i]);
    EQUAL(handled, rounds);
}

static void *write_to_nobody(void *unused)
{
    long executed = counter("executed");

    handled = 0;
    FAILS_WITH(write(fds[1], "x", 1), EPIPE);
    EQUAL(handled, 1);
    CHECK(pthread_equal(handled_by, pthread_self()));
    COMPARE(counter("executed"), >, executed);
    return unused;
}

static void die_of_sigpipe(void)
{
    handle(SIGPIPE, SIG_DFL, 0);
    run_threads(write_to_nobody, 1);
}

TEST(sigpipe_goes_to_the_thread_that_wrote)
{
    handle(SIGPIPE, count_signal, 0);
    OK(pipe(fds));
    close(fds[0]);
    run_threads(write_to_nobody, 1);
    OK(socketpair(AF_UNIX, SOCK_STREAM, 0, fds));
    close(fds[0]);
    run_threads(write_to_nobody, 1);
    EQUAL(reap_child(start_child(die_of_sigpipe)), SIGPIPE);
}

static char alternate[1 << 16];

static void check_frame(int sig, siginfo_t *info, void *context)
{
    sigset_t mask;

    EQUAL(info->si_code, SI_QUEUE);
    EQUAL(info->si_value.sival_int, handled);
    COMPARE((unsigned long)((char *)&mask - alternate), <, sizeof(alternate));
    /* It stays at home while it is on that stack, so this cannot be overwritten. */
    COMPARE(getppid(), >, 0);
    pthread_sigmask(SIG_BLOCK, NULL, &mask);
    CHECK(sigismember(&mask, sig) && sigismember(&mask, SIGUSR2) && !sigismember(&mask, SIGUSR1));
    CHECK(!sigismember(&((ucontext_t *)context)->uc_sigmask, sig));
    handled++;
}

static void *wait_on_an_alternate_stack(void *unused)
{
    OK(sigaltstack(&(stack_t){.ss_sp = alternate, .ss_size = sizeof(alternate)}, NULL));
    while (handled < 300)
        poll(NULL, 0, 100);
    return unused;
}

TEST(queued_signals_keep_their_order_values_mask_and_stack)
{
    struct sigaction action = {.sa_sigaction = check_frame, .sa_flags = SA_SIGINFO | SA_ONSTACK},
                     old;

    sigaddset(&action.sa_mask, SIGUSR2);
    pthread_t thread = start_blocked(wait_on_an_alternate_stack, NULL);

    OK(sigaction(SIGRTMIN, &action, NULL));
    OK(sigaction(SIGRTMIN, NULL, &old));
    CHECK(old.sa_sigaction == check_frame && (old.sa_flags & SA_ONSTACK) &&
          !(old.sa_flags & SA_RESTART));
    for (int i = 0; i < 300; i++)
        EQUAL(pthread_sigqueue(thread, SIGRTMIN, (union sigval){.sival_int = i}), 0);
    join_thread(thread);
}

static void *spin_until_handled(void *unused)
{
    roam();
    ready++;
    while (!handled)
        continue;
    CHECK(pthread_equal(handled_by, pthread_self()));
    return unused;
}

static atomic_int sleeper;

/* A signal that came before the sleep would not end it. */
static void await_the_sleep(void)
{
    char path[64];

    snprintf(path, sizeof(path), "/proc/self/task/%d/syscall", sleeper);
    EVENTUALLY(read_number(path, "") == SYS_clock_nanosleep);
}

static void *sleep_until_handled(void *unused)
{
    struct timespec left = {0};

    roam();
    sleeper = gettid();
    ready++;
    FAILS_WITH(nanosleep(&(struct timespec){1000, 0}, &left), EINTR);
    CHECK(left.tv_sec > 0 && left.tv_sec < 1000);
    return unused;
}

TEST(a_process_signal_finds_the_thread_that_does_not_block_it)
{
    void *(*bodies[])(void *) = {spin_until_handled, sleep_until_handled};
    sigset_t mask;

    sigemptyset(&mask);
    sigaddset(&mask, SIGUSR1);
    for (long i = 0; i < 2; i++) {
        struct sigaction after;

        handled = 0;
        handle(SIGUSR1, count_signal, (int)(SA_RESETHAND | SA_RESTART));
        pthread_sigmask(SIG_UNBLOCK, &mask, NULL);
        pthread_t thread = start_thread(bodies[i], NULL);

        pthread_sigmask(SIG_BLOCK, &mask, NULL);
        EVENTUALLY(ready > i);
        if (bodies[i] == sleep_until_handled)
            await_the_sleep();
        OK(kill(getpid(), SIGUSR1));
        join_thread(thread);
        EQUAL(handled, 1);
        OK(sigaction(SIGUSR1, NULL, &after));
        CHECK(after.sa_handler == SIG_DFL);
    }
}

static __thread sigjmp_buf recovery;

static void recover(int sig)
{
    count_signal(sig);
    siglongjmp(recovery, 1);
}

static int recurse(int depth) // NOLINT(misc-no-recursion)
{
    volatile char frame[1024] = {1};

    return depth < 0 ? 0 : recurse(depth + 1) + frame[0];
}

static void *fault(void *unused)
{
    volatile char *page = mmap(NULL, 4096, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

    OK(sigaltstack(&(stack_t){.ss_sp = alternate, .ss_size = sizeof(alternate)}, NULL));
    for (volatile int kind = 0; kind < 3; kind++) {
        handle(kind == 2 ? SIGTRAP : SIGSEGV, recover, (int)(SA_ONSTACK | SA_RESETHAND));
        if (!sigsetjmp(recovery, 1)) {
            roam();
            if (kind == 2)
                __asm__ volatile("int3");
            else
                *page = (char)(kind ? recurse(0) : 0);
            FAIL("there was no fault");
        }
        EQUAL(handled, kind + 1);
        CHECK(pthread_equal(handled_by, pthread_self()));
    }
    roam();
    return unused;
}

TEST(a_fault_on_a_carrier_is_handled_by_its_thread)
{
    run_threads(fault, 1);
}
