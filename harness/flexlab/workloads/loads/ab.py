"""ApacheBench. It is always asked for a count, since a timed ab forgets unanswered requests."""

from dataclasses import dataclass
from typing import Annotated

from pydantic import Field, StrictInt

from flexlab.model.experiment import Params
from flexlab.model.records import Metrics
from flexlab.model.tomlfile import Table
from flexlab.workloads.base import InvalidRunError, Trial, number
from flexlab.workloads.loads import failures
from flexlab.workloads.loads.base import Load

ROOT = "/var/tmp"
DOCUMENT = "document"
PERCENTILES = "/tmp/percentiles.csv"
# What sendfile hands to a socket at a time.
PIPE_BYTES = 64 << 10
# Rounds to skip with keep-alive: a connection's thread may start late, and makes its first calls
# without FlexSC.
SETTLING_ROUNDS = 32
# The requests within which FlexSC-Threads finds out whether the load is too light for it.
FIRST_TRIES = 1500
MOST_SKIPPED = 50_000


class HttpSettings(Table):
    document_bytes: Annotated[StrictInt, Field(ge=1, le=64 << 20)] = 1024
    keep_alive: bool = True


@dataclass
class Ab(Load):
    settings: HttpSettings
    port: int
    scheme: str = "http"
    rounds_in_mix: int = 1
    is_for_threads: bool = False
    exchange = (f"GET /{DOCUMENT} HTTP/1.1\r\nHost: server\r\n\r\n", "HTTP/1.1 200 ")

    def __post_init__(self) -> None:
        self.splits_replies = self.settings.document_bytes > PIPE_BYTES
        # On a slow backend, handing each connection to a thread would be most of a short run.
        self.fewest_rounds = 8 if self.is_for_threads and self.settings.keep_alive else 1

    def writes_to_skip(self, point: Params) -> int:
        rounds = SETTLING_ROUNDS * self.connections(point) * self.settings.keep_alive
        # Several cores start threads no faster than one, but end rounds sooner, so more are
        # skipped.
        rounds = (
            rounds if point.get("cores", 1) == 1 else max(min(4 * rounds, MOST_SKIPPED), rounds)
        )
        if self.is_for_threads:
            return max(rounds, FIRST_TRIES)
        # ab makes its TLS handshakes one at a time, while the first connections are being served.
        return rounds if self.scheme == "https" else 0

    def prepare(self, trial: Trial) -> None:
        trial.server.put(f"{ROOT}/{DOCUMENT}", b"x" * self.settings.document_bytes)
        # Reading the document updates its access time now, as on a server that has run for a while.
        trial.server.run("sh", "-c", 'sleep 0.02 && head -c 1 "$0"', f"{ROOT}/{DOCUMENT}")

    def counted_command(self, trial: Trial, requests: int) -> list[str]:
        return [
            *("ab", "-q", "-e", PERCENTILES, *(["-k"] if self.settings.keep_alive else [])),
            *("-c", str(trial.params["concurrency"]), "-n", str(requests)),
            f"{self.scheme}://{trial.server.address}:{self.port}/{DOCUMENT}",
        ]

    def read(self, trial: Trial, output: str) -> Metrics:
        failures.check(output)
        if number(r"^Document Length: +(\d+)", output) != self.settings.document_bytes:
            raise InvalidRunError("the document came back with the wrong length")
        # The percentiles come from a file, since the output's table has only whole milliseconds.
        percentiles = trial.run(trial.client, ["grep", "-E", "^(50|99),", PERCENTILES])
        return {
            "ops": int(number(r"^Complete requests: +(\d+)", output)),
            "ops_per_s": number(r"^Requests per second: +([\d.]+)", output),
            "latency_mean_us": 1000 * number(r"^Time per request: +([\d.]+)", output),
            "latency_p50_us": 1000 * number(r"^50,([\d.]+)", percentiles),
            "latency_p99_us": 1000 * number(r"^99,([\d.]+)", percentiles),
        }
