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
    MIN_OFFERS = 20,
    /* If these bring too few offers, the lender does not work. */
    ROUNDS_FOR_OFFERS = 200,
};

struct totals *totals;
static uint64_t seed;

static bool is_on_offers(void)
{
    return seed % 4 == 3;
}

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
    (is_on_offers() ? play_offer_round : seed % 2 ? play_loan_round : play_round)(seed);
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
    long offers = counter("offers_taken"), rounds_with_offers = 0;
    int patience_ms = PATIENCE_MS;

    for (size_t i = 0; i < LENGTH(names); i++)
        before[i] = counter(names[i]);
    totals = (struct totals *)OK(
        mmap(NULL, sizeof(*totals), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0));

    for (; time(NULL) < end || seed < first + MIN_ROUNDS ||
           (totals->offers < MIN_OFFERS && seed < first + ROUNDS_FOR_OFFERS);
         seed++) {
        long taken = totals->offers;
        /* A lender takes a while to start. */
        int status = supervise(start_child(confined_round), (is_on_offers() ? 4 : 1) * patience_ms);

        rounds_with_offers += totals->offers > taken;

        /* On a slow host, every round could be killed before it had done anything. */
        if (seed < first + MIN_ROUNDS ? counter("executed") == executed
                                      : is_on_offers() && totals->offers < MIN_OFFERS)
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
    printf("; %ld rounds served %ld loans of %ld offers\n", rounds_with_offers,
           totals->offered_loans, totals->offers);
    COMPARE(totals->offers, >=, MIN_OFFERS);
    COMPARE(counter("offers_taken"), >, offers);
}
