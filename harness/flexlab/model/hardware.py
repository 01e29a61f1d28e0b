"""Machine files: the processor that a simulating backend models. nehalem.toml explains the keys."""

import functools
import re
from collections.abc import Callable
from itertools import pairwise
from operator import attrgetter
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, StrictInt, model_validator

from flexlab import ui
from flexlab.abilities import Abilities
from flexlab.errors import FlexlabError, unknown
from flexlab.model import tomlfile
from flexlab.model.tomlfile import Table, read_toml

FORMAT = 2
DIRECTORY = Path(__file__).parents[1] / "machines"
DEFAULT, GEM5S, HOST = "nehalem", "nehalem-gem5", "host"
# What the records of format 1 call their default machine.
FIRST_TITLE = "the papers' Core i7, with 512 KB of L2"
# The caches and TLBs, in the order of harness/simulators/model.h.
ARRAYS = ("l1i", "l1d", "l2", "l3", "itlb", "dtlb", "tlb", "large_itlb", "large_dtlb")
FIRST_KEYS = ("ghz", "line_bytes", "memory_cycles", *ARRAYS)
# In each of these sequences of keys, no value may be less than the one before it.
ORDERS = (
    ("l1d.cycles", "l2.cycles", "l3.cycles", "memory_cycles"),
    ("l1d.kib", "l2.kib", "l3.kib"),
    ("l1i.kib", "l3.kib"),
    ("costs.entry_code", "trap_cycles"),
)
LARGEST = {"memory_cycles": 100_000, "trap_cycles": 100_000} | {f"{a}.ways": 1024 for a in ARRAYS}
# The keys that cannot be set on gem5, and so take their values from the machine GEM5S.
FIXED_ON_GEM5: dict[str, Any] = {
    **dict.fromkeys(("cpu", "trap_cycles", "nic", "tlb_levels", "pcid", "costs"), True),
    "core": {"micro_ops", "micro_op_cache", "fetch_ahead", "string_bytes", "early_stores"},
    "predictor": {"target_ways"},
    "prefetchers": {"instructions"},
}
# The end of the title of a machine that was measured as HOST.
MEASURED = ", as measured"

_say_once = functools.cache(ui.say)

Keys = dict[str, Any]
Positive = Annotated[StrictInt, Field(ge=1, le=1 << 20)]
Cycles = Annotated[StrictInt, Field(ge=0, le=10_000)]
Width = Annotated[StrictInt, Field(ge=1, le=16)]
Lines = Annotated[StrictInt, Field(ge=0, le=16)]
# The limits of Queue and Entries are in harness/simulators/timing/processor.h too.
Queue = Annotated[StrictInt, Field(ge=1, le=256)]
Entries = Annotated[StrictInt, Field(ge=16, le=65536)]


def _no_boolean(value: object) -> object:
    return str(value) if isinstance(value, bool) else value


class Cache(Table):
    kib: Positive
    ways: Positive
    cycles: Positive


class Tlb(Table):
    entries: Positive
    ways: Positive


class Core(Table):
    micro_ops: Literal["fused", "gem5"]
    width: Width
    decode_width: Width
    issue_width: Width
    window: Annotated[StrictInt, Field(ge=16, le=2048)]
    issue_queue: Queue
    load_queue: Queue
    store_queue: Queue
    l1d_misses: Queue
    fetch_queue: Queue
    fetch_ahead: Annotated[StrictInt, Field(ge=0, le=256)]
    micro_op_cache: Annotated[StrictInt, Field(ge=0, le=65536, multiple_of=64)]
    string_bytes: Annotated[StrictInt, Field(ge=0, le=64, multiple_of=8)]
    early_stores: bool


class Predictor(Table):
    kind: Literal["tage", "tournament"]
    entries: Entries
    tables: Annotated[StrictInt, Field(ge=1, le=8)]
    history: Annotated[StrictInt, Field(ge=1, le=64)]
    targets: Entries
    target_ways: Width
    indirect: Annotated[Entries, Field(multiple_of=2)]
    returns: Queue


class Prefetchers(Table):
    l1i_lines: Lines
    l2_lines: Lines
    strides: Annotated[StrictInt, Field(ge=0, le=256)]
    instructions: bool


class Costs(Table):
    line_fetch: Cycles
    mispredict: Cycles
    redecode: Cycles
    store: Cycles
    forward: Cycles
    second_tlb: Cycles
    page_walk: Cycles
    drain: Cycles
    locked: Cycles
    system: Cycles
    interrupt: Cycles
    string: Cycles
    entry_code: Cycles


