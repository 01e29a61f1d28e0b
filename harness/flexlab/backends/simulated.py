"""What the windowed method asks of a machine that counts cycles."""

from abc import abstractmethod
from contextlib import AbstractContextManager, nullcontext
from dataclasses import astuple, dataclass
from operator import add, sub
from typing import ClassVar

from flexlab.backends.base import Job, Machine
from flexlab.model.tallies import Tallies

# The least time between a throttled NIC's interrupts. QEMU's e1000 has no shorter one.
THROTTLE_US = 128


@dataclass(frozen=True)
class Traffic:
    """What a simulator has seen the two kernels do. Watching costs the guests nothing."""

    requests: int  # the client's writes to TCP and UDP sockets
    replies: int  # the server's writes, or its closed connections: see Spec.counts_closes
    faults: int  # the server's page faults

    def __add__(self, later: "Traffic") -> "Traffic":
        return Traffic(*map(add, astuple(self), astuple(later)))

    def __sub__(self, earlier: "Traffic") -> "Traffic":
        return Traffic(*map(sub, astuple(self), astuple(earlier)))


class Simulated(Machine):
    """The server of a simulated pair.

    The methods that take `requests` run the pair until `traffic().requests` reaches that, or `load`
    ends. Both machines then stand still until the next such call, or `mark("off")`.
    """

    # By how many rounds a window may grow. The load must still run any that are not used.
    growth: ClassVar[int] = 1

    def hurried(self) -> AbstractContextManager[None]:
        """Makes simulated time pass with little work done, so that a timed load ends soon."""
        return nullcontext()

    @abstractmethod
    def traffic(self) -> Traffic: ...

    @abstractmethod
    def skip(self, requests: int, load: Job) -> None:
        """Runs as fast as possible, without measuring."""

    @abstractmethod
    def warm(self, requests: int, load: Job) -> None:
        """Runs without measuring, and leaves the caches as a window should find them."""

    @abstractmethod
    def count(self, requests: int, load: Job) -> list[Tallies]:
        """Measures one window, and returns one or more estimates of all that happened in it."""
