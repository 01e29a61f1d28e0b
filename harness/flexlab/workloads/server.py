"""What every networked workload does: it says how to start, load and check a server."""

import re
import shlex
import signal
from abc import abstractmethod
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import ClassVar

from flexlab.backends.base import CommandError, Job, Machine
from flexlab.experiment import Params
from flexlab.workloads import counters
from flexlab.workloads.base import BaseWorkload, InvalidRunError, Trial, last_words

START_LIMIT_S = 60
# The last server's workers may hold its port for a moment after it has been killed.
RELEASE_LIMIT_S = 5
TCP_LISTEN = "0A"
# Holds a load generator back, once it has started up, until a line comes on its input.
GATE = ["env", "LD_PRELOAD=libflexlab-gate.so"]


def _listening_on(machine: Machine, port: int) -> list[str]:
    """The addresses, in the kernel's hexadecimal."""
    pattern = rf"(\w+):{port:04X} 0+:0000 {TCP_LISTEN} "
    found = re.findall(pattern, machine.read("/proc/net/tcp"))
    with suppress(CommandError):
        return found or re.findall(pattern, machine.read("/proc/net/tcp6"))
    return found


def _await_free(machine: Machine, port: int) -> None:
    """The load would go to whatever listens there, and may write to it."""
    deadline = machine.now() + RELEASE_LIMIT_S
    while _listening_on(machine, port):
        if machine.now() > deadline:
            raise InvalidRunError(f"another program already listens on port {port}")
        machine.sleep(0.1)


def await_listening(machine: Machine, job: Job, port: int) -> bool:
    """Returns false if the server exits first, or takes too long."""
    deadline = machine.now() + START_LIMIT_S
    while not job.finished(within=0.05) and machine.now() < deadline:
        if _listening_on(machine, port):
            return True
    return False


class ServerWorkload(BaseWorkload):
    needs_client = True
    simulated_s = 720
    port: int
    # How much longer than asked the load generator may take.
    overrun_s: float = 0
    # The most requests that one system call can serve.
    ops_per_call: ClassVar[int] = 1
    # Whether it is worth a checkpoint to start the load generator only once.
    load_starts_slowly: ClassVar[bool] = False
    # If SIGINT makes the load generator report and exit, its exit status then.
    status_when_interrupted: ClassVar[int | None] = None
    # Whether clients keep arriving, answered or not.
    open_loop: ClassVar[bool] = False
    # The rounds after which the load's mix of requests repeats.
    rounds_in_mix: int = 1
    # Whether each connection has a fixed share of a counted load.
    splits_load: ClassVar[bool] = False
    # The server's writes for each of the client's, where the load as a whole would mislead.
    writes_per_message: ClassVar[int | None] = None
    # Whether its load runs as the user gave it, and so cannot be asked for a number of requests.
    has_own_load: ClassVar[bool] = False

    @property
    def splits_replies(self) -> bool:
        """Whether a reply is so large that the number of its writes depends on the timing."""
        return False

    def simulated_s_at(self, point: Params) -> float:
        """`simulated_s` is for 256 connections. A window grows with them, and starting does not."""
        return self.simulated_s * max(int(point.get("concurrency", 256)) / 256, 0.3)

    def threads(self, trial: Trial) -> int:
        """How many serve requests."""
        return int(trial.params.get("threads", 1))

    @property
    def messages_per_op(self) -> int:
        """The load generator's writes for each request."""
        return 1

    def prepare(self, trial: Trial) -> None:
        """Puts in place what the server and the load generator read."""

    def is_ready(self, trial: Trial) -> bool:
        """Asked until it is true, once the server listens."""
        return True

    def fill(self, trial: Trial) -> None:
        """Brings into the server's memory what a short load would take long to touch."""

    def warm_up(self, trial: Trial) -> None:
        self.fill(trial)
        argv = self.load_command(trial, self._warm_up_s(trial.seconds))
        trial.run_within(trial.client, argv, self.load_limit_s(trial))

    def load_limit_s(self, trial: Trial) -> float:
        return trial.usual_limit_s(self.overrun_s)

    def check_server(self, trial: Trial) -> None:
        """Checks, after the load, what the load generator does not."""

    @property
    def writes_to_skip(self) -> int:
        """Of the load, before any window."""
        return 0

    def writes_in_ramp(self, point: Params) -> int:
        """Those of an open loop before its first sessions end, and it has its whole rate."""
        return 0

    def count_operations(self, output: str) -> float | None:
        """From an own load's output. With None, each of its writes is one."""
        return None

    def check_use(self, trial: Trial, counts: Counter[str], ops: int) -> None:
        """Raises InvalidRunError unless the kernel's counts fit the variant."""
        counters.check_flexsc_use(trial, counts, ops // self.ops_per_call)

    @abstractmethod
    def server_command(self, trial: Trial) -> list[str]: ...

    @abstractmethod
    def load_command(self, trial: Trial, seconds: int) -> list[str]: ...

    def counted_load_command(self, trial: Trial, requests: int) -> list[str]:
        """For machines that count cycles."""
        raise InvalidRunError("this load generator cannot make a set number of requests")

    @abstractmethod
    def read_load(self, trial: Trial, output: str) -> None:
        """Adds `ops`, `ops_per_s` and the latencies to the metrics, and checks the replies."""

    def estimate_s(self, seconds: float) -> float:
        return seconds + self._warm_up_s(seconds) + 1.5

    @staticmethod
    def _warm_up_s(seconds: float) -> int:
        return max(round(seconds / 4), 1)

    @contextmanager
    def serving(self, trial: Trial) -> Iterator[Job]:
        """The caller may stop the server. An exit with an error makes the run invalid."""
        argv = [*counters.COUNT_TRAPS, *self.server_command(trial)]
        _await_free(trial.server, self.port)
        job = trial.server.start(argv)
        listened = False
        try:
            if not (listened := await_listening(trial.server, job, self.port)):
                raise InvalidRunError("the server did not start listening")
            deadline = trial.server.now() + START_LIMIT_S
            while not self.is_ready(trial):
                if job.finished(within=0.2) or trial.server.now() > deadline:
                    raise InvalidRunError("the server did not become ready")
            yield job
        finally:
            died = job.finished()
            job.signal(signal.SIGKILL)
            result = job.wait()
            trial.log.append(f"$ {shlex.join(argv)}\n{result.stdout}{result.stderr}")
            if died and result.status:
                raise InvalidRunError(
                    f"the server exited with {result.status}: {last_words(result)}"
                )
            if not listened:
                ended = "exited with 0" if died else f"ran for {START_LIMIT_S} s"
                raise InvalidRunError(
                    f"the server did not start listening on port {self.port}. "
                    f"It {ended}: {last_words(result)}"
                )
