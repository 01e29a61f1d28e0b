// SPDX-License-Identifier: MIT
/*
 * Calls that wait in epoll. A descriptor stays there, edge-triggered, from one call to the next.
 *
 * To park a receive takes four traps: it is tried, and then the socket's flags, its timeout and its
 * place in epoll are checked. A socket that has passed those checks several times is "trusted". If
 * it has also been drained, its next receive is "presumed" to wait, and parks without any trap.
 * Such a receive has simply not begun. If no event comes soon, a periodic "audit" begins it, so a
 * wrong presumption costs time and changes no result.
 */
#include <fcntl.h>
#include <netinet/in.h>

#include "engine.h"

enum {
    FIRST_WATCHES = 1024,
    TRUSTED = 4,
    MAX_UNCLAIMED = 8,
    /* A presumed call is audited after one or two of these. */
    AUDIT_NS = 10 * NS_PER_MS,
    /* For how many receives presuming stops after a wrong one. More are likely to follow. */
    SHORTEST_DISTRUST = 64 << 10,
    LONGEST_DISTRUST = 64 << 20,
    ENDINGS = EPOLLRDHUP | EPOLLHUP | EPOLLERR,
};

void flexsc__free_watches(struct flexsc__user *user)
{
    if (user->watches)
        RAW(SYS_munmap, user->watches, user->nr_watches * sizeof(struct watch));
}

/* Grows the table of watches to cover `fd`. That is open, so its number is within reason. */
static bool have_watch(struct flexsc__user *user, int fd)
{
    size_t count = user->nr_watches ?: FIRST_WATCHES;

    if ((uint32_t)fd < user->nr_watches)
        return true;
    while (count <= (size_t)fd)
        count *= 2;
    struct watch *watches = flexsc__allocate(count * sizeof(*watches));

    if (!watches)
        return false;
    for (uint32_t i = 0; i < user->nr_watches; i++)
        watches[i] = user->watches[i];
    flexsc__free_watches(user);
    user->watches = watches;
    user->nr_watches = count;
    return true;
}

/* `lacks_nowait` is kept, since the number's next file is likely to be on the same file system. */
static void forget_file(struct watch *watch)
{
    watch->interest = watch->streak = watch->unclaimed = 0;
    watch->is_regular = false;
    watch->is_signalled = watch->is_drained = watch->is_no_socket = watch->is_nonblocking = false;
    watch->is_unread = false;
}

/* An attempt must not move the table, so flexsc__grow_watches() makes room for `fd` later. */
struct watch *flexsc__renew_watch(struct flexsc__user *user, int fd)
{
    struct watch *watch = watch_of(user, fd);

    if (fd > user->highest_fd)
        user->highest_fd = fd;
    forget_file(watch);
    return watch;
}

void flexsc__grow_watches(struct flexsc__user *user)
{
    have_watch(user, user->highest_fd);
}

bool flexsc__is_trusted(const struct watch *watch)
{
    return watch->streak >= TRUSTED;
}

bool flexsc__may_presume(struct flexsc__user *user, const struct watch *watch)
{
    if (!watch->is_drained || !flexsc__is_trusted(watch) || user->is_watched)
        return false;
    return !user->distrust || !--user->distrust;
}

static struct job **line_of(const struct flexsc__user *user, const struct job *job)
{
    struct watch *watch = &user->watches[job->fd];

    return job->takes ? &watch->takers : &watch->others;
}

void flexsc__unpark(struct flexsc__user *user, struct job *job)
{
    leave(line_of(user, job), job, IN_LINE);
    if (job->audit)
        leave(&user->presumed[job->audit - 1], job, IN_AUDIT);
    job->audit = 0;
    user->nr_parked--;
}

static void wake(struct flexsc__user *user, struct job *job, unsigned events)
{
    flexsc__unpark(user, job);
    job->woken_by = events;
    flexsc__queue(user, job);
}

/* An event wakes only one of the jobs that consume data, and each that finishes wakes the next. */
void flexsc__wake_next(struct flexsc__user *user, struct job *job)
{
    struct job *next = job->takes ? user->watches[job->fd].takers : NULL;

    if (next)
        wake(user, next, job->woken_by);
    job->woken_by = 0;
}

static long control(const struct flexsc__user *user, int operation, int fd, unsigned events)
{
    struct epoll_event event = {events | EPOLLET, {.u64 = (uint32_t)fd}};

    return RAW(SYS_epoll_ctl, user->core->doorbell.epoll, operation, fd, &event);
}

/* epoll knows an entry by number and file together, so EPOLL_CTL_MOD fails if the file changed. */
bool flexsc__has_lost_file(struct flexsc__user *user, const struct job *job)
{
    unsigned interest = user->watches[job->fd].interest;

    return !job->is_presumed && interest && flexsc__have_epoll(user) && job->state == PARKED &&
           control(user, EPOLL_CTL_MOD, job->fd, interest);
}

/*
 * Ends the waits on a closed descriptor. A poll, or a presumed receive, which has not begun, is
 * tried again. Any other call has lost its file, and ends with its count so far or -EBADF.
 */
static void end_line(struct flexsc__user *user, struct job **line)
{
    for (struct job *job; (job = *line);) {
        flexsc__unpark(user, job);
        if (entry_of(user, job)->nr == SYS_poll || job->is_presumed)
            flexsc__queue(user, job);
        else
            flexsc__finish_job(user, job, job->done ? (long)job->done : -EBADF, 0);
    }
}

