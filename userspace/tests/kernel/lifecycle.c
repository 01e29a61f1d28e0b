// SPDX-License-Identifier: MIT
/* Exit, exec, fork and death, with syscall threads blocked or being born. */
#include <elf.h>
#include <pthread.h>
#include <sys/mman.h>
#include <sys/procfs.h>
#include <sys/ptrace.h>
#include <sys/resource.h>

#include "../support/posted.h"

static int pipe_fds[2], sockets[2];
static char bytes[2];

static void make_descriptors(void)
{
    OK(pipe(pipe_fds));
    tcp_pair(sockets);
}

static void start_and_block(void)
{
    static __thread struct call reader, receiver;

    start();
    COMPARE(run(ON_A_THREAD), >, 0);
    post_blocked(&reader, CALL(read, pipe_fds[0], &bytes[0], 1));
    post_blocked(&receiver, CALL(read, sockets[0], &bytes[1], 1));
}

/* Nothing may be left that takes data, holds a socket open or runs. */
static void check_nothing_is_left(void)
{
    char byte;

    OK(write(pipe_fds[1], "x", 1));
    OK(write(sockets[1], "x", 1));
    EVENTUALLY(live_syscall_threads() == 0);
    EQUAL(read(pipe_fds[0], &byte, 1), 1);
    EQUAL(read(sockets[0], &byte, 1), 1);
    CHECK(!bytes[0] && !bytes[1]);

    close(sockets[0]);
    EQUAL(read(sockets[1], &byte, 1), 0);
}

static void check_ending(void (*body)(void), int status)
{
    make_descriptors();
    EQUAL(reap_child(start_child(body)), status);
    check_nothing_is_left();
}

static void exit_the_process(void)
{
    start_and_block();
    _exit(7);
}

static void exit_the_only_thread(void)
{
    start_and_block();
    syscall(SYS_exit, 9L);
}

TEST(exit_keeps_its_status)
{
    check_ending(exit_the_process, W_EXITCODE(7, 0));
    check_ending(exit_the_only_thread, W_EXITCODE(9, 0));
}

static void *exec_a_shell(void *unused)
{
    execlp("sh", "sh", "-c",
           "set -- /proc/$$/task/*; [ $# = 1 ] && ! grep -q flexsc] /proc/$$/maps && "
           "flexbench flexsc 1 0.001 >/dev/null && exit 5",
           NULL);
    return unused;
}

static void exec_from_the_owner(void)
{
    start_and_block();
    /* One that fails must leave the registration alone. */
    FAILS_WITH(execl("/absent", "absent", NULL), ENOENT);
    EQUAL(run(CALL(getpid)), getpid());
    exec_a_shell(NULL);
}

static void exec_from_another_thread(void)
{
    pthread_t thread;

    start_and_block();
    EQUAL(pthread_create(&thread, NULL, exec_a_shell, NULL), 0);
    flexsc__wait(&core, 1, NULL);
    pause();
}

static void exec_and_register_again(void)
{
    start_and_block();
    OK(dup2(open("/dev/null", O_WRONLY), STDOUT_FILENO));
    OK(execlp("flexbench", "flexbench", "flexsc", "1", "0.001", NULL));
}

TEST(exec_starts_afresh)
{
    check_ending(exec_from_the_owner, W_EXITCODE(5, 0));
    check_ending(exec_from_another_thread, W_EXITCODE(5, 0));
    check_ending(exec_and_register_again, 0);
}

static void dump_core(void)
{
    OK(setrlimit(RLIMIT_CORE, &(struct rlimit){1 << 20, 1 << 20}));
    /* Headers and notes only: a sanitizer's shadow memory would take minutes. */
    write_file("/proc/self/coredump_filter", "0");
    start_and_block();
    signal(SIGABRT, SIG_DFL);
    abort();
}

TEST(abort_leaves_a_usable_core_file)
{
    write_file("/proc/sys/kernel/core_pattern", "/tmp/core");
    check_ending(dump_core, SIGABRT | WCOREFLAG);

    const char *file =
        mmap(NULL, 1 << 20, PROT_READ, MAP_PRIVATE, (int)OK(open("/tmp/core", O_RDONLY)), 0);
    const Elf64_Ehdr *header = (const void *)file;
    const Elf64_Phdr *notes = (const void *)(file + header->e_phoff);
    const Elf64_Nhdr *first = (const void *)(file + notes->p_offset);
    struct elf_prstatus thread;

    CHECK(header->e_type == ET_CORE && notes->p_type == PT_NOTE && first->n_type == NT_PRSTATUS);
    /* A debugger shows the first thread, which has to be the one that aborted. */
    memcpy(&thread, (const char *)(first + 1) + 8, sizeof(thread));
    EQUAL(thread.pr_cursig, SIGABRT);
    CHECK(((struct user_regs_struct *)thread.pr_reg)->rip);
    OK(unlink("/tmp/core"));
}

static int how_to_end;

static void end_while_threads_are_born(void)
{
    static struct call calls[64];
    long created = counter("threads_created");

    start();
    COMPARE(run(ON_A_THREAD), >, 0);
    for (size_t i = 0; i < LENGTH(calls); i++)
        post(&calls[i], CALL(read, pipe_fds[0], bytes, 1));
    /* The deadline has passed, so this returns while the threads multiply. */
    flexsc__wait(&core, 0, &(struct timespec){0, 0});
    while (counter("threads_created") - created < how_to_end / 4)
        flexsc__wait(&core, 0, &(struct timespec){0, 0});

    if (how_to_end % 4 == 0)
        kill(getpid(), SIGKILL);
    if (how_to_end % 4 == 1)
        execlp("true", "true", NULL);
    syscall(how_to_end % 4 == 2 ? SYS_exit : SYS_exit_group, 0L);
}

