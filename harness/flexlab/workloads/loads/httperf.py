"""httperf, as an open-loop load: sessions arrive at a set rate, whether or not they are served."""

import random
from dataclasses import dataclass
from typing import Annotated

from pydantic import Field, StrictInt

from flexlab.model.experiment import Params
from flexlab.model.records import Metrics
from flexlab.model.tomlfile import Table
from flexlab.workloads.base import InvalidRunError, Trial, number
from flexlab.workloads.loads.ab import ROOT
from flexlab.workloads.loads.base import Load

LOG = "/tmp/requests.log"
SIZES = [64 << step for step in range(8)]
SESSIONS_IN_LOG = 200
# httperf rests for a tick of the kernel's timer between a session's requests.
REST_S = 0.004
# A counted load asks for this many times its requests, and is then interrupted. Sessions must keep
# arriving until then, even at this much overload.
MOST_OVERLOAD = 8
CLIENT_ERRORS = ("fd-unavail", "addrunavail", "ftab-full", "other", "connrefused")
# The errors that an overloaded server causes.
LOSSES = ("client-timo", "socket-timo", "connreset")


class HttperfSettings(Table):
    requests_per_connection: Annotated[StrictInt, Field(ge=1, le=1000)] = 20
    timeout_s: Annotated[StrictInt, Field(ge=1, le=60)] = 5
    seed: StrictInt = 1


def request_log(settings: HttperfSettings) -> str:
    """Returns the sessions' requests for httperf.

    Each size is half as common as the one below, as the paper's rates and Mbps imply.
    """
    draw = random.Random(settings.seed).choices
    weights = [1 / size for size in SIZES]
    sessions = (
        "".join(f"/{size}\n" for size in draw(SIZES, weights, k=settings.requests_per_connection))
        for _ in range(SESSIONS_IN_LOG)
    )
    return "\n".join(sessions)


@dataclass
class Httperf(Load):
    settings: HttperfSettings
    port: int
    open_loop = True
    # httperf has sessions to spare, and a queue that would take long to drain.
    is_interrupted = True
    # An overloaded server leaves a queue to drain.
    overrun_s = 120

    def writes_to_skip(self, point: Params) -> int:
        """The load reaches its full rate once its first sessions have ended."""
        return round(int(point["rate"]) * self.settings.requests_per_connection * REST_S)

    def prepare(self, trial: Trial) -> None:
        for size in SIZES:
            trial.server.put(f"{ROOT}/{size}", b"x" * size)
        trial.client.put(LOG, request_log(self.settings).encode())

    def timed_command(self, trial: Trial, seconds: float) -> list[str]:
        return self._command(trial, int(trial.params["rate"]) * seconds)

    def counted_command(self, trial: Trial, requests: int) -> list[str]:
        return self._command(trial, requests * MOST_OVERLOAD)

    def _command(self, trial: Trial, requests: float) -> list[str]:
        sessions_per_s = int(trial.params["rate"]) / self.settings.requests_per_connection
        sessions = max(round(requests / self.settings.requests_per_connection), 1)
        return [
            *("httperf-large", f"--server={trial.server.address}", f"--port={self.port}"),
            *(f"--wsesslog={sessions},0,{LOG}", f"--rate={sessions_per_s}"),
            f"--timeout={self.settings.timeout_s}",
        ]

    def read(self, trial: Trial, output: str) -> Metrics:
        kinds = CLIENT_ERRORS + LOSSES
        errors = {kind: int(number(rf"^Errors: .*\b{kind} (\d+)", output)) for kind in kinds}
        if name := next(filter(errors.get, CLIENT_ERRORS), None):
            raise InvalidRunError(f"httperf counted {errors[name]} {name}")
        replies = int(number(r"^Total: .* replies (\d+)", output))
        if number(r"^Reply status: .* 2xx=(\d+)", output) != replies:
            raise InvalidRunError("some replies were errors")

        # httperf's duration includes the wait for the last timeout, which is no part of the load.
        whole_s = number(r"^Total: .* test-duration ([\d.]+)", output)
        asked = number(r"^Total: connections (\d+)", output) * self.settings.requests_per_connection
        arriving_s = min(asked / int(trial.params["rate"]), whole_s)
        seconds = max(whole_s - self.settings.timeout_s * bool(errors["client-timo"]), arriving_s)
        return {
            "ops": replies,
            "ops_per_s": replies / seconds,
            # httperf prints the bit rate too, but with too few digits.
            "mbps": number(r"^Net I/O: ([\d.]+) KB/s", output) * 8192 / 1e6 * whole_s / seconds,
            "first_byte_us": 1000 * number(r"^Reply time \[ms\]: response ([\d.]+)", output),
            "timeouts": errors["client-timo"] + errors["socket-timo"],
            "lost_sessions": sum(errors[name] for name in LOSSES),
        }
