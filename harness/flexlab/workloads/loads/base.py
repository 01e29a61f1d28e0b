"""What the timed and the windowed method ask of a load generator."""

from abc import ABC, abstractmethod
from typing import ClassVar

from flexlab.model.experiment import Params
from flexlab.model.records import Metrics
from flexlab.workloads.base import InvalidRunError, Trial

# The connections to assume if a point gives no concurrency.
USUAL_CONNECTIONS = 256


def percentile(buckets: list[tuple[float, int]], share: float, generator: str) -> float:
    """Returns a percentile of a histogram, whose (value, count) pairs are in rising order."""
    rank = share * sum(count for _, count in buckets)
    for value, count in buckets:
        if count and (rank := rank - count) <= 0:
            return value
    raise InvalidRunError(f"{generator} printed no latency histogram")


class Load(ABC):
    """A load generator, which can be asked for a number of requests, for a time, or for either."""

    # Whether clients keep arriving, answered or not.
    open_loop: ClassVar[bool] = False
    # Whether it gets SIGINT after the last window, which must make it report and exit.
    is_interrupted: ClassVar[bool] = False
    # Whether the generator starts so slowly that it is worth a checkpoint.
    starts_slowly: ClassVar[bool] = False
    # Whether each connection has a fixed share of the requests.
    has_shares: ClassVar[bool] = False
    # The most requests that one of the server's system calls can serve.
    ops_per_call: ClassVar[int] = 1
    # The server's writes for each of the client's, if the ratio over the whole load would mislead.
    replies_per_write: ClassVar[int | None] = None
    # Whether the number of writes that make a reply depends on the timing.
    splits_replies = False
    # The client's writes for each operation.
    writes_per_op = 1
    # The rounds after which the mix of requests repeats.
    rounds_in_mix = 1
    # The fewest operations for each connection in a timed run, which includes opening them.
    fewest_rounds = 1
    # The seconds that the load may need beyond the usual time limit.
    overrun_s: ClassVar[float] = 0
    # One request, and how its reply begins, if an open loop can do this load's work.
    exchange: ClassVar[tuple[str, ...]] = ()

    def connections(self, point: Params) -> int:
        return int(point.get("concurrency", USUAL_CONNECTIONS))

    def writes_to_skip(self, point: Params) -> int:
        """Returns how many of the client's writes come before the load is steady."""
        return 0

    def limit_s(self, trial: Trial) -> float:
        return trial.usual_limit_s(self.overrun_s)

    def prepare(self, trial: Trial) -> None:  # noqa: B027
        """Puts in place the files that the generator reads, and those that it will request."""

    def counted_command(self, trial: Trial, requests: int) -> list[str] | None:
        return None

    def timed_command(self, trial: Trial, seconds: float) -> list[str] | None:
        return None

    def timing(self, first: int, count: int) -> list[str]:
        """Returns any arguments that limit the percentiles to `count` requests from `first`."""
        return []

    @abstractmethod
    def read(self, trial: Trial, output: str) -> Metrics:
        """Parses the generator's output. Raises InvalidRunError for a wrong reply.

        If the result has no `ops`, each of the client's writes counts as one operation.
        """

    def checks_replies(self, output: str) -> bool:
        """Whether the generator checks replies. If not, their size must match the baseline's."""
        return True
