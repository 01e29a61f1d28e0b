// SPDX-License-Identifier: MIT
/*
 * A fuzzer for FlexSC's own interface. It fails if a round hangs or ends as it should not; the
 * harness then looks for kernel warnings and leaks.
 *
 * Each round is a process with its own seed, from FUZZ_SEED up, until FUZZ_SECONDS have passed.
 * The seed fixes what each thread does, but not how the threads interleave.
 */
#include <sys/mman.h>
#include <sys/resource.h>

#include "fuzz.h"

enum {
    NOBODY = 65534,
    MAX_THREADS = 64,
    HANG_LIMIT_MS = 120000,
    POLL_MS = 4,
    PATIENCE_MS = 400,
    MIN_ROUNDS = 10,
};

struct totals *totals;
static uint64_t seed;

/* A rewritten entry can make wild calls, so the round has no privilege. */
static void confined_round(void)
{
    OK(setsid());
    OK(chdir("/"));
    OK(close_range(0, ~0U, 0));
    OK(setrlimit(RLIMIT_NPROC, &(struct rlimit){MAX_THREADS, MAX_THREADS}));
    OK(setrlimit(RLIMIT_FSIZE, &(struct rlimit){1 << 16, 1 << 16}));
    OK(setrlimit(RLIMIT_NOFILE, &(struct rlimit){256, 256}));
    OK(setresuid(NOBODY, NOBODY, NOBODY - 1));
    (seed % 2 ? play_loan_round : play_round)(seed);
}

/* Disturbs the round from outside as well, and in the end kills it. Returns its status. */
static int supervise(pid_t round, int longest_ms)
{
    uint64_t random = ~seed;
    int patience_ms = below(&random, 4) ? longest_ms : (int)below(&random, 60), status = 0;

    for (int ms = 0; !OK(waitpid(round, &status, WNOHANG)); ms += POLL_MS) {
        if (ms > HANG_LIMIT_MS)
            FAIL("the round with seed %lu does not die", seed);
        if (ms >= patience_ms)
            kill(round, SIGKILL);
        else if (!below(&random, 8))
            kill(round, (int[]){SIGSTOP, SIGCONT, SIGUSR1}[below(&random, 3)]);
        else
            kill(round, SIGCONT);
        usleep(POLL_MS * 1000);
    }
    kill(-round, SIGKILL);
    return status;
}

TEST(fuzz)
{
    time_t end = time(NULL) + environment_number("FUZZ_SECONDS", 2);
    uint64_t first = seed = environment_number("FUZZ_SEED", 1);
    const char *names[] = {"posted",        "executed",          "parked",          "handoffs",
                           "cancelled",     "threads_created",   "sockets_exposed", "ring_sends",
                           "ring_receives", "executed_by_owner", "chains",          "fused",
                           "offers_taken"};
    long before[LENGTH(names)], killed = 0, executed = counter("executed");
    long offers = counter("offers_taken");
    int patience_ms = PATIENCE_MS;

    for (size_t i = 0; i < LENGTH(names); i++)
        before[i] = counter(names[i]);
    totals = (struct totals *)OK(
        mmap(NULL, sizeof(*totals), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0));

    for (; time(NULL) < end || seed < first + MIN_ROUNDS || counter("offers_taken") == offers;
         seed++) {
        int status = supervise(start_child(confined_round), patience_ms);

        /* On a slow host, every round could be killed before it had done anything. */
        if (seed < first + MIN_ROUNDS ? counter("executed") == executed
                                      : counter("offers_taken") == offers)
            patience_ms += 2 * PATIENCE_MS;
        if (status == W_EXITCODE(1, 0))
            FAIL("the round with seed %lu got an answer that the ABI does not allow", seed);
        killed += WIFSIGNALED(status);
    }
    EVENTUALLY(live_syscall_threads() == 0);
    CHECK(!strchr(strchr(read_file("/proc/flexsc/owners"), '\n') + 1, '\n'));

    printf("seeds %lu to %lu, %ld ended by a signal; %ld actions, %ld registrations", first,
           seed - 1, killed, totals->actions, totals->registrations);
    for (size_t i = 0; i < LENGTH(names); i++)
        printf(", %ld %s", counter(names[i]) - before[i], names[i]);
    putchar('\n');
}
