// SPDX-License-Identifier: MIT
/* Runs the rows both ways, and holds the policy table to them. */
#include <linux/futex.h>
#include <netinet/tcp.h>
#include <pthread.h>
#include <sys/ioctl.h>
#include <sys/mman.h>

#include "calls.h"

enum {
    TRANSCRIPT_SIZE = 1 << 16,
    BAD_FD = 999,
    BAD_POINTER = 8,
    NR_CALLS = 1024,
};

/* From the linker. */
extern char __executable_start[], _end[], __start_in_out[], __stop_in_out[]; // NOLINT

unsigned char out[1024];

static const struct row *const tables[] = {file_rows, socket_rows, system_rows};
static const struct row *row;
static char *transcripts[2];
static bool posting;

static const bool allowed[NR_CALLS] = {
#define ALLOW(name, ...) [SYS_##name] = true,
#define ALLOW_UNLESS ALLOW
#define REFUSE(...)
#include "flexsc/calls.def"
};

static void describe_output(FILE *to, const void *data, size_t size)
{
    for (size_t i = 0; i < size; i += sizeof(uint64_t)) {
        uint64_t word = 0, untouched;

        memcpy(&word, (const char *)data + i, size - i < sizeof(word) ? size - i : sizeof(word));
        memset(&untouched, UNTOUCHED, sizeof(untouched));
        if (word != untouched)
            fprintf(to, " %zu:%lx", i, row->flags & VARIES ? 0 : word);
    }
}

static long make_call(FILE *to, const long *args)
{
    static char pristine[2048], after[sizeof(pristine)];
    size_t in_out_size = (uintptr_t)__stop_in_out - (uintptr_t)__start_in_out;
    struct flexsc__call call = {.nr = row->nr};
    long result;

    CHECK(in_out_size <= sizeof(pristine));
    memcpy(call.args, args, sizeof(call.args));
    memcpy(pristine, __start_in_out, in_out_size);
    memset(out, UNTOUCHED, sizeof(out));

    if (posting) {
        result = run(&call);
    } else {
        result = syscall(row->nr, args[0], args[1], args[2], args[3], args[4], args[5]);
        result = result == -1 ? -errno : result;
    }

    bool hidden = result > 0 && ((row->flags & VARIES) || result == world_child);

    fprintf(to, "= %ld, out", hidden ? 1 : result);
    describe_output(to, out, sizeof(out));
    memset(after, UNTOUCHED, in_out_size);
    for (size_t i = 0; i < in_out_size; i++)
        if (__start_in_out[i] != pristine[i])
            after[i] = __start_in_out[i];
    fprintf(to, ", changed");
    describe_output(to, after, in_out_size);
    fputc('\n', to);
    memcpy(__start_in_out, pristine, in_out_size);
    return result;
}

/*
 * Makes the row's call, with argument `spoilt` replaced if it is not -1, and writes down what came
 * of it.
 */
static void play(FILE *to, int spoilt, long value)
{
    long args[FLEXSC_MAX_ARGS];

    memcpy(args, row->args, sizeof(args));
    if (row->flags & OWN_PID)
        args[0] = getpid();
    if (spoilt >= 0)
        args[spoilt] = value;

    fprintf(to, "with argument %d spoilt ", spoilt);
    long result = make_call(to, args);

    if (spoilt < 0 && (row->error ? result != -row->error : result < 0))
        FAIL("%s gave %ld", row->text, result);
}

/* A spoilt call may consume what a later one needs, which must then fail and not wait. */
static void stop_blocking(void)
{
    for (int fd = FIRST_FD; fd <= LAST_FD; fd++)
        fcntl(fd, F_SETFL, fcntl(fd, F_GETFL) | O_NONBLOCK);
}

static void play_row(void)
{
    FILE *to = fmemopen(transcripts[posting], TRANSCRIPT_SIZE, "w");

    CHECK(to);
    play(to, -1, 0);
    if (!(row->flags & QUERY)) {
        describe_world(to, row->flags);
        stop_blocking();
    }
    for (int i = 0; i < FLEXSC_MAX_ARGS; i++) {
        long arg = row->args[i];

        if (arg >= FIRST_FD && arg <= LAST_FD)
            play(to, i, BAD_FD);
        if (arg >= (long)__executable_start && arg < (long)_end)
            play(to, i, BAD_POINTER);
    }
    CHECK(!ferror(to) && fclose(to) == 0);
}

static void play_in_a_new_world(void)
{
    make_world(row->flags);
    if (posting || (row->flags & QUERY))
        start_with(&(struct flexsc_config){.pages = 1});
    play_row();
    if (row->flags & QUERY) {
        posting = true;
        play_row();
    }
}

