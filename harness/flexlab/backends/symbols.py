"""Names the functions that a guest's addresses lie in. The files are read on the host."""

import re
import subprocess
import tempfile
from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import NamedTuple

from elftools.elf.constants import SH_FLAGS
from elftools.elf.elffile import ELFFile

from flexlab.backends.base import Machine
from flexlab.build import Guest
from flexlab.build.commands import run
from flexlab.model import profiles
from flexlab.model.profiles import Profile

KERNEL_START = 1 << 63
# Lists only executable mappings, since each byte from a simulated guest costs time.
LIST_MAPS = "grep -hs '^[^ ]* ..x' /proc/[0-9]*/maps"
MAPPED = re.compile(r"^(\w+)-(\w+) ..x. (\w+) \S+ \d+ *(.*)$", re.MULTILINE)
LIST_SYMBOLS = ["readelf", "--syms", "--wide", "--demangle"]
# A symbol's address, size, section and name. Those of sections and files name no code.
SYMBOL = re.compile(
    r"^ *\d+: (\w+) +(\w+) (?:FUNC|IFUNC|NOTYPE|OBJECT) +\w+ +\w+ +(\d+) (.+)$", re.MULTILINE
)
# A symbol's version, or the compiler's name for a part or a copy of a function.
SUFFIX = re.compile(r"@.*| \[clone .*|\.(cold|part|isra|constprop|lto_priv|localalias)\b.*")


class Region(NamedTuple):
    """A line of /proc/PID/maps."""

    start: int
    end: int
    offset: int
    path: str


def _preference(name: str) -> tuple[bool, int, int, str]:
    """A sort key for the names of one address: a system call's first, and then the plainest."""
    return not name.startswith("__x64_sys_"), len(name) - len(name.lstrip("_")), len(name), name


class Functions:
    """The functions of one ELF file."""

    def __init__(self, elf: Path) -> None:
        with ELFFile.load_from_path(str(elf)) as file:
            flags = (section["sh_flags"] for section in file.iter_sections())
            code = {number for number, flag in enumerate(flags) if flag & SH_FLAGS.SHF_EXECINSTR}
            loaded = file.iter_segments("PT_LOAD")
            self._segments = [(s["p_offset"], s["p_vaddr"], s["p_filesz"]) for s in loaded]
        # pyelftools would take seconds over the kernel's symbols, at every start.
        table = subprocess.check_output([*LIST_SYMBOLS, elf], text=True, errors="replace")
        listed = [
            (int(address, 16), int(size, 0), name)
            for address, size, section, name in SYMBOL.findall(table)
            if int(section) in code
        ]
        self.addresses = {name: address for address, _, name in listed}
        found = [(address, size, SUFFIX.sub("", name)) for address, size, name in listed]
        found.sort(key=lambda symbol: (symbol[0], -symbol[1], _preference(symbol[2])))

        # Labels and aliases within a function belong to it.
        self._symbols: list[tuple[int, int, str]] = []
        covered = 0
        for start, size, name in found:
            if start >= covered:
                self._symbols.append((start, size, name))
                covered = start + max(size, 1)
        self._starts = [start for start, _, _ in self._symbols]

    def at(self, address: int) -> str | None:
        """Returns the function at an address. A label has no size, and reaches the next symbol."""
        if not (after := bisect_right(self._starts, address)):
            return None
        start, size, name = self._symbols[after - 1]
        inside = address < start + size if size else after < len(self._starts)
        return name if inside else None

    def at_offset(self, offset: int) -> str | None:
        for start, address, size in self._segments:
            if start <= offset < start + size:
                return self.at(offset - start + address)
        return None


@cache
def of_kernel(vmlinux: Path) -> Functions:
    return Functions(vmlinux)


@cache
def _on_disk(disk: Path, path: str) -> Functions | None:
    """Returns the functions of a file in the disk image, or None if it has no such ELF file."""
    if not path.startswith("/") or '"' in path:
        return None
    with tempfile.TemporaryDirectory() as scratch:
        copy = Path(scratch) / "elf"
        run("debugfs", "-R", f'dump "{path}" "{copy}"', disk)
        if not copy.exists():
            return None
        with copy.open("rb") as file:
            return Functions(copy) if file.read(4) == b"\x7fELF" else None


def parse_maps(text: str) -> list[Region]:
    rows = set(MAPPED.findall(text))
    return [Region(int(low, 16), int(high, 16), int(at, 16), path) for low, high, at, path in rows]


def _user_function(address: int, maps: list[Region], disk: Path) -> str:
    places = {(r.path, address - r.start + r.offset) for r in maps if r.start <= address < r.end}
    # Mappings are randomised, so two processes rarely have different code at one address. If they
    # do, we cannot tell which ran.
    if len(places) != 1:
        return profiles.USER
    path, offset = places.pop()
    functions = _on_disk(disk, path)
    file = re.sub(r"[][;]", "", path.rpartition("/")[2]) or "anonymous"
    return profiles.user_function(file, functions.at_offset(offset) if functions else None)


def resolve(
    counts: Mapping[int, Counter[str]], vmlinux: Path, disk: Path, maps: list[Region]
) -> Profile:
    profile: Profile = defaultdict(Counter)
    kernel = of_kernel(vmlinux)
    for address, counted in counts.items():
        if address >= KERNEL_START:
            profile[kernel.at(address) or profiles.KERNEL].update(counted)
        else:
            profile[_user_function(address, maps, disk)].update(counted)
    return dict(profile)


def profile(counts: Mapping[int, Counter[str]], machine: Machine, guest: Guest) -> Profile:
    """Sums counts by address into functions. Programs that have exited go to `profiles.USER`."""
    if not counts:
        return {}
    # Listing the maps is work for the guest, so counting must have ended by now.
    maps = parse_maps(machine.run("sh", "-c", LIST_MAPS, check=False).stdout)
    return resolve(counts, guest.vmlinux, guest.disk, maps)