TEST(dying_while_threads_are_born_leaves_nothing)
{
    make_descriptors();
    for (how_to_end = 0; how_to_end < 24; how_to_end++)
        EQUAL(reap_child(start_child(end_while_threads_are_born)), how_to_end % 4 ? 0 : SIGKILL);
    check_nothing_is_left();
}

static void *block_and_return(void *unused)
{
    start_and_block();
    return unused;
}

TEST(a_read_dies_with_its_thread)
{
    pthread_t thread;

    make_descriptors();
    EQUAL(pthread_create(&thread, NULL, block_and_return, NULL), 0);
    pthread_join(thread, NULL);
    check_nothing_is_left();
}

static int to_child[2], to_parent[2];

static void unregister_when_told(void)
{
    static struct call reader;
    char byte;

    start();
    /* So far there is one syscall thread, and it is the one that blocks. */
    pid_t worker = syscall_thread();

    post_blocked(&reader, CALL(read, pipe_fds[0], bytes, 1));
    OK(write(to_parent[1], &worker, sizeof(worker)));
    EQUAL(read(to_child[0], &byte, 1), 1);
    OK(syscall(FLEXSC_NR_REGISTER, NULL, 0L));
    OK(write(to_parent[1], "u", 1));
    EVENTUALLY(live_syscall_threads() == 0);
    EQUAL(bytes[0], 0);
}

TEST(an_owner_does_not_wait_for_a_thread_that_a_debugger_holds)
{
    pid_t worker;
    char byte;

    make_descriptors();
    OK(pipe(to_child));
    OK(pipe(to_parent));
    pid_t child = start_child(unregister_when_told);

    EQUAL(read(to_parent[0], &worker, sizeof(worker)), sizeof(worker));
    OK(ptrace(PTRACE_SEIZE, worker, 0, 0));
    OK(ptrace(PTRACE_INTERRUPT, worker, 0, 0));
    OK(waitpid(worker, NULL, __WALL));
    OK(write(to_child[1], "g", 1));
    EQUAL(read(to_parent[0], &byte, 1), 1);

    OK(write(pipe_fds[1], "x", 1));
    OK(ptrace(PTRACE_DETACH, worker, 0, 0));
    EQUAL(reap_child(child), 0);
}

static void register_in_the_child(void)
{
    CHECK(!strstr(read_file("/proc/self/maps"), "[flexsc]"));
    EQUAL(flexsc__wait(&core, 0, NULL), -ENXIO);
    flexsc__core_forget(&core);
    start();
    for (int i = 0; i < 50; i++)
        COMPARE(run(ON_A_THREAD), >, 0);
}

TEST(fork_shares_nothing)
{
    struct call pending;
    char twice[2];

    make_descriptors();
    start();
    post(&pending, CALL(write, pipe_fds[1], "x", 1));
    pid_t child = start_child(register_in_the_child);

    for (int i = 0; i < 50; i++)
        EQUAL(run(CALL(getpid)), getpid());
    EQUAL(await(&pending), 1);
    EQUAL(reap_child(child), 0);
    EQUAL(read(pipe_fds[0], twice, 2), 1);
}

/* As small as can be, since it runs ten thousand times. */
static void *one_cycle(void *unused)
{
    struct call reader, receiver;

    start_with(&(struct flexsc_config){.pages = 1});
    post(&reader, CALL(read, pipe_fds[0], &bytes[0], 1));
    post(&receiver, CALL(read, sockets[0], &bytes[1], 1));
    COMPARE(run(ON_A_THREAD), >, 0);
    return unused;
}

static void one_cycle_in_a_process(void)
{
    one_cycle(NULL);
}

struct usage {
    long tasks, files, slab_kb, vmalloc_kb;
};

static struct usage usage_after(long cycles)
{
    for (long i = 0; i < cycles; i++)
        in_child(one_cycle_in_a_process);
    EVENTUALLY(live_syscall_threads() == 0);
    /* Much is freed only after an RCU grace period. */
    usleep(500000);
    write_file("/proc/sys/vm/drop_caches", "2");
    write_file("/proc/sys/vm/stat_refresh", "1");
    return (struct usage){
        read_number("/proc/loadavg", "/"),
        read_number("/proc/sys/fs/file-nr", ""),
        read_number("/proc/meminfo", "SUnreclaim:"),
        read_number("/proc/meminfo", "VmallocUsed:"),
    };
}

TEST(registering_and_exiting_leaks_nothing)
{
    long cycles = environment_number("CYCLES", 200);

    make_descriptors();
    struct usage before = usage_after(cycles / 10), after = usage_after(cycles);

    printf("%ld cycles: tasks %ld to %ld, files %ld to %ld, slab %ld to %ld kB, vmalloc %ld to %ld "
           "kB\n",
           cycles, before.tasks, after.tasks, before.files, after.files, before.slab_kb,
           after.slab_kb, before.vmalloc_kb, after.vmalloc_kb);
    /* The slack is for kworkers and per-CPU caches. It does not grow with the cycles. */
    COMPARE(after.tasks, <, before.tasks + 10);
    /* Each CPU adds to this count in batches of 32. */
    COMPARE(after.files, <=, before.files + 32 * sysconf(_SC_NPROCESSORS_ONLN));
    COMPARE(after.vmalloc_kb, <, before.vmalloc_kb + 512);
    /* KASAN keeps freed memory in quarantine. There, kmemleak looks for leaks instead. */
    if (access("/sys/kernel/debug", F_OK) != 0)
        COMPARE(after.slab_kb, <, before.slab_kb + 1024);
    CHECK(!strchr(strchr(read_file("/proc/flexsc/owners"), '\n') + 1, '\n'));
    check_nothing_is_left();
}