void flexsc__end_waits_on(struct flexsc__user *user, int fd)
{
    struct watch *watch = watch_of(user, fd);

    end_line(user, &watch->takers);
    end_line(user, &watch->others);
    forget_file(watch);
    user->is_checked &= fd != user->core->doorbell.epoll;
}

/* A close that lingers frees the number at once, so calls may be waiting on its next file. */
void flexsc__end_waits_if_closed(struct flexsc__user *user, int fd)
{
    unsigned interest = watch_of(user, fd)->interest;

    if (!interest || !flexsc__have_epoll(user) || control(user, EPOLL_CTL_MOD, fd, interest))
        flexsc__end_waits_on(user, fd);
}

/* Left alone, a receive that is presumed to wait would begin on the new file, and take its data. */
void flexsc__end_waits_from_before(struct flexsc__user *user, int fd)
{
    struct watch *watch = watch_of(user, fd);

    for (struct job *job; (job = watch->takers);) {
        flexsc__unpark(user, job);
        flexsc__finish_job(user, job, -EBADF, 0);
    }
}

static bool is_tcp(int fd)
{
    int protocol = 0;

    RAW(SYS_getsockopt, fd, SOL_SOCKET, SO_PROTOCOL, &protocol, &(socklen_t){sizeof(protocol)});
    return protocol == IPPROTO_TCP;
}

/* EPOLL_CTL_MOD also makes epoll poll the file, so an event that came meanwhile is not lost. */
static bool add_to_epoll(struct flexsc__user *user, const struct job *job)
{
    enum kind kind = flexsc__kind_of(entry_of(user, job)->nr);

    if (!flexsc__have_epoll(user) || !have_watch(user, job->fd))
        return false;

    struct watch *watch = &user->watches[job->fd];
    unsigned interest = watch->interest | job->events | ENDINGS;
    long error = watch->interest ? control(user, EPOLL_CTL_MOD, job->fd, interest) : -ENOENT;

    if (error == -ENOENT) {
        flexsc__end_waits_on(user, job->fd);
        interest = job->events | ENDINGS;
        error = control(user, EPOLL_CTL_ADD, job->fd, interest);
    }
    if (error == -EEXIST)
        error = control(user, EPOLL_CTL_MOD, job->fd, interest);
    if (error)
        return false;
    watch->interest = interest;
    if ((kind == RECEIVES || kind == READS) && !flexsc__is_trusted(watch) &&
        ++watch->streak == TRUSTED && !is_tcp(job->fd))
        watch->streak = 0;
    return true;
}

bool flexsc__park(struct flexsc__user *user, struct job *job)
{
    /* A call that was woken in vain is still registered, and epoll will report the next edge. */
    bool is_back = job->woken_by && job->has_waited && watch_of(user, job->fd)->interest;

    if (!job->is_presumed && !is_back && !add_to_epoll(user, job))
        return false;
    if (job->is_presumed) {
        if (!user->presumed[0] && !user->presumed[1])
            user->next_audit = 0;
        job->audit = 1 + user->newer;
        join(&user->presumed[user->newer], job, IN_AUDIT);
        COUNT(presumed);
    }
    if (!job->has_waited)
        COUNT(parked);
    join(line_of(user, job), job, IN_LINE);
    if (job->woken_by)
        *line_of(user, job) = job;
    job->state = PARKED;
    job->woken_by = 0;
    job->has_waited = !job->is_presumed;
    user->nr_parked++;
    return true;
}

void flexsc__note_event(struct flexsc__user *user, int fd, unsigned events)
{
    struct watch *watch = watch_of(user, fd);

    watch->is_signalled = true;
    watch->is_drained = false;
    if (events & ENDINGS)
        watch->streak = 0;
    watch->unclaimed = watch->takers || watch->others ? 0 : watch->unclaimed + 1;
    /* No call here waits for these events, so the descriptor must be served elsewhere now. */
    if (watch->unclaimed == MAX_UNCLAIMED) {
        control(user, EPOLL_CTL_DEL, fd, 0);
        forget_file(watch);
    }
    if (watch->takers && (events & (EPOLLIN | ENDINGS)))
        wake(user, watch->takers, events);
    while (watch->others)
        wake(user, watch->others, events);
}

static bool presumption_holds(const struct flexsc__user *user, int fd)
{
    long flags = RAW(SYS_fcntl, fd, F_GETFL);

    return flags >= 0 && !(flags & O_NONBLOCK) &&
           !control(user, EPOLL_CTL_MOD, fd, user->watches[fd].interest);
}

static void distrust(struct flexsc__user *user)
{
    COUNT(misled);
    if (user->distrust)
        return;
    if (user->last_distrust < LONGEST_DISTRUST)
        user->last_distrust = user->last_distrust ? 4 * user->last_distrust : SHORTEST_DISTRUST;
    user->distrust = user->last_distrust;
}

void flexsc__audit(struct flexsc__user *user, uint64_t now)
{
    user->newer = !user->newer;
    user->next_audit = now + AUDIT_NS;
    if (!user->presumed[user->newer] || !flexsc__have_epoll(user))
        return;
    for (struct job *job; (job = user->presumed[user->newer]);) {
        user->watches[job->fd].is_drained = false;
        if (!presumption_holds(user, job->fd)) {
            user->watches[job->fd].streak = 0;
            distrust(user);
        }
        wake(user, job, 0);
    }
}

void flexsc__wake_all(struct flexsc__user *user)
{
    for (uint32_t fd = 0; fd < user->nr_watches; fd++) {
        struct watch *watch = &user->watches[fd];

        while (watch->takers || watch->others)
            wake(user, watch->takers ?: watch->others, 0);
        forget_file(watch);
    }
}
