"""Estimates a long window from short stretches on the detailed CPU, as SMARTS does.

The window is cut into strata of the server's instructions, and each has one sample. A sample is
so many instructions, however long they take, so idle time gets the weight that it should.
"""

import itertools
import math
from collections import Counter, defaultdict
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

from flexlab.backends.base import Mark
from flexlab.model.tallies import Tallies

ESTIMATES = 4
# Multiples of this spread the samples evenly within their strata, and follow no batch's period.
GOLDEN_RATIO = (math.sqrt(5) - 1) / 2

# The counts of each core, or of each address.
Rows = dict[int, Counter[str]]


@dataclass(frozen=True)
class Plan:
    """Lengths are in the server's instructions, on all of its cores together."""

    samples: int = 72
    # A switch of CPUs empties the TLB, and the predictor has not seen what the fast CPU ran.
    warm_up: int = 100_000
    counted: int = 150_000
    # Trains the branch predictor before any window.
    training: int = 500_000

    @property
    def length(self) -> int:
        return self.warm_up + self.counted


class Position(NamedTuple):
    requests: int
    instructions: int


class Counts(NamedTuple):
    cores: Tallies
    # Counts by virtual address. Empty unless functions are traced.
    addresses: Rows


class Pair(Protocol):
    """A simulated server under load."""

    def position(self) -> Position: ...

    def run(self, requests: int, instructions: int | None = None) -> bool:
        """Runs until either count is reached. Returns False at `requests`, or if the load ended."""

    def mark(self, mark: Mark) -> None: ...

    def take(self) -> Counts: ...


def rounded(counts: Counter[str]) -> Counter[str]:
    return Counter({name: round(count) for name, count in counts.items()})


def _times(counts: Counter[str], weight: Any) -> Counter[str]:
    return Counter({name: weight * count for name, count in counts.items()})


def add_rows(sums: Rows, more: Rows, weight: float = 1) -> None:
    for key, counts in more.items():
        sums.setdefault(key, Counter()).update(_times(counts, weight))


class Window(NamedTuple):
    estimates: list[Tallies]
    addresses: Rows


class _Stretches:
    """Assigns a window's measured stretches to its estimates in turn, each with a weight."""

    def __init__(self) -> None:
        self._turns = itertools.cycle(range(ESTIMATES))
        self._cores: dict[int, Rows] = defaultdict(dict)
        self._covered: Counter[int] = Counter()
        self._addresses: Rows = {}

    def add(self, counts: Counts, measured: int, stands_for: int) -> None:
        if measured:
            turn, weight = next(self._turns), stands_for / measured
            self._covered[turn] += stands_for
            add_rows(self._cores[turn], dict(enumerate(counts.cores)), weight)
            add_rows(self._addresses, counts.addresses, weight)

    def scaled_to(self, whole: int) -> Window:
        estimates = [
            [rounded(_times(core, whole / covered)) for core in self._cores[turn].values()]
            for turn, covered in self._covered.items()
        ]
        rows, covered = self._addresses.items(), self._covered.total()
        return Window(estimates, {address: _times(row, whole / covered) for address, row in rows})


class Sampler:
    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        # Where each earlier stretch of the load began.
        self._passed: list[Position] = []
        self._detailed_until: Position | None = None

    def skip(self, pair: Pair, requests: int) -> None:
        self._passed.append(pair.position())
        pair.mark("off")
        pair.run(requests)

    def warm(self, pair: Pair, requests: int) -> None:
        """Trains the predictor on the detailed CPU. The fast CPU then keeps the caches warm."""
        self._passed.append(start := pair.position())
        pair.mark("warm")
        if pair.run(requests, start.instructions + self._plan.training):
            pair.mark("off")
            pair.run(requests)

    def count(self, pair: Pair, requests: int) -> Window:
        start = pair.position()
        size = requests - start.requests
        # A request's cost is estimated over a long stretch, since less than a batch says little.
        since = [p for p in self._passed if start.requests - p.requests >= size / 4][-1:]
        since = since or [p for p in self._passed if p.requests < start.requests][:1]
        self._passed.append(start)
        if since and _cost(since[0], start) * size > self._plan.samples * self._plan.length:
            return self._in_samples(pair, requests, since[0])
        return self._in_detail(pair, requests)

    def _in_detail(self, pair: Pair, requests: int) -> Window:
        """Runs the whole window on the detailed CPU. Each estimate covers consecutive requests."""
        start, stretches = pair.position(), _Stretches()
        pair.mark("warm")
        # The warm-up ends early enough to leave most of even the shortest window to be counted.
        early = start.requests + (requests - start.requests) // 8
        cold = start != self._detailed_until
        if cold and pair.run(early, start.instructions + self._plan.warm_up):
            # Counting ends at a request, so it must begin at one too.
            pair.run(pair.position().requests + 1)
        for left in range(ESTIMATES, 0, -1):
            first = pair.position().requests
            counts = _count(pair, first + math.ceil((requests - first) / left))
            served = pair.position().requests - first
            stretches.add(counts, served, served)
        self._detailed_until = pair.position()
        return stretches.scaled_to(pair.position().requests - start.requests)

    def _in_samples(self, pair: Pair, requests: int, since: Position) -> Window:
        plan, start, stretches = self._plan, pair.position(), _Stretches()
        size, stratum_start = requests - start.requests, start.instructions
        for number in itertools.count(1):
            # The window's instructions are not known until it ends.
            expected = _cost(since, pair.position()) * size
            stratum = max(round(expected / plan.samples), plan.length)
            # Any instruction can be the middle of a sample, even at a stratum's edge.
            middle = stratum_start + round(number * GOLDEN_RATIO % 1 * stratum)
            place = middle - plan.counted // 2 - plan.warm_up
            stratum_start += stratum
            if place > pair.position().instructions:
                pair.mark("off")
            if not pair.run(requests, place):
                break
            pair.mark("warm")
            if not pair.run(requests, pair.position().instructions + plan.warm_up):
                break
            first = pair.position().instructions
            counts = _count(pair, requests, first + plan.counted)
            measured = pair.position().instructions - first
            # A sample that the window's end cut short gets proportionally less weight.
            stretches.add(counts, measured, math.ceil(stratum * min(measured / plan.counted, 1)))
        return stretches.scaled_to(pair.position().instructions - start.instructions)


def _cost(earlier: Position, later: Position) -> float:
    """Instructions for each request."""
    return (later.instructions - earlier.instructions) / (later.requests - earlier.requests)


def _count(pair: Pair, requests: int, instructions: int | None = None) -> Counts:
    """Counts one stretch. It ends before any switch of CPUs, so it includes no pipeline drain."""
    pair.mark("count")
    pair.run(requests, instructions)
    pair.mark("warm")
    return pair.take()