static bool transcripts_match(void)
{
    const char *trapped = transcripts[0], *posted = transcripts[1];
    size_t same = 0;

    CHECK(*trapped && *posted);
    if (strcmp(trapped, posted) == 0)
        return true;
    for (size_t i = 0; trapped[i] == posted[i]; i++)
        if (trapped[i] == '\n')
            same = i + 1;
    fprintf(stderr, "%s differs\n  trapped: %.*s\n  posted:  %.*s\n", row->text,
            (int)strcspn(trapped + same, "\n"), trapped + same, (int)strcspn(posted + same, "\n"),
            posted + same);
    return false;
}

static void compare(const struct row *table)
{
    int differing = 0;

    for (int i = 0; i < 2; i++)
        transcripts[i] = (char *)OK(
            mmap(NULL, TRANSCRIPT_SIZE, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0));
    for (row = table; row->text; row++) {
        *transcripts[0] = *transcripts[1] = '\0';
        posting = false;
        in_child(play_in_a_new_world);
        posting = true;
        if (!(row->flags & QUERY))
            in_child(play_in_a_new_world);
        differing += !transcripts_match();
    }
    EQUAL(differing, 0);
}

TEST(file_calls_are_the_same_as_trapping)
{
    compare(file_rows);
}

TEST(socket_calls_are_the_same_as_trapping)
{
    compare(socket_rows);
}

TEST(system_calls_are_the_same_as_trapping)
{
    compare(system_rows);
}

TEST_ONCE(the_kernel_allows_exactly_the_calls_that_have_rows)
{
    bool works[NR_CALLS] = {0};
    int calls = 0, rows = 0;

    for (size_t i = 0; i < LENGTH(tables); i++)
        for (row = tables[i]; row->text; row++, rows++)
            works[row->nr] |= !row->error;

    start();
    for (uint32_t nr = 0; nr < NR_CALLS; nr++) {
        if (allowed[nr] != works[nr])
            FAIL("call %u is %s", nr, works[nr] ? "not allowed" : "allowed, but has no good row");
        if (!allowed[nr] && !refused(&(struct flexsc__call){.nr = nr}))
            FAIL("call %u was executed", nr);
        calls += allowed[nr];
    }
    printf("%d calls in %d rows\n", calls, rows);
    COMPARE(calls, >=, 180);
    EQUAL(run(CALL(getpid)), getpid());
}

TEST_ONCE(arguments_that_involve_the_thread_are_refused)
{
    clockid_t own_clock;
    sigset_t mask;

    start();
    EQUAL(pthread_getcpuclockid(pthread_self(), &own_clock), 0);
    CHECK(refused(CALL(close_range, 900, 901, CLOSE_RANGE_UNSHARE)));
    CHECK(refused(CALL(fcntl, 0, F_SETLEASE, F_RDLCK)));
    CHECK(refused(CALL(ioctl, 0, TIOCSCTTY)));
    CHECK(refused(CALL(ioctl, 0, TIOCSCTTY | 1L << 32)));
    CHECK(refused(CALL(setsockopt, 0, SOL_SOCKET, SO_ATTACH_FILTER)));
    CHECK(refused(CALL(getsockopt, 0, SOL_TCP, TCP_ZEROCOPY_RECEIVE)));
    CHECK(refused(CALL(ppoll, 0, 0, 0, &mask)));
    CHECK(refused(CALL(pselect6, 0, 0, 0, 0, 0, &mask)));
    CHECK(refused(CALL(epoll_pwait, 0, 0, 0, 0, &mask)));
    CHECK(refused(CALL(epoll_pwait2, 0, 0, 0, 0, &mask)));
    CHECK(refused(CALL(futex, out, FUTEX_LOCK_PI_PRIVATE)));
    CHECK(refused(CALL(futex, out, FUTEX_UNLOCK_PI | 1L << 32)));
    CHECK(refused(CALL(wait4, -1, 0, __WNOTHREAD)));
    CHECK(refused(CALL(waitid, P_ALL, 0, 0, WEXITED | __WNOTHREAD)));
    CHECK(refused(CALL(clock_gettime, CLOCK_THREAD_CPUTIME_ID, out)));
    CHECK(refused(CALL(clock_getres, own_clock, out)));
    CHECK(refused(CALL(clock_nanosleep, own_clock, 0, out)));
    EQUAL(run(CALL(clock_gettime, CLOCK_PROCESS_CPUTIME_ID, out)), 0);
}
