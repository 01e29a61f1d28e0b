"""What the timed and the windowed method ask of a server, and how one is started and stopped."""

import re
import shlex
import signal
from abc import abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace

from flexlab.backends.base import CommandError, Job, Machine
from flexlab.model.caveats import Caveat
from flexlab.model.experiment import Params
from flexlab.model.records import Metrics
from flexlab.workloads import counters
from flexlab.workloads.base import BaseWorkload, InvalidRunError, Trial, last_words
from flexlab.workloads.loads.base import Load
from flexlab.workloads.loads.openload import Openload

START_LIMIT_S = 60
# The last server's workers may hold its port for a moment after it has been killed.
RELEASE_LIMIT_S = 5
# By protocol, the state in /proc/net of a socket that awaits clients.
LISTENING = {"tcp": "0A", "udp": "07"}


def _listens(machine: Machine, port: int, protocol: str) -> bool:
    pattern = re.compile(rf":{port:04X} 0+:0000 {LISTENING[protocol]} ")
    # A kernel may lack IPv6.
    with suppress(CommandError):
        return any(pattern.search(machine.read(f"/proc/net/{protocol}{v}")) for v in ("", "6"))
    return False


def _await_free(machine: Machine, port: int, protocol: str) -> None:
    """Waits for the port to be free, or the load would go to another program and might alter it."""
    deadline = machine.now() + RELEASE_LIMIT_S
    while _listens(machine, port, protocol):
        if machine.now() > deadline:
            raise InvalidRunError(f"another program already listens on port {port}")
        machine.sleep(0.1)


def await_listening(machine: Machine, job: Job, port: int, protocol: str = "tcp") -> bool:
    """Returns false if the server exits first, or takes too long."""
    deadline = machine.now() + START_LIMIT_S
    while not job.finished(within=0.05) and machine.now() < deadline:
        if _listens(machine, port, protocol):
            return True
    return False


class Server(BaseWorkload):
    needs_client = True
    simulated_s = 720  # at 256 connections
    port: int
    protocol = "tcp"

    @property
    @abstractmethod
    def load(self) -> Load: ...

    def load_at(self, point: Params) -> Load:
        """Returns the load for a point: an open loop if it has a rate and the load allows one."""
        is_opened = "rate" in point and self.load.exchange
        return Openload(self.load, self.port) if is_opened else self.load

    @abstractmethod
    def server_command(self, trial: Trial) -> list[str]: ...

    def threads(self, trial: Trial) -> int:
        """Returns how many threads serve requests."""
        return int(trial.params.get("threads", 1))

    def prepare(self, trial: Trial) -> None:
        """Puts in place what the server and its load read."""
        self.load_at(trial.params).prepare(trial)

    def is_ready(self, trial: Trial) -> bool:
        """Whether the server can serve. It is polled from when the server listens until true."""
        return True

    def fill(self, trial: Trial) -> None:
        """Brings into the server's memory what a short load would take long to touch."""

    def check_server(self, trial: Trial) -> None:
        """Checks, after the load, what the load generator does not."""

    def least_served(self, ops: int) -> int | None:
        """Returns how many calls FlexSC must run for `ops` operations, or None for no minimum."""
        return ops // self.load.ops_per_call

    def caveats(self, trial: Trial) -> list[Caveat]:
        return []

    def estimate_s(self, seconds: float) -> float:
        return 1.25 * seconds + 2

    @contextmanager
    def serving(self, trial: Trial) -> Iterator[Job]:
        """Runs the server for the length of the block.

        The caller may stop it sooner. An exit with an error makes the run invalid.
        """
        argv = [*counters.watching(trial), *self.server_command(trial)]
        _await_free(trial.server, self.port, self.protocol)
        job = trial.server.start(argv)
        listened = False
        try:
            if not (listened := await_listening(trial.server, job, self.port, self.protocol)):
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
                    f"the server did not start listening on {self.protocol.upper()} port "
                    f"{self.port}. It {ended}: {last_words(result)}"
                )


class ServerWorkload(Server):
    """A server and a load generator of its own, written as one class."""

    @property
    def load(self) -> Load:
        return _LoadOf(self)

    @abstractmethod
    def load_command(self, trial: Trial, seconds: int) -> list[str]: ...

    def counted_load_command(self, trial: Trial, requests: int) -> list[str] | None:
        """Returns a command for so many requests, if any. That spares a simulator needless load."""
        return None

    @abstractmethod
    def read_load(self, trial: Trial, output: str) -> None:
        """Adds `ops`, `ops_per_s` and any latencies to the metrics, and checks the replies."""


@dataclass
class _LoadOf(Load):
    server: ServerWorkload

    def counted_command(self, trial: Trial, requests: int) -> list[str] | None:
        return self.server.counted_load_command(trial, requests)

    def timed_command(self, trial: Trial, seconds: float) -> list[str]:
        return self.server.load_command(trial, max(round(seconds), 1))

    def read(self, trial: Trial, output: str) -> Metrics:
        self.server.read_load(own := replace(trial, metrics={}), output)
        return own.metrics
