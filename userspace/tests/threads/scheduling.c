// SPDX-License-Identifier: MIT
/* Batching, switching, stealing and preemption. */
#include <asm/hwcap2.h>
#include <fenv.h>
#include <sched.h>
#include <semaphore.h>
#include <sys/auxv.h>
#include <sys/resource.h>
#include <sys/socket.h>

#include "threads.h"

static pthread_barrier_t barrier;
static atomic_long finished;

static void *call_inside_libc(void *unused)
{
    /* The user engine sends a thread home to make its arena, and the crowd would scatter. */
    void *volatile first = malloc(BUFSIZ);

    free(first);
    gather_on_carriers(64);
    for (int i = 0; i < 50; i++) {
        char line[32];
        FILE *file = fopen("/etc/passwd", "re");

        CHECK(file && fgets(line, sizeof(line), file) && !fclose(file));
        EQUAL(strncmp(line, "root:", 5), 0);
    }
    return unused;
}

TEST(calls_inside_libc_are_posted_in_batches)
{
    long posted = counter("posted"), waits = counter("waits");

    use_one_core();
    long trapped = count_traps() ? traps(SYS_openat) : -1;

    run_threads(call_inside_libc, 64);
    COMPARE(counter("posted") - posted, >=, 64 + 64 * 50 * 4);
    if (trapped >= 0)
        COMPARE(traps(SYS_openat) - trapped, <, 5);
    if (!getenv("FLEXSC_CORES"))
        COMPARE(counter("waits") - waits, <, 64 * 50 * 4 / 8);
}

enum {
    PIECES = 64
};

static sem_t piece_ready;
static atomic_long handed_out, taken, longest_lead;
static int incoming;

static void *hand_out_or_take(void *number)
{
    char byte;

    roam();
    pthread_barrier_wait(&barrier);
    if (number) {
        OK(sem_wait(&piece_ready));
        long lead = handed_out - taken++;

        if (lead > longest_lead)
            longest_lead = lead;
        return NULL;
    }
    OK(usleep(1000));
    for (; handed_out < PIECES; handed_out++) {
        EQUAL(recv(incoming, &byte, 1, 0), 1);
        OK(sem_post(&piece_ready));
    }
    return NULL;
}

TEST_ONCE(a_thread_that_hands_out_work_runs_a_wave_ahead)
{
    int listener = tcp_listener(), outgoing = tcp_connect(listener);

    incoming = (int)OK(accept(listener, NULL, NULL));
    EQUAL(write(outgoing, (char[PIECES]){0}, PIECES), PIECES);
    use_one_core();
    OK(sem_init(&piece_ready, 0, 0));
    pthread_barrier_init(&barrier, NULL, PIECES + 1);
    run_threads(hand_out_or_take, PIECES + 1);
    COMPARE(longest_lead, >=, 8);
    COMPARE(longest_lead, <, PIECES);
}

enum {
    PLAYERS = 8,
    TURNS = 2000
};

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t changed = PTHREAD_COND_INITIALIZER;
static long turn;

static void *take_turns(void *number)
{
    roam();
    pthread_barrier_wait(&barrier);
    for (int i = 0; i < TURNS; i++) {
        pthread_mutex_lock(&mutex);
        while (turn % PLAYERS != (long)number)
            pthread_cond_wait(&changed, &mutex);
        turn++;
        pthread_cond_broadcast(&changed);
        pthread_mutex_unlock(&mutex);
    }
    return NULL;
}

static void contend(void)
{
    use_one_core();
    long waits = counter("waits");
    struct rusage usage;

    pthread_barrier_init(&barrier, NULL, PLAYERS);
    run_threads(take_turns, PLAYERS);
    EQUAL(turn, PLAYERS * TURNS);
    OK(getrusage(RUSAGE_SELF, &usage));
    /* Starting and ending threads takes some, and so does a tick that finds the host was busy. */
    COMPARE(usage.ru_nvcsw + counter("waits") - waits, <, PLAYERS * TURNS / 20);
}

TEST(waits_and_switches_do_not_sleep_in_the_kernel)
{
    const char *mode = getenv("FLEXSC_TLS");

    with_statistics(contend);
    COMPARE(statistic("switches"), >=, PLAYERS * TURNS);
    if (mode ? strcmp(mode, "arch_prctl") == 0 : !(getauxval(AT_HWCAP2) & HWCAP2_FSGSBASE))
        COMPARE(statistic("tls_traps"), >=, PLAYERS * TURNS);
    else /* The first thread's TLS is high. */
        COMPARE(statistic("tls_traps"), <=, 1);
}

static atomic_bool spin_lock = true, contended;

/* The first thread holds the lock, and makes calls until another spins on it. */
static void *hold_across_calls(void *number)
{
    roam();
    if (number) {
        contended = true;
        while (atomic_exchange(&spin_lock, true))
            continue;
    }
    do
        COMPARE(getppid(), >, 0);
    while (!contended);
    atomic_store(&spin_lock, false);
    return NULL;
}

