// SPDX-License-Identifier: MIT
/*
 * Plays the same random steps on twins. The trapping twin goes first, on a thread of its own. If
 * its call blocks, the posted one has to block too, and both are then fed or interrupted.
 */
#include <pthread.h>
#include <semaphore.h>
#include <stdatomic.h>
#include <sys/mman.h>

#include "twins.h"

enum {
    STEPS = 48,
    /* Little can happen to a stream after a shutdown, so only this many steps may link one. */
    LATE_STEPS = 8,
    STORY_BYTES = 8192,
    /* The peer reads once this much was sent, so that the count of a send never depends on timing.
     */
    MAX_UNREAD = 24000,
    SECONDS_FOR_A_SEED = 50,
};

static struct twin twins[2];
static const struct kind *kind;
static long sent_to_peer, calls_blocked;
/* The steps of the current seed, for the parent to print if the player fails or hangs. */
static char *story;

static struct {
    pthread_t thread;
    pid_t id;
    sem_t go, done;
    atomic_bool calling;
} trapper;

#define TELL(...) snprintf(strchr(story, 0), STORY_BYTES - strlen(story), __VA_ARGS__)

static sigset_t only_sigpipe(void)
{
    sigset_t set;

    sigemptyset(&set);
    sigaddset(&set, SIGPIPE);
    return set;
}

static bool take_sigpipe(void)
{
    sigset_t set = only_sigpipe();

    return sigtimedwait(&set, NULL, &(struct timespec){0}) == SIGPIPE;
}

static void *trap_when_asked(void *unused)
{
    struct twin *twin = &twins[TRAPPED];

    trapper.id = gettid();
    while (TEMP_FAILURE_RETRY(sem_wait(&trapper.go)) == 0) {
        bool has_ended = false;

        trapper.calling = true;
        for (size_t i = 0; i < twin->nr_calls; i++) {
            const uint64_t *args = twin->calls[i].args;
            long *result = &twin->outcome.results[i];

            if (has_ended) {
                *result = -ECANCELED;
                continue;
            }
            *result =
                syscall(twin->calls[i].nr, args[0], args[1], args[2], args[3], args[4], args[5]);
            if (*result == -1)
                *result = -errno;
            has_ended = *result < twin->lengths[i];
        }
        trapper.calling = false;
        twin->outcome.signals = take_sigpipe();
        sem_post(&trapper.done);
    }
    return unused;
}

/* A wait for the disk or for a lock shows as D, so S means that it waits for another call. */
static bool trapper_is_blocked(void)
{
    char path[64];

    snprintf(path, sizeof(path), "/proc/self/task/%d/stat", trapper.id);
    return trapper.calling && strstr(read_file(path), ") S ") && trapper.calling;
}

/* Returns false if the call is blocked. */
static bool await_trapper(void)
{
    for (struct timespec deadline; !trapper_is_blocked();) {
        clock_gettime(CLOCK_REALTIME, &deadline);
        deadline.tv_nsec += 2000000;
        if (sem_timedwait(&trapper.done, &deadline) == 0)
            return true;
    }
    return false;
}

static bool ends_when_fed(const struct flexsc__call *call)
{
    /* A file never becomes readable to an epoll, which cannot watch it. */
    return !kind->path && call->nr != SYS_write && call->nr != SYS_writev &&
           call->nr != SYS_sendfile;
}

static void post_the_same(bool blocks, bool fed)
{
    struct twin *twin = &twins[POSTED];
    struct link links[MAX_CALLS];
    long waiting = blocks ? calls_put_to_wait() : 0;
    struct call first;

    for (size_t i = 0; i < twin->nr_calls; i++)
        links[i] = (struct link){.call = &twin->calls[i]};
    post_chain(&first, links, twin->nr_calls);
    if (blocks)
        await_blocking(&first, waiting);
    if (fed)
        CHECK(feed(kind, twin, MAX_LENGTH));
    else if (blocks)
        flexsc__cancel(&core, first.index);
    await_chain(&first, links, twin->nr_calls);

    for (size_t i = 0; i < twin->nr_calls; i++)
        twin->outcome.results[i] = links[i].result;
    twin->outcome.signals = take_sigpipe();
}

