"""The cache model alone: patterns with known answers, and a plain reference. No guest is needed."""

import ctypes
import random
from collections import Counter, OrderedDict

import pytest

from flexlab.build import simulators
from flexlab.model import hardware, tallies

USER, KERNEL = range(2)
KERNEL_HALF = 0xFFFF800000000000
LINE, PAGE = 64, 4096
NEHALEM = hardware.load()
TINY = hardware.Hardware.model_validate(
    NEHALEM.model_dump()
    | {
        name: {"kib": kib, "ways": ways, "cycles": 1}
        for name, kib, ways in [("l1i", 1, 2), ("l1d", 1, 4), ("l2", 2, 4), ("l3", 9, 6)]
    }
    | {name: {"entries": 4, "ways": 2} for name in ("itlb", "dtlb", "large_itlb", "large_dtlb")}
    | {"tlb": {"entries": 12, "ways": 3}}
)


class Actor(ctypes.Structure):
    _fields_ = [("core", ctypes.c_uint32), ("mode", ctypes.c_int), ("tally", ctypes.c_void_p)]


class Page(ctypes.Structure):
    _fields_ = [("address", ctypes.c_uint64), ("frame", ctypes.c_uint64), ("large", ctypes.c_bool)]


class Model:
    """The real one."""

    def __init__(self, machine, cores=1):
        self.library = ctypes.CDLL(str(simulators.build() / "libmodel.so"))
        self.library.model_create.restype = ctypes.c_void_p
        numbers = [cores, *machine.geometry()]
        self.model = ctypes.c_void_p(
            self.library.model_create((ctypes.c_uint32 * len(numbers))(*numbers))
        )
        tally = ctypes.c_uint64 * len(tallies.FIELDS)
        self.tallies = {(core, mode): tally() for core in range(cores) for mode in (USER, KERNEL)}

    def actor(self, core, mode):
        return ctypes.byref(Actor(core, mode, ctypes.addressof(self.tallies[core, mode])))

    def fetch(self, address, core=0, mode=USER):
        self.library.model_fetch(self.model, self.actor(core, mode), ctypes.c_uint64(address))

    def access(self, address, store=False, core=0, mode=USER):
        self.library.model_access(
            self.model, self.actor(core, mode), ctypes.c_uint64(address), store
        )

    def translate(self, address, frame=0, large=False, fetch=False, core=0, mode=USER):
        page = ctypes.byref(Page(address, frame, large))
        self.library.model_translate(self.model, self.actor(core, mode), page, fetch)

    def flush(self, core=0, everything=False):
        self.library.model_flush_tlbs(self.model, core, everything)

    @property
    def counts(self):
        return +Counter(
            {
                (core, f"{tallies.MODES[mode]}_{field}"): value
                for (core, mode), tally in self.tallies.items()
                for field, value in zip(tallies.FIELDS, tally, strict=True)
            }
        )


