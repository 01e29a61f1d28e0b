"""ApacheBench, as the load for any HTTP server that serves /var/tmp."""

from typing import Annotated, Any, ClassVar

from pydantic import Field, StrictInt

from flexlab.tomlfile import Table
from flexlab.workloads import failures
from flexlab.workloads.base import InvalidRunError, Trial, number
from flexlab.workloads.server import ServerWorkload

ROOT = "/var/tmp"
DOCUMENT = "document"
PERCENTILES = "/tmp/percentiles.csv"
# ab allocates for this many. Without -n, -t would stop it at 50,000.
MAX_REQUESTS_PER_S = 500_000
MAX_REQUESTS = 10_000_000
# What sendfile hands to a socket at a time.
PIPE_BYTES = 64 << 10


class HttpSettings(Table):
    document_bytes: Annotated[StrictInt, Field(ge=1, le=64 << 20)] = 1024
    keep_alive: bool = True


class ApacheBench(ServerWorkload):
    params = frozenset({"concurrency"})
    scheme: ClassVar[str] = "http"
    settings: HttpSettings

    def __init__(self, settings: dict[str, Any]) -> None:
        self.settings = HttpSettings.model_validate(settings)

    @property
    def splits_replies(self) -> bool:
        return self.settings.document_bytes > PIPE_BYTES

    def prepare(self, trial: Trial) -> None:
        trial.server.put(f"{ROOT}/{DOCUMENT}", b"x" * self.settings.document_bytes)
        # As on a server that has run for a while, its access time is not due for an update.
        trial.server.run("sh", "-c", 'sleep 0.02 && head -c 1 "$0"', f"{ROOT}/{DOCUMENT}")

    def _ab(self, trial: Trial, *length: str) -> list[str]:
        return [
            *("ab", "-q", "-e", PERCENTILES, *(["-k"] if self.settings.keep_alive else [])),
            *("-c", str(trial.params["concurrency"]), *length),
            f"{self.scheme}://{trial.server.address}:{self.port}/{DOCUMENT}",
        ]

    def load_command(self, trial: Trial, seconds: int) -> list[str]:
        requests = min(seconds * MAX_REQUESTS_PER_S, MAX_REQUESTS)
        return self._ab(trial, "-t", str(seconds), "-n", str(requests))

    def counted_load_command(self, trial: Trial, requests: int) -> list[str]:
        return self._ab(trial, "-n", str(requests))

    def read_load(self, trial: Trial, output: str) -> None:
        # The table in the output is in whole milliseconds.
        percentiles = trial.run(trial.client, ["grep", "-E", "^(50|99),", PERCENTILES])
        trial.metrics |= {
            "ops": int(number(r"^Complete requests: +(\d+)", output)),
            "ops_per_s": number(r"^Requests per second: +([\d.]+)", output),
            "latency_mean_us": 1000 * number(r"^Time per request: +([\d.]+)", output),
            "latency_p50_us": 1000 * number(r"^50,([\d.]+)", percentiles),
            "latency_p99_us": 1000 * number(r"^99,([\d.]+)", percentiles),
        }
        failures.check(output)
        if number(r"^Document Length: +(\d+)", output) != self.settings.document_bytes:
            raise InvalidRunError("the document came back with the wrong length")
