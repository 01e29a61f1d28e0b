"""Watches a CPU retire the instructions at chosen addresses. The guest cannot tell."""

from typing import Any

from m5 import objects as g
from m5.params import PcCountPair

NEVER = 2**31 - 1


def stops(addresses: list[int], times: int) -> list[Any]:
    """Returns an (address, count) pair for each of `times` visits, since gem5 stops at pairs."""
    return [PcCountPair(address, n) for address in addresses for n in range(1, times + 1)]


class Probe:
    """Counts the visits to `addresses`, and stops the simulation at each pair in `stop_at`."""

    def __init__(self, cpu: Any, name: str, addresses: list[int], stop_at: list[Any]) -> None:
        watched = [PcCountPair(address, NEVER) for address in addresses]
        self._counter = g.PcCountTrackerManager(targets=watched + stop_at)
        setattr(cpu, f"{name}_counter", self._counter)
        listener = g.PcCountTracker(targets=watched, core=cpu, ptmanager=self._counter)
        setattr(cpu, f"{name}_listener", listener)

    def count(self, addresses: list[int]) -> int:
        return sum(self._counter.getPcCount(address) for address in addresses)

    def latest(self) -> tuple[int, int]:
        """The last of the addresses to retire, and its count. Both are 0 before any has."""
        pair = self._counter.getCurrentPcCountPair()
        return pair.get_pc(), pair.get_count()
