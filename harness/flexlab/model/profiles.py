"""What a simulator counted in each function, without its callees."""

import csv
import io
import re
from collections import Counter

# Counts by function. Kernel functions have plain names, and `user_function` names the others.
Profile = dict[str, Counter[str]]

COLUMNS = (
    *("cycles", "instructions"),
    *("l1i_misses", "l1d_misses", "l2_misses", "l3_misses", "branch_misses"),
)
# Addresses that belong to no known object.
USER, KERNEL = "(user mode)", "(kernel mode)"
IN_OBJECT = re.compile(r"(?:(.*) )?\[([^][]+)\]")
HEADING = re.compile(rf"^function((?: +(?:{'|'.join(COLUMNS)}))+) +share\n", re.MULTILINE)

# Groups of kernel functions that are the overhead of a call, not its work. The first match counts.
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


def user_function(file: str, function: str | None) -> str:
    """Returns a name such as `malloc [libc.so.6]`, or `[libc.so.6]` if there is no symbol."""
    return f"{function} [{file}]" if function else f"[{file}]"


def frames(name: str) -> tuple[str, ...]:
    """The mode, and then the object and the function as far as they are known."""
    if name in (USER, KERNEL):
        return ("user" if name == USER else "kernel",)
    if match := IN_OBJECT.fullmatch(name):
        return ("user", *filter(None, (match[2], match[1])))
    return "kernel", "vmlinux", name


def overheads(profile: Profile) -> Counter[str]:
    """Sums the kernel's cycles for each group of OVERHEADS, without the functions' callees."""
    sums = Counter({f"profile_{group}_cycles": 0 for group in OVERHEADS})
    for name, counts in profile.items():
        group = next((g for g, pattern in OVERHEADS.items() if pattern.match(name)), None)
        if group and frames(name)[0] == "kernel":
            sums[f"profile_{group}_cycles"] += counts["cycles"]
    return sums


def as_csv(profile: Profile) -> str:
    """A row for every function, the costliest first."""
    columns = [column for column in COLUMNS if any(column in row for row in profile.values())]
    rows = [(name, *(round(row[column]) for column in columns)) for name, row in profile.items()]
    rows.sort(key=lambda row: row[1:], reverse=True)
    csv.writer(text := io.StringIO(), lineterminator="\n").writerows(
        [("function", *columns), *rows]
    )
    return text.getvalue()


def from_csv(text: str) -> Profile:
    rows = csv.DictReader(io.StringIO(text))
    return {row.pop("function"): Counter({k: int(n) for k, n in row.items()}) for row in rows}


def from_raw(text: str) -> Profile:
    """Sums the tables of functions in raw output, for a sample that names no profile file."""
    profile: Profile = {}
    for heading in HEADING.finditer(text):
        columns = heading[1].split()
        row = re.compile(rf"(\S.*?)((?: +\d+){{{len(columns)}}}) +[\d.]+%")
        for line in text[heading.end() :].splitlines():
            if not (match := row.fullmatch(line)):
                break
            counts = dict(zip(columns, map(int, match[2].split()), strict=True))
            profile.setdefault(match[1], Counter()).update(counts)
    return profile


def as_folded(profile: Profile, column: str = "cycles") -> str:
    """Folded stacks, which flamegraph.pl and speedscope open."""
    stacks = ((";".join(frames(name)), round(row[column])) for name, row in profile.items())
    return "".join(f"{stack} {count}\n" for stack, count in sorted(stacks) if count)
