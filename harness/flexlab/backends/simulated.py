"""What the windowed method asks of a machine that counts cycles."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import ClassVar

from flexlab.backends.base import Job, Machine
from flexlab.tallies import Tallies


@dataclass(frozen=True)
class Traffic:
    """What a simulator has seen the two kernels do. Watching costs the guests nothing."""

    requests: int  # the client's writes to TCP and UDP sockets
    replies: int  # the server's
    faults: int  # the server's page faults

    def __sub__(self, earlier: "Traffic") -> "Traffic":
        return Traffic(
            self.requests - earlier.requests,
            self.replies - earlier.replies,
            self.faults - earlier.faults,
        )


class Simulated(Machine):
    """The server of a simulated pair.

    The methods that take `requests` run the pair until `traffic().requests` reaches that, or `load`
    ends. Both machines then stand still until the next such call, or `mark("off")`.
    """

    counts_cycles = True
    # How many windows a run has, unless its profile says otherwise.
    windows: ClassVar[int]

    @abstractmethod
    def traffic(self) -> Traffic: ...

    @abstractmethod
    def skip(self, requests: int, load: Job) -> None:
        """As fast as it can."""

    @abstractmethod
    def warm(self, requests: int, load: Job) -> None:
        """Leaves the caches as a window should find them."""

    @abstractmethod
    def count(self, requests: int, load: Job) -> list[Tallies]:
        """Measures one window, and returns one or more estimates of all that happened in it."""
