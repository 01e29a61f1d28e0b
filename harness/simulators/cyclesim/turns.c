// SPDX-License-Identifier: MIT
/*
 * QEMU runs the cores one after another. Each runs until its own clock passes the horizon, or it
 * halts. Then step() moves the horizon on by a turn, and serves the timers and the link.
 */
#include "turns.h"

#include <pthread.h>
#include <stdatomic.h>
#include <sys/param.h>
#include <unistd.h>

#include "accounting.h"
#include "link.h"
#include "nic.h"
#include "qemu.h"

enum {
    /* A turn is shorter than a wake-up across cores, so the guest cannot notice the turns. */
    TURN_NS = 500,
    UNMODELLED_TURN_NS = 2500,
    /* Nothing is timed during a boot, and short turns would take most of it. */
    BOOT_TURN_NS = 100000,
    BOOT_STRIDE_NS = 1000000,
    /* An idle guest must not race through its time-outs while it waits for the harness. */
    LONGEST_SKIP_NS = 2000000,
    PACED_SKIP_NS = 200000,
    IDLE_SPEED = 4,
    HOLD_POLL_US = 500,
    NUDGE_US = 5000,
    ACCELERATOR_WORDS = 32,
};

uint64_t turns_limits[MAX_CORES];
unsigned turns_core;

static _Atomic uint64_t now;
static uint64_t turn_began, horizon, meeting, ipi_arrives;
static bool halted[MAX_CORES];
static atomic_bool step_queued, stepped;
static pthread_t cores_thread;

static uint64_t to_slots(uint64_t ns)
{
    return (uint64_t)((double)ns * machine.slots_per_ns) + 1;
}

static uint64_t to_ns(uint64_t slots)
{
    return (uint64_t)((double)slots / machine.slots_per_ns);
}

uint64_t turns_now(void)
{
    uint64_t clock = machine.cores[turns_core]->retired;

    if (pthread_equal(pthread_self(), cores_thread) && clock > now)
        now = clock;
    return now;
}

int64_t turns_now_ns(void)
{
    return (int64_t)to_ns(turns_now());
}

static int64_t guest_cycles(void)
{
    return (int64_t)(turns_now() / CYCLE);
}

static bool is_booting(void)
{
    return !machine.control->booted;
}

static uint64_t turn_ns(void)
{
    return machine.modelled ? TURN_NS : is_booting() ? BOOT_TURN_NS : UNMODELLED_TURN_NS;
}

static bool is_awake(unsigned core)
{
    return !cpu_thread_is_idle(qemu_get_cpu((int)core));
}

static bool any_awake_before(uint64_t time)
{
    for (unsigned core = 0; core < machine.nr_cores; core++)
        if (machine.cores[core]->retired < time && is_awake(core))
            return true;
    return false;
}

/* The first time at which anything can happen here. */
static uint64_t next_event_ns(void)
{
    uint64_t time = to_ns(horizon);

    if (any_awake_before(UINT64_MAX))
        return time;

    uint64_t timer = qemu_clock_deadline_ns_all(VIRTUAL_CLOCK, ALL_TIMERS);
    uint64_t network = MIN(link_next_arrival(), nic_next_event());

    return MAX(time, MIN(turns_now_ns() + MIN(timer, LONGEST_SKIP_NS), network));
}

static void serve_harness(void)
{
    struct control_block *control = machine.control;

    control->now_ns = turns_now_ns();
    for (;;) {
        uint64_t hold_at = control->hold_at;

        if (control->mark) {
            accounting_mark(control->mark - 1, turns_now());
            control->mark = 0;
        }
        if (!hold_at || control->peer_writes < hold_at)
            return;
        control->held_at = hold_at;
        UNLOCKED(usleep(HOLD_POLL_US));
    }
}

/*
 * Exchanges frames with the other machine. Until the next exchange they can run apart, since
 * neither can affect the other sooner than a frame can cross the link.
 */
static void meet(void)
{
    uint64_t stride = is_booting() ? BOOT_STRIDE_NS : LINK_DELAY_NS;
    struct outlook both = link_exchange((struct outlook){next_event_ns(), stride});
    uint64_t time = to_ns(horizon), next = MAX(both.next_event, time);

    if (next - time >= PACED_SKIP_NS)
        UNLOCKED(usleep((next - time) / 1000 / IDLE_SPEED));
    meeting = to_slots(next + both.stride);
    serve_harness();
}

static void queue_step(void);

static void step(struct cpu *cpu, void *unused)
{
    (void)unused;
    stepped = true;
    while (!any_awake_before(horizon)) {
        now = MAX(turns_now(), horizon);
        turn_began = horizon;
        link_deliver(turns_now_ns());
        qemu_clock_run_timers(VIRTUAL_CLOCK);
        nic_serve(turns_now_ns());
        if (horizon >= meeting)
            meet();

        uint64_t turn = to_slots(turn_ns());
        bool busy = any_awake_before(UINT64_MAX);

        horizon = MIN(busy ? horizon + turn : MAX(to_slots(next_event_ns()), horizon + 1), meeting);
    }
    for (unsigned core = 0; core < machine.nr_cores; core++)
        turns_limits[core] = halted[core] ? 0 : horizon;
    step_queued = false;
    /* Work of QEMU's own makes a core seem awake, so look again after it. */
    if (!cpu_work_list_empty(cpu))
        queue_step();
}

static void queue_step(void)
{
    if (!atomic_exchange(&step_queued, true))
        async_run_on_cpu(qemu_get_cpu(0), step, NULL);
}

void turns_check(unsigned core)
{
    if (halted[core]) {
        halted[core] = false;
        core_skip_to(machine.cores[core], MAX(turn_began, ipi_arrives));
    }
    turns_limits[core] = horizon;
    if (machine.cores[core]->retired >= horizon)
        queue_step();
}

void turns_halt(unsigned core)
{
    halted[core] = true;
    turns_limits[core] = 0;
    queue_step();
}

void turns_note_ipi(unsigned core)
{
    ipi_arrives = machine.cores[core]->retired + CYCLES(IPI_DELIVERY);
}

/*
 * Queues a step if none has run lately. A core can seem awake, and then sleep again without running
 * an instruction whose callback would queue one.
 */
static void *nudge(void *unused)
{
    for (;;) {
        usleep(NUDGE_US);
        if (atomic_exchange(&stepped, false))
            continue;
        /* Without the lock, cores that were about to sleep would miss the step. */
        take_big_lock();
        queue_step();
        drop_big_lock();
    }
    return unused;
}

/* With -icount, the accelerator's two clocks are the only members that are icount_get(). */
static bool replace_clocks(void)
{
    int64_t (*const ours[])(void) = {turns_now_ns, guest_cycles};
    int64_t (**members)(void) = cpus_get_accel();
    int replaced = 0;

    for (int i = 0; i < ACCELERATOR_WORDS && replaced < 2; i++)
        if (members[i] == icount_get)
            members[i] = ours[replaced++];
    return replaced == 2;
}

bool turns_start(void)
{
    pthread_t nudger;

    cores_thread = pthread_self();
    link_ask_for_short_slices();
    for (unsigned core = 0; core < machine.nr_cores; core++)
        halted[core] = true;
    return replace_clocks() && pthread_create(&nudger, NULL, nudge, NULL) == 0;
}
