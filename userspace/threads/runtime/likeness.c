// SPDX-License-Identifier: MIT
/*
 * A thread can change its rights by a call that the runtime never sees, but only at home. So each
 * time that it leaves home, it takes its "fingerprint": a hash of all that decides what a carrier's
 * calls may do. Its scheduling is read afresh at each comparison, since another process can change
 * that.
 *
 * A short-lived clone of the thread, the examiner, gathers the facts. The clone can afford the test
 * for Landlock, which destroys its rights, and it has a descriptor table of its own, so the
 * program's is not used.
 */
#include "likeness.h"

#include <asm/prctl.h>
#include <fcntl.h>
#include <linux/capability.h>
#include <linux/close_range.h>
#include <linux/ioprio.h>
#include <linux/kcmp.h>
#include <linux/keyctl.h>
#include <linux/landlock.h>
#include <sched.h>
#include <sys/prctl.h>
#include <sys/stat.h>

#include "descriptors.h"
#include "files.h"
#include "line.h"
#include "members.h"
#include "procfs.h"
#include "sandbox.h"

#define OWN "/proc/thread-self/"
#define FNV_PRIME 0x100000001b3UL
#define UNKNOWN FLEXSC_DIFFERS_IN_RIGHTS

enum {
    EXAMINER_STACK = 8192,
    /* A bound on Landlock's layers. Linux has never allowed more than 64. */
    MAX_LAYERS = 128,
    RSEQ_SIZE = 32,
};

struct examination {
    struct fingerprint fingerprint;
    long filters, free_layers;
    bool may_use_landlock, is_complete;
};

/* A child of fork keeps these, as it keeps its filters. */
static long first_filters, first_free_layers;
static bool could_use_landlock, could_inspect_parent;

static void mix(uint64_t *hash, uint64_t word)
{
    *hash = ((*hash ^ word) * FNV_PRIME) ^ (*hash >> 29);
}

static void mix_line(const char *line, void *hash)
{
    while (*line)
        mix(hash, *line++);
    mix(hash, '\n');
}

/* The set is written as 16 hexadecimal digits. */
static bool permits_administration(const char *line)
{
    const char *digits = after_prefix(line, "CapPrm:\t");
    int digit = digits ? digits[15 - CAP_SYS_ADMIN / 4] : '0';

    return (digit <= '9' ? digit - '0' : digit - 'a' + 10) >> CAP_SYS_ADMIN % 4 & 1;
}

static void take_status(const char *line, void *data)
{
    static const char labels[][12] = {"Umask:",  "Uid:",    "Gid:",   "Groups:",    "Cap",
                                      "NoNewPr", "Seccomp", "Specul", "Mems_allow", "x86_Thread"};
    struct examination *found = data;
    const char *count = after_prefix(line, "Seccomp_filters:\t");

    for (size_t i = 0; i < sizeof(labels) / sizeof(*labels); i++)
        if (*line == *labels[i] && after_prefix(line, labels[i]))
            mix_line(line, &found->fingerprint.rights);
    found->may_use_landlock |= after_prefix(line, "NoNewPrivs:\t1") || permits_administration(line);
    for (; count && *count; count++)
        found->filters = 10 * found->filters + *count - '0';
}

/*
 * Hashes the network and IPC namespaces. The root directory's mount ID covers the mount namespace,
 * and no call on a carrier depends on any other.
 */
static void mix_namespaces(uint64_t *hash)
{
    static const char paths[][32] = {OWN "ns/net", OWN "ns/ipc"};

    for (size_t i = 0; i < sizeof(paths) / sizeof(*paths); i++) {
        char name[48];
        long length = RAW(SYS_readlink, paths[i], name, sizeof(name) - 1);

        name[length > 0 ? length : 0] = '\0';
        mix_line(name, hash);
    }
}

static void mix_directory(uint64_t *hash, const char *path)
{
    struct statx status;
    long error = RAW(SYS_statx, AT_FDCWD, path, AT_EMPTY_PATH | AT_STATX_DONT_SYNC,
                     STATX_INO | STATX_MNT_ID, &status);

    mix(hash, error ?: (long)status.stx_ino);
    mix(hash, error ?: (long)status.stx_mnt_id);
}