static void note_effects(struct twin *twin)
{
    struct outcome *outcome = &twin->outcome;
    int accepted = twin->calls->nr == SYS_accept4 ? (int)outcome->results[0] : -1;

    if (accepted >= 0) {
        outcome->results[0] = fcntl(accepted, F_GETFL);
        OK(close(accepted));
    }
    if (twin->calls->nr == SYS_recvmsg) {
        outcome->address_length = twin->message.msg_namelen;
        outcome->message_flags = twin->message.msg_flags;
    }
    outcome->events = twin->calls->nr == SYS_poll ? twin->polled.revents : 0;
    outcome->position = lseek(twin->fd, 0, SEEK_CUR);
    outcome->source_position = lseek(twin->source, 0, SEEK_CUR);
}

static void call_on_both(uint64_t random, bool is_late)
{
    bool feeds = below(&random, 4), fed = false;

    /* Each twin draws just before its call, because a draw may empty the page cache. */
    TELL("%s", draw_calls(kind, &twins[TRAPPED], random, is_late));
    if (twins->nr_calls > 1)
        TELL(", in a chain of %zu", twins->nr_calls);
    sem_post(&trapper.go);
    bool blocks = !await_trapper();

    if (blocks) {
        fed = feeds && ends_when_fed(twins->calls) && feed(kind, &twins[TRAPPED], MAX_LENGTH);
        TELL(", which blocks and is %s", fed ? "fed" : "interrupted");
        if (!fed)
            pthread_kill(trapper.thread, SIGUSR1);
        OK(sem_wait(&trapper.done));
        calls_blocked++;
        /* The feeding peer may have got a SIGPIPE of its own. */
        take_sigpipe();
    }
    draw_calls(kind, &twins[POSTED], random, is_late);
    post_the_same(blocks, fed);
    for (struct twin *twin = twins; twin < twins + 2; twin++)
        note_effects(twin);
    for (int i = 0; i < MAX_CALLS; i++)
        sent_to_peer += twins->outcome.results[i] > 0 ? twins->outcome.results[i] : 0;
}

/* Reads all that there is, and leaves a hash of it and the reason why there is no more. */
static void drain_peer(struct twin *twin)
{
    static char data[1 << 16];
    uint64_t hash = 0;
    long got = 1;

    if (kind->path)
        lseek(twin->peer, 0, SEEK_SET);
    for (int reads = 0; reads < 200 && events_of(twin->peer) & (POLLIN | POLLERR); reads++) {
        got = kind->family ? recv(twin->peer, data, sizeof(data), MSG_DONTWAIT)
                           : read(twin->peer, data, sizeof(data));
        for (long i = 0; i < got; i++)
            hash = hash * 31 + data[i];
        if (kind->family && kind->type != SOCK_STREAM)
            hash = hash * 31 + got;
        if (got < 0 || (!got && kind->type != SOCK_DGRAM))
            break;
    }
    twin->outcome.results[0] = (long)hash;
    twin->outcome.results[1] = got < 0 ? -errno : got > 0;
}

/* What happens around the twin, by ordinary calls on both sides. */
static const char *change_surroundings(struct twin *twin, uint64_t random)
{
    uint32_t choice = below(&random, 100);
    long *result = twin->outcome.results;

    if (sent_to_peer > MAX_UNREAD || choice < 25) {
        drain_peer(twin);
        return "the peer reads";
    }
    if (choice < 55) {
        *result = unread_bytes(twin->fd) < MAX_UNREAD && feed(kind, twin, draw_length(&random));
        return "the peer writes";
    }
    if (choice < 88) {
        *result = set_random_option(twin->fd, &random);
        evict(twin->fd);
        return "an option is set, or the cache is emptied";
    }
    if (choice < 91) {
        *result = kind->type == SOCK_STREAM ? send(twin->peer, "ab!", 3, MSG_OOB) : 0;
        return "the peer sends urgent data";
    }
    if (choice < 95 && kind->type == SOCK_STREAM && kind->family != AF_UNIX && twin->peer >= 0) {
        /* Without this option, the next acknowledgement would clear the error. */
        ask_for_icmp_errors(twin->fd);
        report_unreachable(twin->peer);
        return "an ICMP error comes";
    }
    if (choice < 97) {
        *result = shutdown(twin->peer, SHUT_WR);
        return "the peer shuts down";
    }
    setsockopt(twin->peer, SOL_SOCKET, SO_LINGER, &(struct linger){choice % 2, 0},
               sizeof(struct linger));
    close(twin->peer);
    twin->peer = -1;
    return "the peer closes";
}