static void spin_on_one_core(void)
{
    use_one_core();
    run_threads(hold_across_calls, 3);
}

TEST(a_spinner_is_preempted_for_the_lock_holder)
{
    with_statistics(spin_on_one_core);
    COMPARE(statistic("evictions"), >, 0);
}

enum {
    SPINNERS = 48
};

static void *hold_or_spin(void *number)
{
    roam();
    pthread_barrier_wait(&barrier);
    if (!atomic_exchange(&contended, true)) {
        COMPARE(getppid(), >, 0);
        spin_lock = false;
    }
    while (spin_lock)
        continue;
    return number;
}

static void spin_in_a_crowd(void)
{
    use_one_core();
    pthread_barrier_init(&barrier, NULL, SPINNERS);
    run_threads(hold_or_spin, SPINNERS);
}

TEST(a_crowd_of_spinners_goes_home_together_and_not_one_for_each_tick)
{
    with_statistics(spin_in_a_crowd);
    COMPARE(statistic("evictions"), <, SPINNERS / 4);
}

static void *yield_until_finished(void *unused)
{
    roam();
    while (!finished)
        sched_yield();
    return unused;
}

TEST(busy_threads_do_not_starve_calls_or_timers)
{
    int pair[2];
    char byte;

    use_one_core();
    tcp_pair(pair);
    if (!OK(fork())) {
        usleep(100000);
        _exit(write(pair[1], "x", 1) != 1);
    }
    pthread_t a = start_thread(yield_until_finished, NULL);
    pthread_t b = start_thread(yield_until_finished, NULL);

    EQUAL(read(pair[0], &byte, 1), 1);
    OK(usleep(1000));
    finished = 1;
    join_thread(a);
    join_thread(b);
}

static int shared_pipe[2];
static atomic_long reading;

static void *read_a_byte(void *unused)
{
    char byte;

    reading++;
    EQUAL(read(shared_pipe[0], &byte, 1), 1);
    return unused;
}

TEST(a_writer_progresses_when_readers_hold_every_entry)
{
    long count = environment_number("CONNECTIONS", 2000), waited = calls_that_waited();
    pthread_t readers[count];

    use_one_core();
    OK(pipe(shared_pipe));
    for (long i = 0; i < count; i++)
        readers[i] = start_thread(read_a_byte, NULL);
    EVENTUALLY(reading == count && calls_that_waited() - waited >= 512);
    for (long i = 0; i < count; i++)
        EQUAL(write(shared_pipe[1], "x", 1), 1);
    for (long i = 0; i < count; i++)
        join_thread(readers[i]);
    roam();
}

/* What a thread puts in its registers and its red zone, and then finds there. */
struct state {
    unsigned char vectors[16][16];
    unsigned char red_zone[112];
};

/*
 * Calls syscall(nr), or with a negative `nr` spins until *until is set. The call's return address
 * takes the top of the red zone; the rest is then syscall()'s own.
 */
static __attribute__((noinline)) void keep_state(const struct state *in, struct state *out, long nr,
                                                 atomic_long *until)
{
    register const struct state *r12 __asm__("r12") = in;
    register struct state *r13 __asm__("r13") = out;
    register long (*r14)(long, ...) __asm__("r14") = syscall;
    register atomic_long *r15 __asm__("r15") = until;

    __asm__ volatile(
        "sub $128, %%rsp\n"
        ".irp n,0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15\n"
        "movups 16*\\n(%%r12), %%xmm\\n\n"
        ".endr\n"
        "lea 256(%%r12), %%rsi; lea -128(%%rsp), %%rdi; mov $112, %%ecx; rep movsb\n"
        "mov %%rbx, %%rdi; test %%rbx, %%rbx; js 1f\n"
        "call *%%r14; jmp 2f\n"
        "1: cmpq $0, (%%r15); je 1b\n"
        "2: lea -128(%%rsp), %%rsi; lea 256(%%r13), %%rdi; mov $112, %%ecx; rep movsb\n"
        ".irp n,0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15\n"
        "movups %%xmm\\n, 16*\\n(%%r13)\n"
        ".endr\n"
        "add $128, %%rsp"
        :
        : "r"(r12), "r"(r13), "r"(r14), "r"(r15), "b"(nr)
        : "rax", "rcx", "rdx", "rsi", "rdi", "r8", "r9", "r10", "r11", "xmm0", "xmm1", "xmm2",
          "xmm3", "xmm4", "xmm5", "xmm6", "xmm7", "xmm8", "xmm9", "xmm10", "xmm11", "xmm12",
          "xmm13", "xmm14", "xmm15", "memory", "cc");
}

static __thread long own_number;
static atomic_long all_spinning, spinning;

enum {
    KEEPERS = 8
};