/*
 * A Landlock domain cannot be read, but each takes one of a fixed number of layers. So this adds
 * layers until none is left, and returns how many it added, or -1 if it cannot tell.
 */
static long count_free_layers(void)
{
    const uint64_t rights = LANDLOCK_ACCESS_FS_MAKE_BLOCK;
    long rules = RAW_IF_ALLOWED(SYS_landlock_create_ruleset, &rights, sizeof(rights), 0), error = 0;
    long layers = 0;

    if (rules == -ENOSYS || rules == -EOPNOTSUPP || rules == -EPERM)
        return 0;
    RAW(SYS_prctl, PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
    while (layers < MAX_LAYERS && !(error = RAW_IF_ALLOWED(SYS_landlock_restrict_self, rules, 0)))
        layers++;
    RAW(SYS_close, rules);
    return error == -E2BIG || error == -ENOSYS || error == -EPERM ? layers : -1;
}

/* Landlock forbids this look at the parent if the caller has a layer that the parent lacks. */
static bool can_inspect_parent(void)
{
    long parent = RAW(SYS_getppid), head, size;

    return parent && !RAW_IF_ALLOWED(SYS_get_robust_list, parent, &head, &size);
}

/*
 * Counting layers would be most of the cost. None can have been added if the thread may not use
 * Landlock, or if it can still inspect the parent process.
 */
static bool may_have_layers(const struct examination *found)
{
    return (found->may_use_landlock || could_use_landlock) &&
           !(could_inspect_parent && can_inspect_parent());
}

static void examine_clone(void *data)
{
    struct examination *found = data;
    uint64_t *rights = &found->fingerprint.rights;
    int policy = 0;

    RAW_IF_ALLOWED(SYS_close_range, 0, ~0U, CLOSE_RANGE_UNSHARE);
    if (flexsc__read_lines(OWN "status", take_status, found))
        return;
    mix(rights, flexsc__read_lines(OWN "attr/current", mix_line, rights));
    flexsc__read_lines(OWN "cgroup", mix_line, &found->fingerprint.cgroups);
    mix_namespaces(rights);
    mix_directory(rights, "/");
    mix_directory(rights, "");
    mix(rights, RAW_IF_ALLOWED(SYS_personality, ~0U));
    mix(rights, RAW_IF_ALLOWED(SYS_get_mempolicy, &policy, NULL, 0, NULL, 0) ?: policy);
    mix(rights, RAW(SYS_prctl, PR_GET_TIMERSLACK));
    found->free_layers = may_have_layers(found) ? count_free_layers() : first_free_layers;
    found->is_complete = found->free_layers >= 0;
}

/* A clone does not inherit a thread's keyring, so the thread looks at that itself. */
static void examine(struct examination *found)
{
    /* The clone gets a stack of its own, since the thread's may be small. */
    static _Alignas(16) char stack[EXAMINER_STACK];
    struct flexsc__task examiner;

    *found = (struct examination){0};
    lock(&process.examiner_lock);
    if (!flexsc__start_task(&examiner, stack + sizeof(stack), examine_clone, found)) {
        note_own_task(examiner.tid);
        flexsc__await_task(&examiner);
    }
    unlock(&process.examiner_lock);
    mix(&found->fingerprint.rights,
        RAW_IF_ALLOWED(SYS_keyctl, KEYCTL_GET_KEYRING_ID, KEY_SPEC_THREAD_KEYRING, 0));
}

static void path_of(struct line *path, pid_t tid, const char *file)
{
    path->length = 0;
    add_text(path, "/proc/self/task/");
    add_number(path, tid, 10);
    add_text(path, file);
    path->text[path->length] = '\0';
}

const char *prepare_to_compare(void)
{
    static const struct flexsc__trial needed[] = {
        {SYS_prctl, PR_SET_SYSCALL_USER_DISPATCH},
        {SYS_prctl, PR_SET_NO_NEW_PRIVS},
        {SYS_prctl, PR_GET_TIMERSLACK},
        {SYS_prctl, PR_SET_NAME},
        {SYS_arch_prctl, ARCH_GET_GS},
        {SYS_statx, -1},
        {SYS_getppid, -1},
        {SYS_readlink, -1},
        {SYS_sched_getattr, -1},
        {SYS_sched_getaffinity, -1},
        {SYS_sched_getscheduler, -1},
        {SYS_sigaltstack, -1},
        {SYS_timer_create, -1},
        {SYS_timer_settime, -1},
        {SYS_timer_delete, -1},
        {SYS_tgkill, -1},
        {SYS_nanosleep, -1},
        {SYS_getrusage, -1},
    };
    static const struct flexsc__trial optional[] = {
        {SYS_close_range, -1},
        {SYS_personality, -1},
        {SYS_get_mempolicy, -1},
        {SYS_keyctl, KEYCTL_GET_KEYRING_ID},
        {SYS_kcmp, -1},
        {SYS_pipe2, -1},
        {SYS_ioprio_get, -1},
        {SYS_rseq, -1},
        {SYS_landlock_create_ruleset, -1},
        {SYS_landlock_restrict_self, -1},
        {SYS_get_robust_list, -1},
    };
    struct line path;

    path_of(&path, (pid_t)RAW(SYS_gettid), "/status");
    first_filters = flexsc__read_field(path.text, "Seccomp_filters:");
    if (first_filters < 0 && flexsc__read_field(path.text, "Pid:") < 0)
        return "without /proc, the user engine cannot tell whether threads are alike";
    if (first_filters < 0)
        first_filters = 0;

    bool may_die =
        first_filters && !(flexsc__try_calls(needed, sizeof(needed) / sizeof(*needed)) &&
                           flexsc__try_calls(optional, sizeof(optional) / sizeof(*optional)));

    for (size_t i = 0; i < sizeof(needed) / sizeof(*needed); i++)
        may_die |= flexsc__is_forbidden(needed[i].nr);
    if (may_die)
        return "a seccomp filter may kill for a call that FlexSC-Threads needs";
    if (RAW(SYS_prctl, PR_SET_SYSCALL_USER_DISPATCH, PR_SYS_DISPATCH_OFF, 0, 0, 0))
        return "FlexSC-Threads needs the syscall user dispatch of Linux 5.11";
    return NULL;
}

/*
 * Two Landlock domains or seccomp filters cannot be compared. So a thread may use the carriers only
 * if it has just those that the first thread had.
 */
void note_first_rights(void)
{
    struct examination found;

    could_use_landlock = true;
    could_inspect_parent = false;
    examine(&found);
    first_free_layers = found.is_complete ? found.free_layers : -1;
    could_use_landlock = found.may_use_landlock;
    could_inspect_parent = could_use_landlock && can_inspect_parent();
}

/*
 * Whether the thread uses a GS base or rseq, which tie it to its kernel task. Given a bad address,
 * rseq() fails with EINVAL if another is registered, and with EFAULT if none is.
 */
static bool is_bound_to_itself(void)
{
    uintptr_t base = 0;

    RAW(SYS_arch_prctl, ARCH_GET_GS, &base);
    return base || RAW_IF_ALLOWED(SYS_rseq, -RSEQ_SIZE, RSEQ_SIZE, 0, 0) == -EINVAL;
}

long examine_self(struct thread *thread)
{
    struct examination found;

    /* Look for a new filter first, with calls so common that it is unlikely to kill for them. */
    begin_borrowing();
    long filters = flexsc__read_field(OWN "status", "Seccomp_filters:");

    end_borrowing();
    if (filters > first_filters) {
        announce_filter(thread, false);
        return FLEXSC_DIFFERS_IN_RIGHTS;
    }
    if (is_bound_to_itself())
        return FLEXSC_DIFFERS_IN_REGISTERS;
    examine(&found);
    thread->fingerprint = found.fingerprint;
    return found.is_complete && found.filters == first_filters &&
                   found.free_layers == first_free_layers
               ? 0
               : UNKNOWN;
}

static uint64_t scheduling_of(pid_t tid, bool *is_urgent)
{
    /* This is struct sched_attr, whose header clashes with libc's. */
    uint64_t attributes[7] = {0}, hash = 0;
    cpu_set_t allowed;
    long size = RAW(SYS_sched_getaffinity, tid, sizeof(allowed), &allowed);

    mix(&hash, RAW(SYS_sched_getattr, tid, attributes, sizeof(attributes), 0));
    mix(&hash, RAW_IF_ALLOWED(SYS_ioprio_get, IOPRIO_WHO_PROCESS, tid));
    for (size_t i = 0; i < sizeof(attributes) / sizeof(*attributes); i++)
        mix(&hash, attributes[i]);
    for (long i = 0; i < size / (long)sizeof(*allowed.__bits); i++)
        mix(&hash, allowed.__bits[i]);

    unsigned policy = attributes[0] >> 32;

    *is_urgent = policy == SCHED_FIFO || policy == SCHED_RR || policy == SCHED_DEADLINE;
    return hash;
}

/* Returns a hash of the name of the file, or 0 if the task has no such descriptor. */
static uint64_t file_at(pid_t tid, int fd)
{
    struct line path;
    char name[48];
    uint64_t hash = 0;

    path_of(&path, tid, "/fd/");
    add_number(&path, fd, 10);
    path.text[path.length] = '\0';
    long length = RAW(SYS_readlink, path.text, name, sizeof(name));

    for (long i = 0; i < length; i++)
        mix(&hash, name[i]);
    return hash;
}

/*
 * Tests for a shared descriptor table without kcmp(), which containers forbid. The table is shared
 * if a new pipe shows in both tasks. The pipe's name holds its inode number, so it cannot be
 * mistaken for another file that has the same descriptor.
 */
static bool sees_a_new_pipe(pid_t own, pid_t tid)
{
    int ends[2] = {-1, -1};

    if (RAW_IF_ALLOWED(SYS_pipe2, ends, O_CLOEXEC))
        return false;
    RAW(SYS_close, ends[0]);
    int fd = flexsc__move_aside(ends[1]);
    uint64_t pipe = file_at(own, fd);
    bool shares = pipe && pipe == file_at(tid, fd);

    RAW(SYS_close, fd);
    return shares;
}

static bool shares_descriptors(pid_t tid)
{
    pid_t own = (pid_t)RAW(SYS_gettid);
    long order = RAW_IF_ALLOWED(SYS_kcmp, own, tid, KCMP_FILES, 0, 0);

    if (order >= 0)
        return !order && !RAW(SYS_kcmp, own, tid, KCMP_FS, 0, 0);
    begin_borrowing();
    bool shares = sees_a_new_pipe(own, tid);

    end_borrowing();
    return shares;
}

static long compare_fingerprints(const struct fingerprint *a, const struct fingerprint *b)
{
    return (a->rights != b->rights ? FLEXSC_DIFFERS_IN_RIGHTS : 0) |
           (a->cgroups != b->cgroups ? FLEXSC_DIFFERS_IN_SCHEDULING : 0);
}

/* The carrier seldom changes, so each comparison first uses what was last recorded of it. */
long compare_with_carrier(struct carrier *carrier, struct thread *thread)
{
    bool is_urgent;
    uint64_t scheduling = scheduling_of(thread->tid, &is_urgent);

    if (is_urgent)
        return FLEXSC_DIFFERS_REAL_TIME;
    if (scheduling != carrier->scheduling || carrier->scheduling_epoch != carrier->epoch) {
        carrier->scheduling = scheduling_of(0, &is_urgent);
        carrier->scheduling_epoch = carrier->epoch;
    }
    if (scheduling != carrier->scheduling)
        return FLEXSC_DIFFERS_IN_SCHEDULING;
    if (thread->checked)
        return 0;

    if (compare_fingerprints(&thread->fingerprint, &carrier->fingerprint)) {
        struct examination found;

        examine(&found);
        carrier->fingerprint = found.is_complete ? found.fingerprint : (struct fingerprint){0};
    }
    return compare_fingerprints(&thread->fingerprint, &carrier->fingerprint)
               ?: shares_descriptors(thread->tid) ? 0
                                                  : FLEXSC_DIFFERS_IN_RIGHTS;
}

bool shares_cgroups(pid_t tid)
{
    uint64_t own = 0, other = 0;
    struct line path;

    path_of(&path, tid, "/cgroup");
    return flexsc__read_lines(OWN "cgroup", mix_line, &own) ||
           flexsc__read_lines(path.text, mix_line, &other) || own == other;
}

bool is_asleep(pid_t tid)
{
    struct line path;

    path_of(&path, tid, "/status");
    int state = flexsc__read_letter(path.text, "State:");

    return state == 'S' || state == 'D';
}
