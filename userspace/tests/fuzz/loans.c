// SPDX-License-Identifier: MIT
/*
 * A round on loans: two borrowers, perhaps with lenders, share sockets, use them at random, and
 * rewrite their memory.
 *
 * Almost anything ends a lender's offers. So in a round on offers the borrowers mostly behave as a
 * server does, and misbehave at the moments when an offer is being made, stands, or has been taken.
 */
#include <linux/filter.h>
#include <linux/flexsc_loans.h>
#include <linux/seccomp.h>
#include <netinet/in.h>
#include <poll.h>
#include <pthread.h>
#include <sched.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>

#include "fuzz.h"

enum {
    NR_FDS = 24,
    MAX_ACTIONS = 800,
    MAX_TURNS = 200,
    LOOKS_FOR_AN_OFFER = 8,
};

static int epoll, listener;
static struct flexsc_notice notice;
static char bytes[FLEXSC_MAX_LOAN];
static bool is_on_offers;
static __thread bool has_lender;

static long ask_through_epoll(int request, int fd, void *data)
{
    return syscall(SYS_epoll_wait, fd, data, request, 0);
}

/* The kernel makes a lender's thread only after several rounds, which few seeds would reach. */
static void rouse_lender(struct flexsc_loans *first)
{
    struct epoll_event event;

    for (int fd = listener + 1; fd <= listener + 4; fd++)
        send(fd, bytes, 1, MSG_DONTWAIT | MSG_NOSIGNAL);
    for (int round = 0; round < 10; round++)
        epoll_wait(epoll, &event, 1, 0);
    sched_yield();
    first->turn = first->turn % FLEXSC_TURN_OFFERED ^ FLEXSC_TURN_HELD;
    sched_yield();
}

static struct flexsc_loans *become_borrower(uint64_t *random)
{
    struct flexsc_params params = {.pages = 1, .flags = FLEXSC_REGISTER_LOANS};
    uint32_t cpu = below(random, sysconf(_SC_NPROCESSORS_ONLN));

    params.nr_cores = has_lender = is_on_offers || below(random, 2);
    params.cores = (uintptr_t)&cpu;
    if (below(random, 2) ? syscall(FLEXSC_NR_REGISTER, &params, sizeof(params))
                         : ask_through_epoll(FLEXSC_EPOLL_REGISTER, epoll, &params))
        return NULL;
    struct flexsc_loans *shared = (void *)(params.map_addr + params.map_size - FLEXSC_LOANS_SIZE);

    shared->max_loans = 1 + below(random, NR_FDS);
    shared->max_bytes = below(random, 2 * FLEXSC_MAX_LOAN);
    totals->registrations++;
    if (has_lender)
        rouse_lender(shared);
    return shared;
}

/* Mostly what the library might do, so that connections live long enough to matter. */
static void use_loan(uint64_t *random, struct flexsc_loans *shared)
{
    struct flexsc_loan *loan = &shared->loans[below(random, 6)];
    uint32_t choice = below(random, 32);

    if (choice < 12) {
        loan->state.taken = below(random, loan->bytes + 1);
    } else if (choice < 27) {
        loan->state.reply_at = below(random, 1024);
        loan->state.reply_bytes = below(random, loan->room + 1);
        shared->reply_end += loan->state.reply_bytes;
        shared->calls++;
    } else if (choice < 31) {
        ((uint16_t *)loan)[below(random, sizeof(*loan) / 2)] = below(random, 1 << 16);
    } else {
        ((uint32_t *)shared)[below(random, 6)] = below(random, 2) * below(random, UINT32_MAX);
    }
}

static struct flexsc_loans *held_bank(struct flexsc_loans *first)
{
    bool is_second = has_lender && (first->turn & FLEXSC_TURN_HELD);

    return (void *)((char *)first - is_second * FLEXSC_LOANS_SIZE);
}

/* In place of a wait: mostly taking an offer, with or without there being one. */
static void take_turn(uint64_t *random, struct flexsc_loans *first)
{
    uint32_t choice = below(random, 16);

    /* The lender may share this core. */
    sched_yield();
    if (choice < 6)
        ask_through_epoll(FLEXSC_EPOLL_HELP, -1, NULL);
    if (choice < 12)
        first->turn = first->turn % FLEXSC_TURN_OFFERED ^ FLEXSC_TURN_HELD;
    else if (choice < 15)
        first->turn = 0;
    else
        first->turn = below(random, UINT32_MAX);
}

