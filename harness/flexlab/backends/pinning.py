"""Gives each virtual CPU a core of the host, which not even a sibling thread shares."""

import os
import re
from collections.abc import Iterable, Sequence
from itertools import accumulate, pairwise
from pathlib import Path

CPUS = Path("/sys/devices/system/cpu")
# QEMU then names the thread of each virtual CPU.
NAMED_THREADS = ["-name", "debug-threads=on"]


def whole_cores(allowed: Iterable[int], cpus: Path = CPUS) -> list[int]:
    """One CPU of each physical core. Those of one package stay together."""
    cores: dict[tuple[int, str], int] = {}
    for cpu in sorted(allowed):
        topology = cpus / f"cpu{cpu}/topology"
        package = int((topology / "physical_package_id").read_text())
        cores.setdefault((package, (topology / "thread_siblings_list").read_text()), cpu)
    return [cpu for _, cpu in sorted((package, cpu) for (package, _), cpu in cores.items())]


def share_out(cores: Sequence[int], wanted: Sequence[int]) -> list[Sequence[int]]:
    """The cores for each guest, or nothing if there are too few.

    The first ones are left over, since they take most of the host's interrupts.
    """
    if (start := len(cores) - sum(wanted)) < 0:
        return []
    return [cores[first:last] for first, last in pairwise(accumulate(wanted, initial=start))]


def pin(qemu_pid: int, cores: Sequence[int]) -> None:
    for task in Path(f"/proc/{qemu_pid}/task").iterdir():
        try:
            name = (task / "comm").read_text()
        except (FileNotFoundError, ProcessLookupError):
            continue  # one of the disk's threads, which come and go
        if found := re.match(r"CPU (\d+)/", name):
            os.sched_setaffinity(int(task.name), {cores[int(found[1])]})
