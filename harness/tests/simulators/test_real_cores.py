"""The parts of the timing model that gem5 lacks, on patterns whose cost is known."""

import ctypes
import random
from ctypes import c_uint8, c_uint64

import pytest
from modelled import (
    ADD,
    BRANCH,
    CALL,
    CHASE,
    CODE,
    COPY,
    DATA,
    DIRECT_MAP,
    LINE,
    LOAD,
    PAGE,
    RETURN,
    STORE,
    Core,
    changed,
    chase,
    library,
    scattered,
)

from flexlab.model import hardware

NEHALEM, ZEN4 = (changed(hardware.load(name), prefetch=False) for name in ("nehalem", "zen4"))
GEM5S = hardware.load("nehalem-no-prefetch")
# Each writes a register of its own, and waits for nothing.
MOVES = [f"48 89 {modrm}" for modrm in ("d8", "d9", "da", "de")]
PUSH, COMPARE, ADD_LOADED, JUMP, INDIRECT_JUMP = "53", "48 39 d8", "48 03 0b", "eb 3e", "ff e3"
# These fall in so few sets that no cache keeps them.
FAR = scattered(32 << 20, 32 * PAGE)


def line_of_code(core, start):
    for i, code in enumerate(MOVES * 4):
        core.run(code, at=start + 4 * i)


@pytest.mark.parametrize("width", [2, 4, 6, 8])
def test_independent_instructions_go_at_the_width(width):
    core = Core(changed(NEHALEM, core={"width": width, "decode_width": 8}))
    assert core.cost(lambda c, i: c.run(MOVES[i % 4])) == pytest.approx(1 / width, rel=0.01)


@pytest.mark.parametrize(
    ("codes", "fused", "unfused"), [([PUSH], 1, 2), ([ADD_LOADED], 1, 2), ([COMPARE, BRANCH], 1, 4)]
)
def test_a_real_core_has_fewer_micro_operations(codes, fused, unfused):
    def count(machine):
        core = Core(changed(machine, core={"width": 1, "decode_width": 1}))
        return core.cost(lambda core, _: [core.run(code) for code in codes])

    assert (count(NEHALEM), count(GEM5S)) == pytest.approx((fused, unfused), rel=0.01)


@pytest.mark.parametrize(("window", "overlapping"), [(96, 1), (320, 4)])
def test_as_many_misses_overlap_as_the_window_holds(window, overlapping):
    def step(core, place):
        core.run(LOAD, load=place)
        for i in range(99):
            core.run(MOVES[1 + i % 3])

    cost = Core(changed(NEHALEM, core={"window": window})).cost(step, FAR)
    assert cost == pytest.approx(NEHALEM.memory_cycles / overlapping, rel=0.1)


@pytest.mark.parametrize("buffers", [3, 24])
def test_no_more_misses_overlap_than_there_are_buffers(buffers):
    core = Core(changed(NEHALEM, core={"l1d_misses": buffers}))
    cost = core.cost(lambda core, place: core.run(LOAD, load=place), FAR)
    assert cost == pytest.approx(NEHALEM.memory_cycles / buffers, rel=0.05)


@pytest.mark.parametrize(
    ("core", "overlapping"), [({"early_stores": False}, 1), ({}, 10), ({"store_queue": 5}, 5)]
)
def test_stores_that_start_early_miss_together(core, overlapping):
    cost = Core(changed(NEHALEM, core=core)).cost(lambda c, place: c.run(STORE, store=place), FAR)
    assert cost == pytest.approx(NEHALEM.memory_cycles / overlapping, rel=0.05)


