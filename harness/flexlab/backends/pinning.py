"""Finds a machine's caches and physical cores, and pins each virtual CPU to a core of its own."""

import functools
import os
import re
from collections.abc import Callable, Iterable, Sequence
from itertools import accumulate, pairwise
from pathlib import Path

CPUS = "/sys/devices/system/cpu"
EFFICIENCY_CORES = "/sys/devices/cpu_atom/cpus"
# A core whose highest clock is below this share of the best is of a slower kind, as Zen's compact
# ones are. Cores of one kind differ by a few percent.
SAME_KIND = 0.85
# This option makes QEMU name the thread of each virtual CPU.
NAMED_THREADS = ["-name", "debug-threads=on"]

# Gives the text of one of a machine's files, or "" if there is none.
Read = Callable[[str], str]


def cpu_list(text: str) -> list[int]:
    """Parses the kernel's form of a list of CPUs, such as 0-3,8."""
    ranges = re.findall(r"(\d+)(?:-(\d+))?", text)
    return [cpu for low, high in ranges for cpu in range(int(low), int(high or low) + 1)]


def whole_cores(allowed: Iterable[int], read: Read) -> list[int]:
    """Returns one CPU of each physical core of the fastest kind, grouped by package."""
    cpus, slow = sorted(allowed), cpu_list(read(EFFICIENCY_CORES))
    cpus = [cpu for cpu in cpus if cpu not in slow] or cpus
    clocks = {cpu: int(read(f"{CPUS}/cpu{cpu}/cpufreq/cpuinfo_max_freq") or 0) for cpu in cpus}
    packages: dict[str, dict[str, int]] = {}
    for cpu in (cpu for cpu in cpus if clocks[cpu] >= SAME_KIND * max(clocks.values())):
        cores = packages.setdefault(read(f"{CPUS}/cpu{cpu}/topology/physical_package_id"), {})
        cores.setdefault(read(f"{CPUS}/cpu{cpu}/topology/thread_siblings_list") or str(cpu), cpu)
    return [cpu for cores in packages.values() for cpu in cores.values()]


def caches(read: Read) -> dict[str, dict[str, int]]:
    """Returns the first CPU's caches, with the names and keys of a machine file."""
    found, files = {}, ("level", "type", "size", "ways_of_associativity")
    for index in range(4):
        level, kind, size, ways = (read(f"{CPUS}/cpu0/cache/index{index}/{file}") for file in files)
        if size and int(ways or 0):
            name = f"l{level}{kind[0].lower()}".removesuffix("u")
            found[name] = {"kib": int(size.removesuffix("K")), "ways": int(ways)}
    return found


def read_here(path: str) -> str:
    return Path(path).read_text().strip() if Path(path).exists() else ""


@functools.cache
def own_cores() -> list[int]:
    """Returns one CPU of each fast physical core that this process may use."""
    return whole_cores(os.sched_getaffinity(0), read_here)


def share_out(cores: Sequence[int], wanted: Sequence[int]) -> list[Sequence[int]]:
    """Returns the cores for each guest, or nothing if there are too few.

    Any spare cores are the first ones, since those take most of the host's interrupts.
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