static void check_state(long number, long nr)
{
    static const int modes[] = {FE_UPWARD, FE_DOWNWARD, FE_TOWARDZERO};
    struct state in, out = {0};

    for (size_t i = 0; i < sizeof(in); i++)
        ((unsigned char *)&in)[i] = (unsigned char)(number * 31 + i);
    fesetround(modes[number % 3]);
    /* glibc raises this one in the x87 unit. */
    feclearexcept(FE_ALL_EXCEPT);
    feraiseexcept(number % 2 ? FE_OVERFLOW : 0);
    unsigned mxcsr = __builtin_ia32_stmxcsr();

    errno = (int)(1000 + number);
    keep_state(&in, &out, nr, &all_spinning);
    EQUAL(errno, 1000 + number);
    EQUAL(fetestexcept(FE_OVERFLOW), number % 2 ? FE_OVERFLOW : 0);
    EQUAL(fegetround(), modes[number % 3]);
    EQUAL(__builtin_ia32_stmxcsr(), mxcsr);
    EQUAL(own_number, number);
    EQUAL(memcmp(&in, &out, sizeof(in)), 0);
}

static void *keep_checking(void *number)
{
    own_number = (long)number;
    pid_t tid = gettid();

    for (int i = 0; i < 100; i++) {
        /* Work, to make the backlog worth stealing. */
        for (volatile int j = 0; j < 20000; j++)
            continue;
        check_state((long)number, (long[]){SYS_getppid, SYS_sched_yield, SYS_getppid}[i % 3]);
    }
    /* To home and back. */
    check_state((long)number, SYS_munlockall);
    check_state((long)number, SYS_getppid);
    if (++spinning == KEEPERS)
        all_spinning = 1;
    check_state((long)number, -1);
    EQUAL(gettid(), tid);
    return NULL;
}

static void check_in_threads(void)
{
    run_threads(keep_checking, KEEPERS);
}

TEST(state_survives_switches_steals_and_evictions)
{
    /* On a busy machine, the other carrier may get no turn in which to take a thread. */
    do {
        with_statistics(check_in_threads);
        COMPARE(statistic("posted_calls"), >=, KEEPERS * 60);
        COMPARE(statistic("evictions"), >, 0);
        COMPARE(statistic("trips_home"), >, statistic("evictions"));
    } while (cores() > 1 && !statistic("steals"));
    EQUAL(statistic("steals") > 0, cores() > 1);
}

static long inline_gettid(void)
{
    long result = SYS_gettid;

    __asm__ volatile("syscall" : "+a"(result) : : "rcx", "r11", "memory");
    return result;
}

static void *see_own_task(void *unused)
{
    char link[64] = "", expected[64];
    struct timespec time;

    roam();
    EQUAL(inline_gettid(), gettid());
    roam();
    OK(clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time));
    roam();
    OK(readlink("/proc/thread-self", link, sizeof(link) - 1));
    snprintf(expected, sizeof(expected), "%d/task/%d", getpid(), gettid());
    EQUAL(strcmp(link, expected), 0);
    EQUAL(read_number("/proc/thread-self/status", "\nPid:"), gettid());
    OK(chdir("/proc"));
    EQUAL(read_number("thread-self/status", "\nPid:"), gettid());
    return unused;
}

TEST(calls_about_the_thread_are_made_at_home)
{
    run_threads(see_own_task, 2);
}

static void *sleep_for_ever(void *unused)
{
    roam();
    pthread_barrier_wait(&barrier);
    return unused;
}

TEST(an_idle_program_never_runs)
{
    struct rusage before, after;

    pthread_barrier_init(&barrier, NULL, 100);
    for (int i = 0; i < 10; i++)
        start_thread(sleep_for_ever, NULL);
    /* Spare syscall threads exit during the first seconds. */
    do {
        OK(getrusage(RUSAGE_SELF, &before));
        usleep(300000);
        OK(getrusage(RUSAGE_SELF, &after));
    } while (after.ru_nvcsw - before.ru_nvcsw > 6);
}

static int idle_ends[2][2];

static void *wait_in_some_way(void *way)
{
    char byte;

    roam();
    if ((long)way < 2)
        EQUAL(read(idle_ends[(long)way][0], &byte, 1), 1);
    else
        pthread_barrier_wait(&barrier);
    roam();
    return NULL;
}

static long count_tasks_from_outside(void)
{
    char path[64];

    snprintf(path, sizeof(path), "/proc/%d/status", getppid());
    return read_number(path, "Threads:");
}

static void await_four_tasks(void)
{
    EVENTUALLY(count_tasks_from_outside() == 4);
}

TEST(an_idle_process_has_only_its_own_threads_and_posts_again_afterwards)
{
    pthread_t waiters[3];

    OK(pipe(idle_ends[0]));
    tcp_pair(idle_ends[1]);
    pthread_barrier_init(&barrier, NULL, 2);
    for (long way = 0; way < 3; way++)
        waiters[way] = (way < 2 ? start_blocked : start_thread)(wait_in_some_way, (void *)way);
    in_child(await_four_tasks);

    for (int way = 0; way < 2; way++)
        EQUAL(write(idle_ends[way][1], "x", 1), 1);
    pthread_barrier_wait(&barrier);
    for (int way = 0; way < 3; way++)
        join_thread(waiters[way]);
}
