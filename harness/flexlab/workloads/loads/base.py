"""What a method asks of a load generator."""

from abc import ABC, abstractmethod
from typing import ClassVar

from flexlab.model.experiment import Params
from flexlab.model.records import Metrics
from flexlab.workloads.base import InvalidRunError, Trial

# What stands for the connections of a load whose point does not give them.
USUAL_CONNECTIONS = 256


def percentile(buckets: list[tuple[float, int]], share: float, generator: str) -> float:
    """Of a histogram, which has each value and its count in rising order."""
    rank = share * sum(count for _, count in buckets)
    for value, count in buckets:
        if count and (rank := rank - count) <= 0:
            return value
    raise InvalidRunError(f"{generator} printed no latency histogram")


class Load(ABC):
    """It can be asked for a number of requests, for a time, or for either."""

    # Whether clients keep arriving, answered or not. SIGINT must then make it report and exit.
    open_loop: ClassVar[bool] = False
    # Whether it is worth a checkpoint to start it only once.
    starts_slowly: ClassVar[bool] = False
    # Whether each connection has a fixed share of the requests.
    has_shares: ClassVar[bool] = False
    # The most requests that one of the server's system calls can serve.
    ops_per_call: ClassVar[int] = 1
    # The server's writes for each of the client's, where the load as a whole would mislead.
    replies_per_write: ClassVar[int | None] = None
    # Whether the number of writes that make a reply depends on the timing.
    splits_replies = False
    # Its writes for each operation.
    writes_per_op = 1
    # The rounds after which its mix of requests repeats.
    rounds_in_mix = 1
    # What it may need beyond the usual time limit.
    overrun_s: ClassVar[float] = 0
    # One request, and how its reply begins, if an open loop can do this load's work.
    exchange: ClassVar[tuple[str, ...]] = ()

    def connections(self, point: Params) -> int:
        return int(point.get("concurrency", USUAL_CONNECTIONS))

    def writes_to_skip(self, point: Params) -> int:
        """Those that come before the load is steady."""
        return 0

    def limit_s(self, trial: Trial) -> float:
        return trial.usual_limit_s(self.overrun_s)

    def prepare(self, trial: Trial) -> None:  # noqa: B027
        """Puts in place what it reads, and what it will ask the server for."""

    def counted_command(self, trial: Trial, requests: int) -> list[str] | None:
        return None

    def timed_command(self, trial: Trial, seconds: float) -> list[str] | None:
        return None

    def timing(self, first: int, count: int) -> list[str]:
        """The arguments that keep its percentiles to those requests, if it has any."""
        return []

    @abstractmethod
    def read(self, trial: Trial, output: str) -> Metrics:
        """Raises InvalidRunError for a wrong reply. Without `ops`, each of its writes is one."""

    def checks_replies(self, output: str) -> bool:
        """If not, the sizes of the replies are compared with the baseline's."""
        return True