static void make_request(uint64_t *random, int fd)
{
    uint32_t choice = below(random, 8);

    if (choice < 2)
        syscall(FLEXSC_NR_WAIT, (long)FLEXSC_WAIT_SEND, 0L, NULL);
    else if (choice < 4)
        syscall(FLEXSC_NR_WAIT, (long)FLEXSC_WAIT_BORROW, (long)fd, NULL);
    else if (choice < 7)
        ask_through_epoll(choice == 4 ? FLEXSC_EPOLL_SEND : FLEXSC_EPOLL_BORROW, fd, NULL);
    else
        ask_through_epoll(below(random, 2) ? FLEXSC_EPOLL_REGISTER : FLEXSC_EPOLL_WIPE, fd, bytes);
}

static void use_socket(uint64_t *random, int fd)
{
    int flags = MSG_DONTWAIT | MSG_NOSIGNAL | (below(random, 32) ? 0 : MSG_OOB), value = 1;
    uint32_t choice = below(random, 32);

    if (choice < 12)
        send(fd, bytes, below(random, below(random, 8) ? 200 : sizeof(bytes)), flags);
    else if (choice < 20)
        recv(fd, bytes, below(random, sizeof(bytes)), flags);
    else if (choice < 22)
        poll(&(struct pollfd){fd, POLLIN, 0}, 1, 0);
    else if (choice < 24)
        ioctl(fd, choice % 2 ? FIONREAD : FIONBIO, &value);
    else if (choice < 26)
        setsockopt(fd, SOL_SOCKET, (int[]){SO_SNDBUF, SO_PEEK_OFF, SO_RCVBUF}[below(random, 3)],
                   &value, sizeof(value));
    else if (choice < 28)
        make_request(random, fd);
    else if (choice < 29)
        shutdown(fd, (int)below(random, 3));
    else if (choice < 30)
        (void)connect(fd, &(struct sockaddr){.sa_family = AF_UNSPEC}, sizeof(struct sockaddr));
    else if (fd > listener)
        choice % 2 ? close(fd) : dup2((int)below(random, NR_FDS), fd);
}

static void watch(int operation, int fd, uint32_t events)
{
    epoll_ctl(epoll, operation, fd, &(struct epoll_event){events, {.fd = fd}});
}

static void add_connection(void)
{
    struct sockaddr_storage address;
    socklen_t length = sizeof(address);
    int client = socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK, 0);

    if (!getsockname(listener, (struct sockaddr *)&address, &length))
        (void)connect(client, (struct sockaddr *)&address, length);
    watch(EPOLL_CTL_ADD, client, EPOLLIN);
    watch(EPOLL_CTL_ADD, accept4(listener, NULL, NULL, SOCK_NONBLOCK),
          EPOLLIN | (client % 4 ? 0 : EPOLLOUT));
}

/* A listing settles every loan, whichever thread holds it. */
static void list_sockets(void)
{
    int list = open("/proc/net/tcp", O_RDONLY);

    (void)!read(list, bytes, 256);
    close(list);
}

static void change_the_process(uint64_t *random, struct flexsc_loans **shared)
{
    unsigned verdict = below(random, 2) ? SECCOMP_RET_ALLOW : SECCOMP_RET_LOG;
    struct sock_filter code[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_readv, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, verdict),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    uint32_t choice = below(random, 64);

    if (choice < 4 && fork() == 0)
        _exit(0);
    if (choice == 4 && !prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0))
        syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, below(random, 2) * SECCOMP_FILTER_FLAG_TSYNC,
                &(struct sock_fprog){LENGTH(code), code});
    if (choice == 5)
        close_range(NR_FDS / 2, NR_FDS, CLOSE_RANGE_UNSHARE);
    if (choice == 6 && !syscall(FLEXSC_NR_REGISTER, NULL, 0L))
        *shared = become_borrower(random);
    if (choice == 7 && !ask_through_epoll(FLEXSC_EPOLL_UNREGISTER, -1, NULL))
        *shared = become_borrower(random);
    if (choice > 7 && choice < 12)
        list_sockets();
    if (choice == 12)
        dup2(epoll, dup(epoll));
    if (choice == 13)
        epoll_ctl(epoll, EPOLL_CTL_DEL, (int)below(random, NR_FDS), NULL);
    if (choice > 56)
        usleep(below(random, 10000));
}

