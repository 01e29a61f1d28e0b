"""Where the cycles went, from gem5's trace of each function that a core enters."""

import re
from collections import Counter
from collections.abc import Iterable

ENTRY = re.compile(r"(\d+): (\S+) \((\d+)\)\n")
USER = "(user mode)"
# gem5 names a user address by the nearest symbol below it, and Linux has this one down there.
LOWEST_SYMBOL = "phys_startup_64"
SHOWN = 60
# What it costs to get a call made, as against making it. The first pattern that matches counts.
OVERHEADS = {
    "flexsc": re.compile(r"(__x64_sys_)?flexsc_"),
    "entry": re.compile(
        r"entry_SYS|do_syscall_64|syscall_(exit|return|trace_enter)|do_arch_prctl|__x64_sys_arch_prctl"
    ),
    "scheduler": re.compile(
        r"_*(switch_to|schedule|update_load_avg|update_curr|update_rq_clock|update_deadline)"
        r"|_*(enqueue|dequeue|pick|pick_next|put_prev|set_next|requeue_delayed)_(task|entit|eevdf)"
        r"|finish_task_switch|try_to_wake_up|ttwu_|(check_)?preempt_wakeup|wakeup_preempt"
        r"|avg_vruntime|vruntime_eligible|switch_mm|asm_load_gs_index|save_fpregs|(native_)?sched_clock"
        r"|rcu_note_context_switch|__rseq_handle|__task_rq_lock"
    ),
}


def cycles_by_function(
    trace: Iterable[str], spans: list[tuple[int, int]], cycle_ticks: int
) -> Counter[str]:
    """Within the `spans` of ticks. gem5 knows only the kernel's symbols."""
    ticks: Counter[str] = Counter()
    for match in filter(None, map(ENTRY.fullmatch, trace)):
        began, name, length = int(match[1]), match[2], int(match[3])
        for start, end in spans:
            if began < end and began + length > start:
                inside = min(began + length, end) - max(began, start)
                ticks[USER if name.startswith(("0x", LOWEST_SYMBOL)) else name] += inside
    return Counter({name: count // cycle_ticks for name, count in ticks.items()})


def overheads(cycles: Counter[str]) -> Counter[str]:
    """By name alone, so the locks and copies that these functions call are left out."""
    sums = Counter({f"profile_{group}_cycles": 0 for group in OVERHEADS})
    for name, count in cycles.items():
        if group := next((g for g, pattern in OVERHEADS.items() if pattern.match(name)), None):
            sums[f"profile_{group}_cycles"] += count
    return sums


def as_text(cycles: Counter[str]) -> str:
    """A function's own cycles, without those of its callees."""
    total = max(cycles.total(), 1)
    rows = (f"{name:44}{n:>12}{n / total:>8.1%}\n" for name, n in cycles.most_common(SHOWN))
    return f"{'function':44}{'cycles':>12}{'share':>8}\n{''.join(rows)}"