class Hardware(Table):
    format: StrictInt
    title: Annotated[str, Field(min_length=1)]
    cpu: Annotated[str, Field(pattern=r"^\w[\w.,=+-]*$", max_length=400)]
    ghz: Annotated[float, Field(ge=0.01, le=20), BeforeValidator(_no_boolean)]
    line_bytes: Annotated[StrictInt, Field(ge=16, le=4096)]
    memory_cycles: Positive
    trap_cycles: Positive
    nic: Literal["virtio", "e1000"]
    prefetch: bool = True
    tls_traps: bool = False
    tlb_levels: Annotated[StrictInt, Field(ge=1, le=2)]
    pcid: bool
    l1i: Cache
    l1d: Cache
    l2: Cache
    l3: Cache
    itlb: Tlb
    dtlb: Tlb
    tlb: Tlb
    large_itlb: Tlb
    large_dtlb: Tlb
    core: Core
    predictor: Predictor
    prefetchers: Prefetchers
    costs: Costs

    def shape(self, array: str) -> tuple[int, int]:
        """Returns the entries and the ways of a cache or TLB."""
        part: Cache | Tlb = getattr(self, array)
        entries = part.entries if isinstance(part, Tlb) else part.kib * 1024 // self.line_bytes
        return entries, part.ways

    def geometry(self) -> list[int]:
        """The line's bits, and then the sets and ways of each array, as the model takes them."""
        shapes = map(self.shape, ARRAYS)
        numbers = (number for entries, ways in shapes for number in (entries // ways, ways))
        return [self.line_bytes.bit_length() - 1, *numbers]

    @model_validator(mode="after")
    def _check(self) -> Self:
        powers = {"line_bytes": self.line_bytes, "predictor.entries": self.predictor.entries}
        for key in (key for key in powers if powers[key].bit_count() != 1):
            raise ValueError(f"{key} is {powers[key]}, which is not a power of two")
        shapes = {array: self.shape(array) for array in ARRAYS}
        shapes["predictor.targets"] = self.predictor.targets, self.predictor.target_ways
        for array, (entries, ways) in shapes.items():
            if entries % ways or not entries:
                raise ValueError(f"{array} has {entries / ways:g} sets, which is no whole number")
        # Files of format 1 may have any sizes and latencies.
        for keys in () if self.format == 1 else ORDERS:
            for part, whole in pairwise(keys):
                least, given = (attrgetter(key)(self) for key in (part, whole))
                if given < least:
                    raise ValueError(f"{whole} is {given}, but must be at least {part} ({least})")
        for key, most in () if self.format == 1 else LARGEST.items():
            if (given := attrgetter(key)(self)) > most:
                raise ValueError(f"{key} is {given}, and the limit is {most}")
        return self

    def is_inert(self, key: str) -> bool:
        """Whether changing `key` would leave the processor as it is."""
        inert = {
            "format|title": True,
            r"predictor\.(tables|history)": self.predictor.kind != "tage",
            r"prefetchers\.(l1i_lines|l2_lines|strides)": not self.prefetch,
        }
        return any(re.fullmatch(pattern, key) for pattern in inert if inert[pattern])


def shipped() -> dict[str, Path]:
    return {path.stem: path for path in sorted(DIRECTORY.glob("*.toml"))}


def merged(base: Keys, changes: Keys) -> Keys:
    """Applies `changes` to `base`. A nested table replaces only the keys that it has."""
    lowered = {key.lower(): value for key, value in changes.items()}
    if len(lowered) < len(changes):
        raise FlexlabError(f"two of the keys {', '.join(changes)} differ only in case")
    both = (key for key in lowered if type(lowered[key]) is type(base.get(key)) is dict)
    return base | lowered | {key: merged(base[key], lowered[key]) for key in both}


@functools.cache
def _own_keys(name: str) -> Keys:
    return {key: value for key, value in read_toml(shipped()[name]).items() if key != "like"}


def title(name: str) -> str:
    return str(_own_keys(name)["title"])


def _of_format_1(base: Keys, data: Keys, core: str = GEM5S) -> Keys:
    """Completes a machine of format 1, which describes only memory, with the keys of `core`."""
    unsaid = {key: value for key, value in _own_keys(DEFAULT).items() if key not in FIRST_KEYS}
    return merged(merged(unsaid | base, {} if core == DEFAULT else _own_keys(core)), data)


def upgraded(stored: Keys, able: Abilities) -> Keys:
    """Converts a stored machine to the current format."""
    given = {key: value for key, value in stored.items() if value not in (None, FIRST_TITLE)}
    core = GEM5S if able.counts_cycles else DEFAULT
    return stored if "core" in stored else _of_format_1({}, given, core)


def on_gem5(machine: Hardware) -> Hardware:
    """Returns the machine with gem5's trap, microcode, TLB and NIC.

    A machine with Nehalem's branch predictor gets gem5's predictor too.
    """
    own = machine.model_dump(exclude=FIXED_ON_GEM5)
    own |= {"predictor": {}} if machine.predictor == load().predictor else {}
    if (likeness := validated(merged(load(GEM5S).model_dump(), own), machine.title)) == machine:
        return machine
    return likeness.model_copy(update={"title": f"gem5's likeness of {machine.title}"})


def _read(path: Path, known: Callable[[str], dict[str, Path]]) -> Keys:
    data = merged({"format": 1, "title": path.stem}, read_toml(path))
    if (version := data["format"]) not in (1, FORMAT):
        raise FlexlabError(f"{path} has format {version!r}, but this flexlab reads 1 and {FORMAT}")
    like = str(data.get("like", "")).lower()
    if like and like not in known(like):
        raise FlexlabError(f"{path}: like: {unknown('machine', like, [*shipped(), HOST])}")
    base = _read(known(like)[like], known) if like else {}
    is_old = version == 1 and (not like or like.startswith(DEFAULT))
    if is_old and like in (DEFAULT, f"{DEFAULT}-256k"):
        _say_once(f"{path} has format 1, and so gem5's core and trap. For {like}'s, set format = 2")
    whole = _of_format_1(base, data) if is_old else merged(base, data | {"format": FORMAT})
    return {key: value for key, value in whole.items() if key != "like"}


def validated(data: Keys, origin: str) -> Hardware:
    return tomlfile.validated(Hardware, data, origin)


def load(
    name: str = DEFAULT, directory: Path = Path(), host: Callable[[], Path] | None = None
) -> Hardware:
    """Loads a shipped machine or a file. `host` measures this machine, and returns its file."""

    def known(wanted: str) -> dict[str, Path]:
        return shipped() | ({HOST: host()} if host and wanted == HOST else {})

    path = known(name.lower()).get(name.lower(), directory / name)
    if not path.is_file():
        if name.lower().endswith(".toml") or "/" in name:
            raise FlexlabError(f"there is no machine file {name}")
        raise FlexlabError(unknown("machine", name, [*shipped(), HOST]))
    return validated(_read(path, known), str(path))