static void change_the_epoll(uint64_t *random)
{
    static const uint32_t extras[] = {0, 0, EPOLLOUT, EPOLLET, EPOLLONESHOT, EPOLLRDHUP};
    int fd = (int)below(random, NR_FDS), other;
    uint32_t choice = below(random, 16);

    if (choice < 12) {
        watch((int[]){EPOLL_CTL_ADD, EPOLL_CTL_MOD, EPOLL_CTL_DEL}[choice % 3], fd,
              EPOLLIN | extras[below(random, LENGTH(extras))]);
        return;
    }
    if (choice == 12) {
        other = eventfd(1, 0);
        watch(EPOLL_CTL_ADD, other, EPOLLIN);
    } else if (choice == 13) {
        /* The entry outlives its descriptor. */
        other = dup(fd);
        watch(EPOLL_CTL_ADD, other, EPOLLIN);
    } else if (choice == 14) {
        other = epoll_create1(0);
        epoll_ctl(other, EPOLL_CTL_ADD, epoll, &(struct epoll_event){.events = EPOLLIN});
        epoll_wait(other, &(struct epoll_event){0}, 1, 0);
    } else {
        /* The lender may be looking at the old one, and be left with the last reference to it. */
        other = epoll_create1(0);
        dup2(other, epoll);
        for (fd = listener + 1; fd < NR_FDS; fd++)
            watch(EPOLL_CTL_ADD, fd, EPOLLIN);
    }
    close(other);
}

static void take_action(uint64_t *random, struct flexsc_loans **shared)
{
    struct epoll_event events[NR_FDS];
    uint32_t choice = below(random, 33);

    totals->actions++;
    if (choice < 11)
        use_loan(random, held_bank(*shared));
    else if (choice < 23)
        use_socket(random, (int)below(random, NR_FDS));
    else if (choice < 27 && has_lender)
        take_turn(random, *shared);
    else if (choice < 30)
        epoll_wait(epoll, events, 1 + (int)below(random, NR_FDS), 0);
    else if (choice < 31)
        add_connection();
    else if (choice < 32)
        change_the_process(random, shared);
    else
        change_the_epoll(random);
}

static void *act(void *seed)
{
    uint64_t random = (uintptr_t)seed;
    struct flexsc_loans *shared = become_borrower(&random);

    for (uint32_t left = below(&random, MAX_ACTIONS); shared && left; left--)
        take_action(&random, &shared);
    return NULL;
}

/* Either bank may be hit, so also the one that the lender is filling or settling. */
static void scribble(uint64_t *random, struct flexsc_loans *first)
{
    struct flexsc_loans *bank = (void *)((char *)first - below(random, 2) * FLEXSC_LOANS_SIZE);
    uint32_t *loans = (uint32_t *)bank->loans, *header = (uint32_t *)bank;
    uint32_t value = below(random, below(random, 2) ? UINT32_MAX : NR_FDS);

    if (below(random, 2))
        loans[below(random, 4 * sizeof(*bank->loans) / sizeof(*loans))] = value;
    else if (below(random, 2))
        header[below(random, offsetof(struct flexsc_loans, index) / sizeof(*header))] = value;
    else
        use_loan(random, bank);
}

/* Returns false if the thread is no longer a borrower. */
static bool perhaps_misbehave(uint64_t *random, struct flexsc_loans **shared)
{
    uint32_t choice = below(random, 32);
    int fd = listener + 1 + (int)below(random, NR_FDS - listener - 1);

    totals->actions++;
    if (choice < 4)
        scribble(random, *shared);
    else if (choice < 7)
        take_action(random, shared);
    else if (choice < 8)
        change_the_epoll(random);
    else if (choice < 9)
        change_the_process(random, shared);
    else if (choice < 10)
        below(random, 2) ? close(fd) : dup2(fd + 1, fd);
    return *shared;
}

static void send_requests(uint64_t *random)
{
    for (uint32_t left = 1 + below(random, 3); left; left--)
        send((int)below(random, NR_FDS), bytes, 1 + below(random, 200),
             MSG_DONTWAIT | MSG_NOSIGNAL);
}

static bool is_at_its_end(const struct flexsc_loans *bank, int fd)
{
    const struct flexsc_loan *loan = &bank->loans[bank->index[fd] % FLEXSC_NR_LOANS];

    /* A call would end the loan, so it asks only about a socket that has none. */
    return (loan->fd != fd || !(loan->state.flags & FLEXSC_LOAN_OPEN) || !loan->bytes) &&
           recv(fd, bytes, sizeof(bytes), MSG_DONTWAIT) == 0;
}

/* Undoes whatever would keep the lender from offering for the rest of the round. */
static void wait_as_a_server(struct flexsc_loans *first)
{
    struct epoll_event events[NR_FDS];
    int lowest_free = dup(epoll);

    close(lowest_free);
    if (lowest_free < NR_FDS - 1)
        add_connection();
    first->turn = first->busy = first->min_batch = 0;
    first->max_loans = NR_FDS;
    first->max_bytes = FLEXSC_MAX_LOAN / 8;
    for (int i = 0, count = epoll_wait(epoll, events, NR_FDS, 0); i < count; i++) {
        int fd = events[i].data.fd;

        if (events[i].events & EPOLLOUT)
            watch(EPOLL_CTL_MOD, fd, EPOLLIN);
        else if (fd > listener && (events[i].events != EPOLLIN || is_at_its_end(first, fd)))
            close(fd);
    }
}