@pytest.mark.parametrize("machine", [NEHALEM, ZEN4])
def test_a_fast_string_moves_its_width_each_cycle(machine):
    def cost(size):
        def step(core, _):
            for at in range(0, size, 8):
                more = CODE if at + 8 < size else None
                core.run(COPY, then=more, load=DATA + at, store=DATA + 2 * PAGE + at)
            core.run(ADD["rax"], at=CODE + 3)

        return Core(machine).cost(step, range(20 + 8192 // size))

    assert cost(4096) - cost(2048) == pytest.approx(2048 / machine.core.string_bytes, rel=0.25)
    assert cost(8) == pytest.approx(machine.costs.string, abs=2)


@pytest.mark.parametrize(("pages", "cost"), [(32, None), (256, "second_tlb"), (2048, "page_walk")])
def test_a_translation_costs_by_the_level_that_has_it(pages, cost):
    # Every page is the same frame, so that each load finds its line in L1d.
    def step(core, page):
        core.run(CHASE, load=DATA, base=page * PAGE)

    extra = getattr(NEHALEM.costs, cost) if cost else 0
    assert Core(NEHALEM).cost(step, range(pages)) == pytest.approx(4 + extra, rel=0.01)


@pytest.mark.parametrize(("kib", "level"), [(1200, "l2"), (1440, "l3")])
def test_a_cache_of_any_size_holds_just_that_much(kib, level):
    machine = changed(NEHALEM, l2={"kib": 1280, "ways": 8}, l3={"kib": 30 << 10, "ways": 12})
    cost = Core(machine).cost(chase, scattered(kib << 10))
    assert cost == pytest.approx(getattr(machine, level).cycles, rel=0.01)


@pytest.mark.parametrize(("entries", "width"), [(4096, 6), (0, 4), (64, 4)])
def test_code_in_the_cache_of_micro_operations_needs_no_decoder(entries, width):
    core = Core(changed(ZEN4, core={"micro_op_cache": entries}))
    cost = core.cost(line_of_code, range(CODE, CODE + (8 << 10), LINE), passes=3)
    assert cost == pytest.approx(16 / width, rel=0.03)


def test_fetching_ahead_hides_l2_unless_the_targets_are_unknown():
    lines = [CODE + place - DATA for place in scattered(128 << 10)]

    def step(core, i):
        core.run(JUMP, at=lines[i], then=lines[(i + 1) % len(lines)])

    def cost(ahead, targets):
        core = {"fetch_ahead": ahead, "micro_op_cache": 0}
        predictor = {"targets": targets, "target_ways": 4}
        machine = changed(ZEN4, core=core, predictor=predictor)
        return Core(machine).cost(step, range(len(lines)), passes=3)

    miss = ZEN4.l2.cycles - ZEN4.l1d.cycles
    # A count of sets that is odd spreads branches that are a line apart.
    assert cost(0, 4 * 4095) == pytest.approx(1 + miss, rel=0.05)
    assert cost(24, 4 * 4095) == pytest.approx(1, rel=0.05)
    assert cost(24, 16) >= ZEN4.costs.redecode + miss / 2


def in_a_loop(turns):
    def step(core, i):
        taken = (i + 1) % turns
        core.run(BRANCH, then=CODE if taken else None)
        if not taken:
            core.run(JUMP, at=CODE + 2, then=CODE)

    return step


@pytest.mark.parametrize(
    ("machine", "turns", "wrong"),
    [(NEHALEM, 12, 0), (NEHALEM, 40, 1), (ZEN4, 40, 0), (ZEN4, 90, 1)],
)
def test_tage_foretells_a_loops_end_within_its_history(machine, turns, wrong):
    each_loop = turns * Core(machine).cost(in_a_loop(turns), range(50 * turns))
    assert round((each_loop - turns) / machine.costs.mispredict) == wrong


def test_tage_cannot_foretell_a_coin():
    coin = random.Random(1)
    cost = Core(ZEN4).cost(lambda c, _: c.run(BRANCH, then=CODE + 2 + 16 * coin.randrange(2)))
    assert cost == pytest.approx(1 + ZEN4.costs.mispredict / 2, rel=0.15)


@pytest.mark.parametrize(("ways", "known"), [(4, True), (2, False)])
def test_branches_of_one_set_need_a_way_each(ways, known):
    core = Core(changed(NEHALEM, predictor={"targets": 16, "target_ways": ways}))
    places = [CODE + 8 * i for i in range(4)]
    cost = core.cost(lambda c, i: c.run(JUMP, at=places[i % 4], then=places[(i + 1) % 4]))
    assert cost == pytest.approx(1 if known else 1 + NEHALEM.costs.redecode, rel=0.01)


def test_an_indirect_branch_is_foretold_by_the_path_to_it():
    def cost(choose):
        core = Core(ZEN4)
        return core.cost(lambda c, i: c.run(INDIRECT_JUMP, then=CODE + 8 * choose(i)), range(3000))

    die = random.Random(1)
    assert cost(lambda i: i % 3) == pytest.approx(1, rel=0.01)
    assert cost(lambda _: die.randrange(6)) > ZEN4.costs.mispredict / 2


@pytest.mark.parametrize(("depth", "wrong"), [(24, 0), (30, 6)])
def test_the_return_stack_has_any_depth(depth, wrong):
    def step(core, _):
        for level in range(depth):
            core.run(CALL, at=CODE + 8 * level, then=CODE + 8 * level + 8)
        for level in reversed(range(depth)):
            core.run(RETURN, at=CODE + 8 * level + 13, then=CODE + 8 * level + 5)

    cost = Core(changed(ZEN4, predictor={"returns": 24})).cost(step, range(50))
    assert round((cost - 2 * depth) / ZEN4.costs.mispredict) == wrong


@pytest.mark.parametrize(("ahead", "share"), [(0, 1), (1, 1 / 2), (3, 1 / 4)])
def test_a_prefetch_instruction_hides_a_miss_by_its_distance(ahead, share):
    def step(core, i):
        frame = FAR[(i + ahead) % len(FAR)]
        library().core_prefetch(core.core, *map(c_uint64, (DIRECT_MAP + frame, frame, core.slots)))
        chase(core, FAR[i])

    cost = Core(NEHALEM).cost(step, range(len(FAR)))
    assert cost == pytest.approx(share * NEHALEM.memory_cycles, rel=0.05)


@pytest.mark.parametrize("lines", [1, 4])
def test_a_stream_has_as_many_lines_under_way_as_l2_prefetches(lines):
    prefetchers = {"l2_lines": lines, "strides": 0}
    machine = changed(NEHALEM, prefetch=True, prefetchers=prefetchers, l3={"kib": 1024})
    cost = Core(machine).cost(chase, range(DATA, DATA + (2 << 20), LINE))
    assert cost == pytest.approx(NEHALEM.memory_cycles / (lines + 1), rel=0.15)


class Hint(ctypes.Structure):
    _fields_ = [
        ("displacement", c_uint64),
        ("base", c_uint8),
        ("index", c_uint8),
        ("scale", c_uint8),
    ]


@pytest.mark.parametrize(
    ("code", "parts"),
    [
        ("0f 18 4c cb 40", (0x40, 6, 4, 8)),  # 0x40(%rbx,%rcx,8)
        ("0f 0d 0d 00 01 00 00", (CODE + 0x107, 0, 0, 0)),  # 0x100(%rip)
    ],
)
def test_a_prefetchs_address_is_decoded(code, parts):
    library().op_hint.restype, raw = Hint, bytes.fromhex(code)
    hint = library().op_hint(raw, ctypes.c_size_t(len(raw)), c_uint64(CODE))
    assert (hint.displacement, hint.base, hint.index, hint.scale) == parts
