"""The timing model as gem5's likeness, on patterns whose cost is known. No guest is needed."""

import ctypes
import random
from ctypes import c_uint64

import pytest
from modelled import (
    ADD,
    BRANCH,
    CALL,
    CHASE,
    CODE,
    COPY,
    DATA,
    LINE,
    LOAD,
    LOCKED_ADD,
    MULTIPLY,
    PAGE,
    RETURN,
    STORE,
    TRAP,
    Core,
    changed,
    chase,
    library,
    scattered,
)

from flexlab.model import hardware

NEHALEM = hardware.load(hardware.GEM5S)
NO_PREFETCH = hardware.load("nehalem-no-prefetch")


@pytest.mark.parametrize(
    ("codes", "cycles"), [([*ADD.values()], 0.25), ([ADD["rax"]], 1), ([MULTIPLY], 4)]
)
def test_arithmetic_is_bound_by_the_width_or_by_its_operands(codes, cycles):
    cost = Core(NEHALEM).cost(lambda core, i: core.run(codes[i % len(codes)]))
    assert cost == pytest.approx(cycles, rel=0.01)


@pytest.mark.parametrize(("level", "kib"), [("l1d", 16), ("l2", 128), ("l3", 2048)])
def test_a_chase_takes_the_latency_of_the_cache_that_holds_it(level, kib):
    cost = Core(NO_PREFETCH).cost(chase, scattered(kib << 10))
    assert cost == pytest.approx(getattr(NEHALEM, level).cycles, rel=0.01)


def test_misses_overlap_unless_one_needs_another():
    # These fall in so few sets that no cache keeps them.
    places = scattered(32 << 20, 4 * PAGE)
    assert Core(NO_PREFETCH).cost(chase, places) == pytest.approx(NEHALEM.memory_cycles, rel=0.01)
    apart = Core(NO_PREFETCH).cost(lambda core, place: core.run(LOAD, load=place), places)
    assert apart == pytest.approx(NEHALEM.memory_cycles / 10, rel=0.01)


def test_a_miss_beyond_the_window_does_not_overlap():
    def cost(between):
        def step(core, place):
            core.run(LOAD, load=place)
            for _ in range(between):
                core.run(ADD["rcx"])

        return Core(NO_PREFETCH).cost(step, scattered(32 << 20, 32 * PAGE))

    assert cost(30) < NEHALEM.memory_cycles / 3
    assert cost(130) > NEHALEM.memory_cycles


def test_small_pages_beyond_the_tlb_cost_a_walk_each():
    def cost(pages):
        places = [DATA + page * PAGE + page % 64 * LINE for page in range(pages)]
        return Core(NO_PREFETCH).cost(lambda c, place: c.run(CHASE, load=place, base=0), places)

    assert cost(256) == pytest.approx(NEHALEM.l1d.cycles, rel=0.01)
    assert cost(1024) > NEHALEM.l2.cycles + 10


def test_prefetching_hides_part_of_a_stream_and_none_of_a_scatter():
    stream, scatter = range(DATA, DATA + (2 << 20), LINE), scattered(8 << 20, 4 * LINE)
    assert Core(NEHALEM).cost(chase, stream) < 0.6 * Core(NO_PREFETCH).cost(chase, stream)
    assert Core(NEHALEM).cost(chase, scatter) > 0.95 * Core(NO_PREFETCH).cost(chase, scatter)


def test_code_beyond_l1i_waits_for_l2_less_with_a_prefetcher():
    def line(core, start):
        for i, code in enumerate([*ADD.values()] * 4):
            core.run(code, at=start + 4 * i)

    def cost(machine, kib):
        return Core(machine).cost(line, range(CODE, CODE + (kib << 10), LINE))

    fits, miss = cost(NO_PREFETCH, 16), NEHALEM.l2.cycles - NEHALEM.l1i.cycles
    assert 4 <= fits <= 5
    assert cost(NO_PREFETCH, 128) >= fits + miss - 1
    assert cost(NEHALEM, 128) < cost(NO_PREFETCH, 128) - 2


def test_a_pattern_of_branches_is_learnt_and_a_coin_is_not():
    coin = random.Random(1)

    def cost(taken):
        return Core(NEHALEM).cost(
            lambda core, i: core.run(BRANCH, then=CODE + (18 if taken(i) else 2))
        )

    assert cost(lambda i: i % 3 == 0) < 1.1
    # Half of them go wrong, at about the pipeline's depth each.
    assert 6 < cost(lambda _: coin.random() < 0.5) < 12


def test_returns_are_foretold_up_to_sixteen_deep():
    def nest(depth):
        def step(core, _):
            for level in range(depth):
                core.run(CALL, at=CODE + 8 * level, then=CODE + 8 * level + 8)
            for level in reversed(range(depth)):
                core.run(RETURN, at=CODE + 8 * level + 13, then=CODE + 8 * level + 5)

        return Core(NEHALEM).cost(step, range(50))

    assert nest(16) == pytest.approx(2 * nest(8), rel=0.1)
    assert nest(24) > nest(16) + 8 * 14


def test_a_traps_cost_is_the_machine_files():
    def cost(trap_cycles):
        core = Core(changed(NEHALEM, format=1, trap_cycles=trap_cycles))
        return core.cost(lambda core, _: [core.run(code) for code in TRAP], range(100))

    assert cost(509) - cost(209) == pytest.approx(300, abs=2)
    # Linux's own entry and exit code takes more than this.
    assert cost(100) == cost(150)


def test_a_locked_instruction_waits_for_the_store_before_it():
    def cost(code, places):
        def step(core, place):
            core.run(STORE, store=place)
            core.run(code, load=CODE + PAGE)

        return Core(NO_PREFETCH).cost(step, places)

    near, far = [DATA] * 500, scattered(2 << 20)
    assert cost(LOCKED_ADD, near) > cost(LOAD, near) + 10
    assert cost(LOCKED_ADD, far) > cost(LOCKED_ADD, near) + 0.8 * NEHALEM.l3.cycles


def test_a_string_copy_costs_by_its_length():
    def cost(size):
        def step(core, _):
            for at in range(0, size, 8):
                more = CODE if at + 8 < size else None
                core.run(COPY, then=more, load=DATA + at, store=DATA + 2 * PAGE + at)

        return Core(NEHALEM).cost(step, range(10))

    assert cost(4096) - cost(2048) == pytest.approx(2 * (cost(2048) - cost(1024)), rel=0.05)
    assert 1 <= (cost(4096) - cost(2048)) / 256 <= 4


@pytest.mark.parametrize("written", [False, True])
def test_a_line_that_another_core_wrote_has_to_come_over(written):
    reader = Core(NO_PREFETCH)
    other = Core(NO_PREFETCH, beside=reader)

    def step(core, _):
        other.run(STORE, store=DATA) if written else other.run(LOAD, load=DATA)
        chase(core, DATA)

    cost = reader.cost(step)
    assert cost >= NEHALEM.l3.cycles if written else cost == NEHALEM.l1d.cycles


def test_a_devices_register_is_slow_to_read():
    def step(core, _):
        op = core.decoded(LOAD)
        library().core_begin(core.core, ctypes.byref(op))
        library().core_access_device(core.core, 300, False)
        library().core_end(core.core, c_uint64(CODE))

    assert 300 <= Core(NEHALEM).cost(step) < 320
