"""httperf, as an open-loop load: sessions arrive at a set rate, whether or not they are served."""

import random
from typing import Annotated, Any

from pydantic import Field, StrictInt

from flexlab.experiment import Params
from flexlab.tomlfile import Table
from flexlab.workloads.apachebench import ROOT
from flexlab.workloads.base import InvalidRunError, Trial, number
from flexlab.workloads.server import ServerWorkload

LOG = "/tmp/requests.log"
SIZES = [64 << step for step in range(8)]
SESSIONS_IN_LOG = 200
# httperf rests for a tick of the kernel's timer between a session's requests.
REST_S = 0.004
# A counted load is interrupted. Until then sessions must go on arriving, even so far too fast.
MOST_OVERLOAD = 8
# Errors of the client's own. The rest are what an overloaded server causes.
CLIENT_ERRORS = ("fd-unavail", "addrunavail", "ftab-full", "other", "connrefused")


class HttperfSettings(Table):
    requests_per_connection: Annotated[StrictInt, Field(ge=1, le=1000)] = 20
    timeout_s: Annotated[StrictInt, Field(ge=1, le=60)] = 5
    seed: StrictInt = 1


def request_log(settings: HttperfSettings) -> str:
    """Each size is half as common as the one below, as the paper's rates and Mbps imply."""
    draw = random.Random(settings.seed).choices
    weights = [1 / size for size in SIZES]
    sessions = (
        "".join(f"/{size}\n" for size in draw(SIZES, weights, k=settings.requests_per_connection))
        for _ in range(SESSIONS_IN_LOG)
    )
    return "\n".join(sessions)


class Httperf(ServerWorkload):
    params = frozenset({"rate"})
    program = "httperf-large"
    overrun_s = 120
    open_loop = True
    status_when_interrupted = 0
    settings: HttperfSettings

    def __init__(self, settings: dict[str, Any]) -> None:
        self.settings = HttperfSettings.model_validate(settings)

    @property
    def setup(self) -> str:
        return f"{super().setup} {REST_S} {MOST_OVERLOAD}"

    def estimate_s(self, seconds: float) -> float:
        # Overload leaves a queue to drain.
        return 1.5 * super().estimate_s(seconds)

    def prepare(self, trial: Trial) -> None:
        for size in SIZES:
            trial.server.put(f"{ROOT}/{size}", b"x" * size)
        trial.client.put(LOG, request_log(self.settings).encode())

    def load_command(self, trial: Trial, seconds: int) -> list[str]:
        return self._command(trial, int(trial.params["rate"]) * seconds)

    def counted_load_command(self, trial: Trial, requests: int) -> list[str]:
        return self._command(trial, requests * MOST_OVERLOAD)

    def writes_in_ramp(self, point: Params) -> int:
        return round(int(point["rate"]) * self.settings.requests_per_connection * REST_S)

    def _command(self, trial: Trial, requests: int) -> list[str]:
        sessions_per_s = int(trial.params["rate"]) / self.settings.requests_per_connection
        sessions = max(round(requests / self.settings.requests_per_connection), 1)
        return [
            *(self.program, f"--server={trial.server.address}", f"--port={self.port}"),
            *(f"--wsesslog={sessions},0,{LOG}", f"--rate={sessions_per_s}"),
            f"--timeout={self.settings.timeout_s}",
        ]

    def read_load(self, trial: Trial, output: str) -> None:
        replies = int(number(r"^Total: .* replies (\d+)", output))
        trial.metrics |= {
            "ops": replies,
            "ops_per_s": replies / number(r"^Total: .* test-duration ([\d.]+)", output),
            # The same as the bracketed figure, which has too few digits.
            "mbps": number(r"^Net I/O: ([\d.]+) KB/s", output) * 1024 * 8 / 1e6,
            "latency_mean_us": 1000 * number(r"^Reply time \[ms\]: response ([\d.]+)", output),
            "timeouts": int(number(r"^Errors: .*client-timo (\d+)", output)),
            "peak_connections": int(number(r"<=(\d+) concurrent connections", output)),
        }
        for error in CLIENT_ERRORS:
            if count := number(rf"^Errors: .*\b{error} (\d+)", output):
                raise InvalidRunError(f"httperf counted {count:.0f} {error}")
        if number(r"^Reply status: .* 2xx=(\d+)", output) != replies:
            raise InvalidRunError("some replies were errors")
