// SPDX-License-Identifier: MIT
/* The library's constructor. It is the first in the process to run. */
#include <asm/hwcap2.h>
#include <cpuid.h>
#include <dlfcn.h>
#include <gnu/libc-version.h>
#include <link.h>
#include <setjmp.h>
#include <sys/auxv.h>
#include <sys/rseq.h>
#include <sys/single_threaded.h>

#include "../engine.h"
#include "../runtime/likeness.h"
#include "../runtime/load.h"
#include "loader.h"

/* These are weak, since a child with another C library inherits LD_PRELOAD and must load. */
#pragma weak __libc_single_threaded
#pragma weak __rseq_size
#pragma weak _r_debug

enum {
    LIBC,
    LINKER,
    SELF,
    NR_OBJECTS
};

enum {
    DEFAULT_MIN_BATCH = 4,
    /* The user engine saves no trap, and pays more for each thread that goes home. */
    USERS_MIN_BATCH = 6,
    USERS_WAIT_SWEEPS = 4,
    WAIT_SWEEPS = 2,
    /* The published library never sent a waiter home, so that variant does so only rarely. */
    WAIT_SWEEPS_AS_PUBLISHED = 40,
};

struct search {
    const uint8_t *inside[NR_OBJECTS]; /* an address in the code of each */
    struct code found[NR_OBJECTS];
};

static int find_code(struct dl_phdr_info *object, size_t size, void *data)
{
    struct search *search = data;
    struct code code = {.name = object->dlpi_name};

    (void)size;
    for (int i = 0; i < object->dlpi_phnum; i++) {
        const Elf64_Phdr *segment = &object->dlpi_phdr[i];
        uint8_t *start = (uint8_t *)(object->dlpi_addr + segment->p_vaddr);

        if (segment->p_type == PT_GNU_EH_FRAME) {
            code.unwind_index = start;
        } else if (segment->p_type == PT_LOAD && (segment->p_flags & PF_X)) {
            code.start = start;
            code.end = start + segment->p_memsz;
        }
    }
    for (int i = 0; i < NR_OBJECTS; i++)
        if (search->inside[i] >= code.start && search->inside[i] < code.end)
            search->found[i] = code;
    return 0;
}

static bool has_protection_keys(void)
{
    unsigned unused, features;

    return __get_cpuid_count(7, 0, &unused, &unused, &features, &unused) && (features & bit_OSPKE);
}

static enum tls_mode choose_tls_mode(void)
{
    const char *name = getenv("FLEXSC_TLS");
    bool fsgsbase = settings.has_fsgsbase;

    if (!name || !*name)
        return fsgsbase ? TLS_FSGSBASE : TLS_ARCH_PRCTL;
    if (strcmp(name, "ldt") == 0)
        return TLS_LDT;
    if (strcmp(name, "arch_prctl") == 0)
        return TLS_ARCH_PRCTL;
    if (strcmp(name, "fsgsbase") != 0)
        give_up("FLEXSC_TLS must be fsgsbase, ldt or arch_prctl, and not this", name);
    if (!fsgsbase)
        give_up("FLEXSC_TLS is fsgsbase", "this CPU or kernel does not have it");
    return TLS_FSGSBASE;
}

/* By default, the published design and FLEXSC_CORES post every call, whatever the load. */
static uint32_t choose_min_batch(void)
{
    bool as_published =
        settings.params.nr_cores || (settings.params.flags & FLEXSC_REGISTER_NO_PARKING);
    uint32_t batch = as_published ? 0 : is_on_user_engine() ? USERS_MIN_BATCH : DEFAULT_MIN_BATCH;

    if (flexsc__read_min_batch(&batch))
        _exit(CANNOT_RUN);
    return batch;
}

static jmp_buf on_nptl;

void stand_down(const char *subject, const char *cause)
{
    run_plainly("flexsc-threads", subject, cause);
    flexsc__show("flexsc-threads", (struct flexsc__choice){.reason = cause}, UNSUPPORTED(cause));
    longjmp(on_nptl, 1);
}

static void check_process(void)
{
    if (!&__rseq_size)
        stand_down(NULL, "its C library is not glibc");

    settings.choice = choose_engine(&settings.params, settings.cores);
    const char *cause = is_on_user_engine()      ? prepare_to_compare()
                        : settings.choice.engine ? NULL
                                                 : settings.choice.reason;

    if (cause)
        stand_down(NULL, unless_named("flexsc-threads", cause));
    /* The user engine supports neither the published design nor FLEXSC_CORES. */
    if (is_on_user_engine()) {
        settings.params.flags &= ~FLEXSC_REGISTER_NO_PARKING;
        settings.params.nr_cores = 0;
    }
    if (!__libc_single_threaded)
        stand_down(NULL, "it had threads before the library was loaded");
    if (__rseq_size)
        stand_down(NULL, "GLIBC_TUNABLES lacks glibc.pthread.rseq=0, which the launcher sets");
    if (!is_on_user_engine() && flexsc__set_notice(&notice))
        stand_down(NULL, "this kernel's FlexSC is older than the library");
}

static void take_over(void)
{
    struct search search = {.inside = {
                                [LIBC] = dlsym(RTLD_NEXT, "gnu_get_libc_version"),
                                [LINKER] = (const uint8_t *)_r_debug.r_brk,
                                [SELF] = (const uint8_t *)intercept,
                            }};

    dl_iterate_phdr(find_code, &search);
    if (!search.found[LIBC].start || !search.found[LINKER].start)
        stand_down(NULL, "its C library is not glibc");

    size_t frame_size = getauxval(AT_MINSIGSTKSZ);

    settings.signal_frame_size = frame_size > 4096 ? frame_size : 4096;
    settings.allowance = is_on_user_engine() ? USERS_ALLOWANCE : ALLOWANCE;
    settings.min_batch = choose_min_batch();
    settings.wait_sweeps = settings.params.flags & FLEXSC_REGISTER_NO_PARKING
                               ? WAIT_SWEEPS_AS_PUBLISHED
                           : is_on_user_engine() ? USERS_WAIT_SWEEPS
                                                 : WAIT_SWEEPS;
    settings.required = flexsc_is_required();
    settings.command_pid = is_the_command() ? getpid() : 0;
    settings.has_fsgsbase = getauxval(AT_HWCAP2) & HWCAP2_FSGSBASE;
    settings.has_keys = has_protection_keys();
    settings.tls_mode = choose_tls_mode();
    settings.tls_offset = (char *)&this_thread - (char *)__builtin_thread_pointer();
    flexsc__read_clock = vdso_symbol("__vdso_clock_gettime");
    settings.text = (const char *)search.found[SELF].start;
    settings.text_end = (const char *)search.found[SELF].end;
    if (!find_stats_path(&stats_file))
        give_up("FLEXSC_STATS is too long", getenv("FLEXSC_STATS"));
    settings.is_go = is_written_in_go("/proc/self/exe");
    if (madvise(&process, sizeof(process), MADV_WIPEONFORK))
        stand_down(NULL, "a sandbox denies it madvise(MADV_WIPEONFORK)");

    find_plain_calls();
    this_thread.member = true;
    rewrite(search.found, SELF);
    /* This starts the runtime now, since the program may never make a call through libc. */
    getpid();
}

__attribute__((constructor)) static void start(int argc, char **argv, char **environment)
{
    (void)argc, (void)argv;
    if (!environ)
        environ = environment;
    if (!setjmp(on_nptl)) {
        check_process();
        take_over();
    }
}
