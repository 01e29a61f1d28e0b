"""What every networked workload does: start a server, warm it up, load it and watch both sides."""

import re
import shlex
import signal
from abc import abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import ClassVar

from flexlab.backends.base import DEFAULT_TIMEOUT_S, Job, Machine
from flexlab.records import Metrics
from flexlab.workloads import counters, window
from flexlab.workloads.base import InvalidRunError, Trial, Workload

START_LIMIT_S = 60
TCP_LISTEN = "0A"
# Of the packets of a run, those between these shares mark its steady part.
STEADY = (0.15, 0.85)
READINGS = 12
USER_HZ = 100


@dataclass(frozen=True)
class _Clock:
    uptime_s: float
    # Summed over the cores that are measured. A real machine may have more.
    idle_s: float
    user_s: float

    @classmethod
    def read(cls, machine: Machine) -> "_Clock":
        uptime_s = float(machine.read("/proc/uptime").split()[0])
        rows = re.findall(
            r"^cpu\d+ (\d+) (\d+) \d+ (\d+)", machine.read("/proc/stat"), re.MULTILINE
        )
        user, nice, idle = (sum(map(int, c)) for c in zip(*rows[: machine.spec.cores], strict=True))
        return cls(uptime_s, idle / USER_HZ, (user + nice) / USER_HZ)

    def busy_s(self, earlier: "_Clock", machine: Machine) -> float:
        capacity = (self.uptime_s - earlier.uptime_s) * machine.spec.cores
        return max(capacity - (self.idle_s - earlier.idle_s), 0)

    def load(self, earlier: "_Clock", machine: Machine) -> float:
        capacity = max(self.uptime_s - earlier.uptime_s, 0.01) * machine.spec.cores
        return min(self.busy_s(earlier, machine) / capacity, 1)


@dataclass(frozen=True)
class _Reading:
    server: _Clock
    client: _Clock
    packets: int

    @classmethod
    def take(cls, trial: Trial) -> "_Reading":
        received = re.findall(
            r"^ *+(?!lo:)\S+: *\d+ +(\d+)", trial.client.read("/proc/net/dev"), re.MULTILINE
        )
        return cls(_Clock.read(trial.server), _Clock.read(trial.client), sum(map(int, received)))


def _steady_loads(trial: Trial, readings: list[_Reading]) -> Metrics:
    """Leaves out the time that the load generator takes to start and stop."""
    first, total = readings[0].packets, readings[-1].packets - readings[0].packets
    steady = [r for r in readings if STEADY[0] * total <= r.packets - first <= STEADY[1] * total]
    start, *_, end = steady if len(steady) > 1 else readings
    busy = end.server.load(start.server, trial.server)
    busy_s = max(end.server.busy_s(start.server, trial.server), 0.01)
    user = busy * min((end.server.user_s - start.server.user_s) / busy_s, 1)
    return {
        "server_idle": 1 - busy,
        "server_user": user,
        "server_kernel": busy - user,
        "client_load": end.client.load(start.client, trial.client),
    }


def _await_quiet(machine: Machine) -> None:
    """A slow server is still busy with the warm-up's connections when its client has gone."""
    deadline, quiet = machine.now() + START_LIMIT_S, 0
    while quiet < 2 and machine.now() < deadline:
        machine.sleep(0.05)
        # The one that runs is the agent, which reads this.
        quiet = quiet + 1 if "procs_running 1\n" in machine.read("/proc/stat") else 0


def await_listening(machine: Machine, job: Job, port: int) -> bool:
    """Returns false if the server exits first, or takes too long."""
    deadline = machine.now() + START_LIMIT_S
    while not job.finished(within=0.05) and machine.now() < deadline:
        if re.search(rf":{port:04X} 0+:0000 {TCP_LISTEN} ", machine.read("/proc/net/tcp")):
            return True
    return False


class ServerWorkload(Workload):
    needs_client = True
    simulated_s = 480
    port: ClassVar[int]
    # How much longer than asked the load generator may take.
    overrun_s: ClassVar[float] = 0
    # The most requests that one system call can serve.
    ops_per_call: ClassVar[int] = 1
    # Whether it is worth a checkpoint to start the load generator only once.
    load_starts_slowly: ClassVar[bool] = False
    # If SIGINT makes the load generator report and exit, its exit status then.
    status_when_interrupted: ClassVar[int | None] = None
    # Whether clients keep arriving, answered or not.
    open_loop: ClassVar[bool] = False
    # The requests after which the server's work repeats, however many clients wait.
    longest_round: ClassVar[int | None] = None

    @property
    def messages_per_op(self) -> int:
        """The load generator's writes for each request."""
        return 1

    def prepare(self, trial: Trial) -> None:
        """Puts in place what the server and the load generator read."""

    def is_ready(self, trial: Trial) -> bool:
        """Asked until it is true, once the server listens."""
        return True

    def warm_up(self, trial: Trial) -> None:
        argv = self.load_command(trial, self._warm_up_s(trial.seconds))
        trial.run(trial.client, argv, self.overrun_s)

    def check_server(self, trial: Trial) -> None:
        """Checks, after the load, what the load generator does not."""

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
        job = trial.server.start(argv)
        try:
            if not await_listening(trial.server, job, self.port):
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
                last = result.stderr.strip().rpartition("\n")[2]
                raise InvalidRunError(f"the server exited with {result.status}: {last}")

    def _watch_load(self, trial: Trial) -> tuple[str, list[_Reading]]:
        argv = self.load_command(trial, max(round(trial.seconds), 1))
        deadline = trial.server.now() + DEFAULT_TIMEOUT_S + trial.seconds + self.overrun_s
        readings = [_Reading.take(trial)]
        job = trial.client.start(argv)
        while not job.finished(within=trial.seconds / READINGS) and trial.server.now() < deadline:
            readings.append(_Reading.take(trial))
        readings.append(_Reading.take(trial))
        return trial.record(argv, job.wait(timeout=1)), readings

    def measure(self, trial: Trial) -> None:
        if trial.server.counts_cycles:
            window.measure(self, trial)
            return
        self.prepare(trial)
        with self.serving(trial):
            trial.server.mark("warm")
            self.warm_up(trial)
            _await_quiet(trial.server)
            before = counters.read(trial.server)
            trial.server.mark("count")
            output, readings = self._watch_load(trial)
            trial.server.mark("off")
            counts = counters.read(trial.server) - before
            self.check_server(trial)

        self.read_load(trial, output)
        ops = int(trial.metrics["ops"])
        if not ops:
            raise InvalidRunError("no request was served")
        busy_s = readings[-1].server.busy_s(readings[0].server, trial.server)
        trial.metrics |= counters.to_metrics(counts, ops) | _steady_loads(trial, readings)
        trial.metrics["server_busy_us_per_op"] = 1e6 * busy_s / ops
        trial.metrics["spin_share"] = counts["spin_ns"] / 1e9 / max(busy_s, 0.01)
        trial.metrics["calls_per_op"] = counters.calls(counts) / ops
        trial.add_tallies(counters.calls(counts))
        counters.check_flexsc_use(trial, counts, ops // self.ops_per_call)
