/* SPDX-License-Identifier: MIT */
/*
 * QEMU 7.2's own functions that cyclesim calls, beyond the plugin API, which cannot keep time, end
 * a core's turn, read a register or carry a frame. Debian's build exports them.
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

/* NetClientInfo, in net/net.h */
struct netdev_kind {
    int type;
    size_t size;
    ssize_t (*receive)(struct netdev *netdev, const uint8_t *frame, size_t length);
    void *unused[11];
    bool (*has_header)(struct netdev *netdev);
    bool (*has_header_of)(struct netdev *netdev, int length);
    void *more_unused[8];
};

/* GLib's GByteArray */
struct bytes {
    uint8_t *data;
    unsigned length;
};

#pragma GCC visibility push(default)
struct cpu *qemu_get_cpu(int index);
bool cpu_thread_is_idle(struct cpu *cpu);
bool cpu_work_list_empty(struct cpu *cpu);
/* Stops every core, and calls `work` with the big lock held. */
void async_run_on_cpu(struct cpu *cpu, void (*work)(struct cpu *, void *), void *data);
/* Like async_run_on_cpu(), but waits until no core is inside a block. */
void async_safe_run_on_cpu(struct cpu *cpu, void (*work)(struct cpu *, void *), void *data);
void tb_flush(struct cpu *cpu);
void qemu_plugin_disable_mem_helpers(struct cpu *cpu);
void qemu_mutex_lock_iothread_impl(const char *file, int line);
void qemu_mutex_unlock_iothread(void);

/* Appends a register, by gdb's number for it. */
int x86_cpu_gdb_read_register(struct cpu *cpu, struct bytes *to, int number);
struct bytes *g_byte_array_new(void);
/* Returns all ones if the page is not mapped. */
uint64_t cpu_get_phys_page_debug(struct cpu *cpu, uint64_t address);

void *cpus_get_accel(void);
int64_t icount_get(void);
bool qemu_clock_run_timers(int clock);
int64_t qemu_clock_deadline_ns_all(int clock, int kinds);

uint64_t qemu_ram_addr_from_host(void *host);
void cpu_physical_memory_rw(uint64_t address, void *buffer, uint64_t length, bool write);
struct netdev *qemu_new_net_client(struct netdev_kind *kind, struct netdev *peer, const char *model,
                                   const char *id);
ssize_t qemu_send_packet(struct netdev *from, const uint8_t *frame, int length);
#pragma GCC visibility pop

static inline void take_big_lock(void)
{
    qemu_mutex_lock_iothread_impl(__FILE__, __LINE__);
}

static inline void drop_big_lock(void)
{
    qemu_mutex_unlock_iothread();
}

/* Lets QEMU's main loop serve the disk and the agent, for the length of a statement. */
#define UNLOCKED(statement) \
    do {                    \
        drop_big_lock();    \
        statement;          \
        take_big_lock();    \
    } while (0)

#endif