/* Returns the number of loans in the offer that it has taken, as the library would take it. */
static uint32_t take_offer(struct flexsc_loans *first)
{
    uint32_t turn = __atomic_load_n(&first->turn, __ATOMIC_ACQUIRE);

    while (turn >= FLEXSC_TURN_OFFERED) {
        uint32_t taken = turn % FLEXSC_TURN_OFFERED ^ FLEXSC_TURN_HELD;

        if (__atomic_compare_exchange_n(&first->turn, &turn, taken, false, __ATOMIC_ACQ_REL,
                                        __ATOMIC_ACQUIRE))
            return turn / FLEXSC_TURN_OFFERED;
    }
    return 0;
}

static void await_offer(uint64_t *random, struct flexsc_loans *first)
{
    for (int looks = 0; looks < LOOKS_FOR_AN_OFFER; looks++) {
        uint32_t turn = __atomic_load_n(&first->turn, __ATOMIC_ACQUIRE);

        if ((turn & ~FLEXSC_TURN_HELD) != FLEXSC_TURN_MORE)
            return;
        if (below(random, 4) || ask_through_epoll(FLEXSC_EPOLL_HELP, -1, NULL))
            usleep(100);
    }
}

/* Reads and answers the first `count` loans of the bank. Returns how many were open. */
static long serve_loans(uint64_t *random, struct flexsc_loans *bank, uint32_t count)
{
    long served = 0;

    for (struct flexsc_loan *loan = bank->loans; loan < bank->loans + count; loan++) {
        union flexsc_loan_state old = {.word = loan->state.word}, new = old;

        new.taken = loan->bytes;
        new.reply_at = below(random, 1024);
        new.reply_bytes = below(random, 2) * below(random, loan->room % 200 + 1);
        bank->reply_end += new.reply_bytes;
        served += (old.flags & FLEXSC_LOAN_OPEN) &&
                  __atomic_compare_exchange_n(&loan->state.word, &old.word, new.word, false,
                                              __ATOMIC_ACQ_REL, __ATOMIC_RELAXED);
    }
    return served;
}

static void *serve(void *seed)
{
    uint64_t random = (uintptr_t)seed;
    struct flexsc_loans *shared = become_borrower(&random);

    for (uint32_t left = below(&random, MAX_TURNS); shared && left; left--) {
        send_requests(&random);
        if (!perhaps_misbehave(&random, &shared))
            break;
        await_offer(&random, shared);
        if (!perhaps_misbehave(&random, &shared))
            break;
        uint32_t count = take_offer(shared);

        if (!count)
            wait_as_a_server(shared);
        if (!perhaps_misbehave(&random, &shared))
            break;
        long served = serve_loans(&random, held_bank(shared), count % NR_FDS ?: NR_FDS);

        /* A larger count was scribbled there. */
        if (count && count < NR_FDS && served) {
            totals->offers++;
            totals->offered_loans += served;
        }
    }
    return NULL;
}

static void *stay_idle(void *unused)
{
    return unused;
}

static void play(uint64_t seed, void *(*first)(void *), void *(*second)(void *))
{
    uint64_t random = seed * 0x9E3779B97F4A7C15U;
    pthread_t thread;

    signal(SIGUSR1, SIG_IGN);
    /* Filters are announced to a place that may or may not be writable. */
    syscall(FLEXSC_NR_WAIT, (long)FLEXSC_WAIT_NOTICE, 0L, below(&random, 2) ? (void *)&notice : "");
    signal(SIGCHLD, SIG_IGN);
    epoll = (int)OK(epoll_create1(0));
    listener = tcp_listener();
    OK(fcntl(listener, F_SETFL, O_NONBLOCK));
    for (int i = 0; i < 4; i++)
        add_connection();

    pthread_create(&thread, NULL, second, (void *)(uintptr_t)~random);
    first((void *)(uintptr_t)random);
    if (below(&random, 2))
        execl("/usr/bin/true", "true", NULL);
}

void play_loan_round(uint64_t seed)
{
    play(seed, act, act);
}

/* The second thread is a rival for the same sockets, a nuisance, or absent. */
void play_offer_round(uint64_t seed)
{
    void *(*const seconds[])(void *) = {serve, act, stay_idle};

    is_on_offers = true;
    play(seed, serve, seconds[seed / 4 % LENGTH(seconds)]);
}
