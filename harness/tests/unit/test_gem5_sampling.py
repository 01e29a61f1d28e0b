"""gem5's estimator, on made-up servers whose true counts are known, and its reader of traces."""

from collections import Counter
from statistics import mean

import pytest

from flexlab.backends.gem5 import trace
from flexlab.backends.gem5.sampling import Counts, Plan, Position, Sampler

STEP = 5000
PLAN = Plan()
USER, KERNEL = 0x1000, 0x2000


class Server:
    """Each batch is a third user code at 1 cycle an instruction, then the kernel's at 2.

    It then idles. For the first `cold` instructions after a switch, everything takes 5 cycles.
    """

    def __init__(self, batch=256, cost=30_000, idle=0, cold=PLAN.warm_up, ends_at=10**9):
        self.batch, self.cost, self.idle, self.cold, self.ends_at = batch, cost, idle, cold, ends_at
        self.instructions = self.requests = self.detailed = self.since_switch = self.done = 0
        self.state = "off"
        self.counts = Counter()

    def position(self):
        return Position(self.requests, self.instructions)

    def run(self, requests, instructions=None):
        while self.requests < min(requests, self.ends_at):
            if instructions is not None and self.instructions >= instructions:
                return True
            self.step()
        return False

    def step(self):
        length = self.batch * self.cost
        mode, cpi = ("user", 1) if self.done < length / 3 else ("kernel", 2)
        cycles = STEP * (5 if self.since_switch < self.cold else cpi)
        self.instructions += STEP
        self.done += STEP
        ended = self.done >= length
        if ended:
            self.requests += self.batch
            self.done = 0
        if self.state != "off":
            self.detailed += STEP
            self.since_switch += STEP
        if self.state == "count":
            self.counts.update({f"{mode}_cycles": cycles, f"{mode}_instructions": STEP})
            self.counts["elapsed_cycles"] += cycles + ended * self.idle

    def mark(self, mark):
        self.state = mark
        if mark == "off":
            self.since_switch = 0

    def take(self):
        counts, self.counts = self.counts, Counter()
        addresses = {USER: counts["user_cycles"], KERNEL: counts["kernel_cycles"]}
        second_core = Counter(elapsed_cycles=counts["elapsed_cycles"], kernel_cycles=0)
        return Counts([counts, second_core], {a: Counter(cycles=n) for a, n in addresses.items()})


def measure(server, requests, before=lambda: None):
    sampler = Sampler(PLAN)
    sampler.skip(server, requests // 4)
    sampler.warm(server, requests // 2)
    before()
    server.detailed, start = 0, server.position()
    window = sampler.count(server, start.requests + requests)
    return window, server.instructions - start.instructions


def average(window, name):
    return mean(estimate[0][name] for estimate in window.estimates)


# With as many batches as samples, evenly spaced ones would all fall in the same phase.
@pytest.mark.parametrize("batches", [8, 9, PLAN.samples // 2, PLAN.samples, 2 * PLAN.samples])
def test_samples_give_the_whole_window_whatever_the_batch(batches):
    server = Server(batch=2304 // batches)
    window, instructions = measure(server, 2304)
    assert len(window.estimates) == 4
    for first, second in window.estimates:
        counted = first["user_instructions"] + first["kernel_instructions"]
        assert counted == pytest.approx(instructions, abs=1)
        assert second == {"elapsed_cycles": first["elapsed_cycles"], "kernel_cycles": 0}
    assert average(window, "elapsed_cycles") == pytest.approx(instructions * 5 / 3, rel=0.02)
    assert window.addresses[KERNEL]["cycles"] == pytest.approx(instructions * 4 / 3, rel=0.05)
    assert server.detailed == pytest.approx(PLAN.samples * PLAN.length, rel=0.1)


def test_idle_time_gets_its_weight():
    window, instructions = measure(Server(batch=1, idle=50_000), 4096)
    assert average(window, "elapsed_cycles") == pytest.approx(instructions * 10 / 3, rel=0.01)


def test_a_server_that_changes_its_pace_is_weighted_by_instructions():
    server = Server(batch=16, cost=15_000)
    window, instructions = measure(server, 4096, lambda: setattr(server, "cost", 45_000))
    assert instructions == 4096 * 45_000
    assert average(window, "elapsed_cycles") == pytest.approx(instructions * 5 / 3, rel=0.02)
    assert server.detailed < 1.5 * PLAN.samples * PLAN.length


def test_a_small_window_is_all_in_detail():
    server = Server(batch=1, idle=7000)
    window, instructions = measure(server, 64)
    assert server.detailed == instructions == 64 * 30_000
    assert [cores[0]["elapsed_cycles"] for cores in window.estimates] == [64 * 57_000] * 4


def test_a_load_that_ends_early_ends_the_window():
    server = Server(ends_at=2048)
    window, instructions = measure(server, 2048)
    assert server.requests == 2048
    assert average(window, "elapsed_cycles") == pytest.approx(instructions * 5 / 3, rel=0.05)
    assert measure(Server(ends_at=1024), 2048)[0].estimates == []


def test_a_trace_shares_the_misses_and_leaves_out_a_halt():
    kernel, halt = 0xFFFF_FFFF_8100_0000, 0xFFFF_FFFF_8100_0010
    lines = [
        " (900)\n",
        "900: 0x400000 (400)\n",  # begun before the region
        "1300: 0x400004 (700)\n",
        f"2000: {kernel:#x} (1000)\n",
        f"3000: {halt:#x} (5000)\n",
        "8000: 0x400004 (3000)\n",  # ends after it
        "11000: 0x400008",
    ]
    # The tick, cycles, and misses of L1i, L1d, L2, L3 and branches.
    readings = [[1000, 0, 0, 0, 0, 0, 0], [2000, 100, 0, 10, 0, 0, 0]]
    readings += [[tick, 200, 0, 10, 0, 0, 4] for tick in range(3000, 9000, 1000)]
    readings += [[9000, 300, 0, 10, 0, 0, 4]]
    counts = trace.by_address(lines, readings, [[1000, 9000]], cycle_ticks=10)
    assert {address: +row for address, row in counts.items()} == {
        0x400000: {"cycles": 30, "l1d_misses": 3},
        0x400004: {"cycles": 170, "instructions": 2, "l1d_misses": 7},
        kernel: {"cycles": 100, "instructions": 1, "branch_misses": 4},
        halt: {"instructions": 1},
    }


def test_the_wait_for_a_line_of_code_goes_to_that_code():
    lines = ["0: 0x10 (1000)\n", "1000: 0x5000 (1000)\n"]
    readings = [[tick, tick, min(tick, 1), 0, 0, 0, 0] for tick in (0, 1000, 2000)]
    counts = trace.by_address(lines, readings, [[0, 2000]], cycle_ticks=1)
    assert [counts[address]["l1i_misses"] for address in (0x10, 0x5000)] == [0, 1]