static const char *results_of(const struct outcome *outcome)
{
    static char text[100];
    const long *results = outcome->results;

    snprintf(text, sizeof(text), "%ld %ld %ld %ld", results[0], results[1], results[2], results[3]);
    return text;
}

static void play_step(uint64_t random, int steps_left)
{
    const struct outcome *trapped = &twins[TRAPPED].outcome, *posted = &twins[POSTED].outcome;

    for (struct twin *twin = twins; twin < twins + 2; twin++) {
        memset(&twin->outcome, 0, sizeof(twin->outcome));
        memset(twin->lengths, 0, sizeof(twin->lengths));
        twin->nr_calls = 0;
    }
    if (!steps_left)
        sent_to_peer = MAX_UNREAD + 1;
    if (sent_to_peer <= MAX_UNREAD && below(&random, 3)) {
        call_on_both(random, steps_left <= LATE_STEPS);
    } else {
        change_surroundings(&twins[TRAPPED], random);
        TELL("%s", change_surroundings(&twins[POSTED], random));
        sent_to_peer = sent_to_peer > MAX_UNREAD ? 0 : sent_to_peer;
        take_sigpipe();
    }
    TELL(": %s\n", results_of(trapped));
    /* The padding was zeroed above. */
    if (memcmp((const char *)trapped, (const char *)posted, sizeof(*trapped)) != 0)
        FAIL("the posted twin differs, with %s", results_of(posted));

    for (struct twin *twin = twins; twin < twins + 2; twin++) {
        push(twin->peer);
        push(twin->fd);
    }
    EVENTUALLY(look_alike(twins[TRAPPED].fd, twins[POSTED].fd) &&
               look_alike(twins[TRAPPED].peer, twins[POSTED].peer));
}

static void play_seed(long seed)
{
    uint64_t random = seed, choices = split(&random);

    alarm(SECONDS_FOR_A_SEED);
    open_twin(&twins[TRAPPED], choices);
    kind = open_twin(&twins[POSTED], choices);
    snprintf(story, STORY_BYTES, "SEED=%ld, on %s:\n", seed, kind->name);
    sent_to_peer = 0;
    for (int step = 1; step <= STEPS; step++)
        play_step(split(&random), STEPS - step);
    close_twin(&twins[TRAPPED]);
    close_twin(&twins[POSTED]);
}

static void do_nothing(int number)
{
    (void)number;
}

static void play_seeds(void)
{
    long first = environment_number("SEED", 1), count = environment_number("SEEDS", 40);
    long by_owner = counter("executed_by_owner"), parked = counter("parked");
    sigset_t sigpipe = only_sigpipe();

    OK(sigaction(SIGUSR1, &(struct sigaction){.sa_handler = do_nothing}, NULL));
    OK(sigprocmask(SIG_BLOCK, &sigpipe, NULL));
    OK(sem_init(&trapper.go, 0, 0));
    OK(sem_init(&trapper.done, 0, 0));
    EQUAL(pthread_create(&trapper.thread, NULL, trap_when_asked, NULL), 0);
    make_samples();
    start();
    for (long seed = first; seed < first + count; seed++)
        play_seed(seed);

    by_owner = counter("executed_by_owner") - by_owner;
    parked = counter("parked") - parked;
    printf("%ld calls blocked, %ld parked, and the owner ran %ld\n", calls_blocked, parked,
           by_owner);
    COMPARE(calls_blocked, >=, count / 4);
    COMPARE(parked, >=, parking_is_on() ? count / 8 : 0);
}

TEST(random_calls_on_any_kind_of_file_are_the_same_as_trapping)
{
    story = (char *)OK(
        mmap(NULL, STORY_BYTES, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0));
    int status = reap_child(start_child(play_seeds));

    if (status)
        FAIL("%s after these steps. %s", WIFSIGNALED(status) ? "it hung or died" : "it failed",
             story);
}
