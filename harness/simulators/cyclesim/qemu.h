/* SPDX-License-Identifier: MIT */
/*
 * QEMU's own functions that cyclesim calls, beyond the plugin API, which can neither keep time nor
 * end a core's turn. A QEMU that was built with modules exports them, as distributions' are. None
 * needs the layout of a structure.
 */
#ifndef CYCLESIM_QEMU_H
#define CYCLESIM_QEMU_H

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

#define VIRTUAL_CLOCK 1
#define ALL_TIMERS (-1)

struct cpu;
struct netdev;

#pragma GCC visibility push(default)
struct cpu *qemu_get_cpu(int index);
bool cpu_thread_is_idle(struct cpu *cpu);
bool cpu_work_list_empty(struct cpu *cpu);
/* Stops every core, and calls `work` with the big lock held. */
void async_run_on_cpu(struct cpu *cpu, void (*work)(struct cpu *, void *), void *data);
/* The same, with no core inside a block. */
void async_safe_run_on_cpu(struct cpu *cpu, void (*work)(struct cpu *, void *), void *data);
void tb_flush(struct cpu *cpu);

/* Only in QEMU 7.2 */
__attribute__((weak)) void qemu_plugin_disable_mem_helpers(struct cpu *cpu);
__attribute__((weak)) void qemu_mutex_lock_iothread_impl(const char *file, int line);
__attribute__((weak)) void qemu_mutex_unlock_iothread(void);
/* Only in QEMU 10 */
__attribute__((weak)) void bql_lock_impl(const char *file, int line);
__attribute__((weak)) void bql_unlock(void);

void *cpus_get_accel(void);
int64_t icount_get(void);
bool qemu_clock_run_timers(int clock);
int64_t qemu_clock_deadline_ns_all(int clock, int kinds);

uint64_t qemu_ram_addr_from_host(void *host);
void cpu_physical_memory_rw(uint64_t address, void *buffer, uint64_t length, bool write);
struct netdev *qemu_find_netdev(const char *id);
ssize_t qemu_send_packet(struct netdev *from, const uint8_t *frame, int length);
#pragma GCC visibility pop

static inline void take_big_lock(void)
{
    (bql_lock_impl ?: qemu_mutex_lock_iothread_impl)(__FILE__, __LINE__);
}

static inline void drop_big_lock(void)
{
    (bql_unlock ?: qemu_mutex_unlock_iothread)();
}

/* Lets QEMU's main loop serve the disk and the agent, for the length of a statement. */
#define UNLOCKED(statement) \
    do {                    \
        drop_big_lock();    \
        statement;          \
        take_big_lock();    \
    } while (0)

#endif