class Reference:
    """The same rules, as plainly as they can be put."""

    def __init__(self, machine, cores):
        self.machine, self.cores = machine, range(cores)
        self.sets, self.counts = {}, Counter()

    def set_of(self, array, core, number):
        entries, ways = self.machine.shape(array)
        place = (array, None if array == "l3" else core, number % (entries // ways))
        return self.sets.setdefault(place, OrderedDict())

    def count(self, core, mode, field):
        self.counts[core, f"{tallies.MODES[mode]}_{field}"] += 1

    def hits(self, array, core, mode, key):
        """A key starts with the number that picks its set."""
        level, ways = array.removeprefix("large_"), self.set_of(array, core, key[0])
        hit = ways.pop(key, None) is not None
        ways[key] = mode
        if not hit:
            self.count(core, mode, f"{level}_misses")
        if len(ways) > self.machine.shape(array)[1]:
            victim, owner = ways.popitem(last=False)
            self.count(core, mode, f"{level}_evicts_{tallies.MODES[owner]}")
            if array == "l3":
                for inner, owner in self.remove(victim, self.cores):
                    self.count(core, mode, f"{inner}_evicts_{tallies.MODES[owner]}")
        return hit

    def remove(self, key, cores):
        found = [
            (array, self.set_of(array, core, key[0]).pop(key, None))
            for core in cores
            for array in ("l1i", "l1d", "l2")
        ]
        return [(array, owner) for array, owner in found if owner is not None]

    def fetch(self, address, core, mode):
        any(self.hits(array, core, mode, (address // LINE,)) for array in ("l1i", "l2", "l3"))

    def access(self, address, store, core, mode):
        key = (address // LINE,)
        any(self.hits(array, core, mode, key) for array in ("l1d", "l2", "l3"))
        for other in self.cores:
            if store and other != core and self.remove(key, [other]):
                self.count(core, mode, "invalidations")

    def translate(self, address, frame, large, fetch, core, mode):
        size, first = (512 * PAGE if large else PAGE), ("itlb" if fetch else "dtlb")
        key = (address // size, frame // size, fetch, address >= KERNEL_HALF)
        if not large:
            any(self.hits(array, core, mode, key) for array in (first, "tlb"))
        elif not self.hits(f"large_{first}", core, mode, key):
            self.count(core, mode, "tlb_misses")

    def flush(self, core, everything):
        for (array, owner, _), ways in self.sets.items():
            if "tlb" in array and owner == core:
                for key in [key for key in ways if everything or not key[-1]]:
                    del ways[key]


@pytest.mark.parametrize("seed", range(24))
def test_it_agrees_with_the_reference(seed):
    draw = random.Random(seed)
    cores, lines, pages = draw.choice([1, 2, 4]), draw.choice([40, 150, 600]), draw.choice([6, 40])
    model, reference = Model(TINY, cores), Reference(TINY, cores)
    for _ in range(6000):
        core, mode, coin = draw.randrange(cores), draw.randrange(2), draw.random() < 0.3
        address, large = draw.randrange(lines * LINE), draw.random() < 0.2
        size = 512 * PAGE if large else PAGE
        virtual = draw.randrange(pages * size) + draw.choice([0, KERNEL_HALF])
        frame = size * (draw.random() < 0.05)
        (name, *arguments), *_ = draw.choices(
            [
                ("fetch", address, core, mode),
                ("access", address, coin, core, mode),
                ("translate", virtual, frame, large, coin, core, mode),
                ("flush", core, coin),
            ],
            weights=[50, 100, 100, 1],
        )
        for side in (model, reference):
            getattr(side, name)(*arguments)
    assert model.counts == reference.counts
    assert len(model.counts) > 20


@pytest.mark.parametrize(("level", "kib"), [("l1d", 32), ("l2", 512), ("l3", 8192)])
def test_what_fits_misses_once(level, kib):
    model, lines = Model(NEHALEM), kib * 1024 // LINE
    for line in [*range(lines)] * 2:
        model.access(line * LINE)
    assert model.counts[0, f"user_{level}_misses"] == lines
    assert model.counts[0, f"user_{level}_evicts_user"] == 0


@pytest.mark.parametrize(("lines", "misses"), [(8, 8), (9, 90)])
def test_one_way_too_many_always_misses(lines, misses):
    model = Model(NEHALEM)
    for line in [*range(lines)] * 10:
        model.access(line * PAGE)
    assert model.counts[0, "user_l1d_misses"] == misses
    assert model.counts[0, "user_l2_misses"] == lines


@pytest.mark.parametrize(
    ("pages", "first", "walks"), [(64, 64, 64), (512, 1536, 512), (640, 1920, 1920)]
)
def test_page_strides(pages, first, walks):
    model = Model(NEHALEM)
    for page in [*range(pages)] * 3:
        model.translate(page * PAGE)
    assert (model.counts[0, "user_dtlb_misses"], model.counts[0, "user_tlb_misses"]) == (
        first,
        walks,
    )


@pytest.mark.parametrize(("store", "misses"), [(False, 1), (True, 10)])
def test_two_cores_share_a_line(store, misses):
    model = Model(NEHALEM, cores=2)
    for core in [0, 1] * 10:
        model.access(core * 8, store, core)
    assert model.counts[0, "user_l2_misses"] == model.counts[1, "user_l2_misses"] == misses
    assert (model.counts[0, "user_l3_misses"], model.counts[1, "user_l3_misses"]) == (1, 0)
    assert model.counts[1, "user_invalidations"] == (10 if store else 0)


def test_it_knows_whose_line_went():
    model = Model(NEHALEM)
    for way in range(8 + 10):
        model.access(way * PAGE, mode=USER if way < 8 else KERNEL)
    assert model.counts[0, "kernel_l1d_evicts_user"] == 8
    assert model.counts[0, "kernel_l1d_evicts_kernel"] == 2
