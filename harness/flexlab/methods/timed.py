"""Measures a server for a set time, after a warm-up, and watches the load on both machines."""

import re
from dataclasses import dataclass

from flexlab.backends.base import Machine
from flexlab.records import Metrics
from flexlab.workloads import counters
from flexlab.workloads.base import InvalidRunError, Trial
from flexlab.workloads.server import START_LIMIT_S, ServerWorkload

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
    link_s: dict[str, float]

    @classmethod
    def read(cls, machine: Machine) -> "_Clock":
        uptime_s = float(machine.read("/proc/uptime").split()[0])
        rows = re.findall(
            r"^cpu\d+ (\d+) (\d+) \d+ (\d+)", machine.read("/proc/stat"), re.MULTILINE
        )
        user, nice, idle = (sum(map(int, c)) for c in zip(*rows[: machine.spec.cores], strict=True))
        return cls(uptime_s, idle / USER_HZ, (user + nice) / USER_HZ, machine.link_busy_s())

    def busy_s(self, earlier: "_Clock", machine: Machine) -> float:
        capacity = (self.uptime_s - earlier.uptime_s) * machine.spec.cores
        return max(capacity - (self.idle_s - earlier.idle_s), 0)

    def load(self, earlier: "_Clock", machine: Machine) -> float:
        capacity = max(self.uptime_s - earlier.uptime_s, 0.01) * machine.spec.cores
        return min(self.busy_s(earlier, machine) / capacity, 1)

    def link_loads(self, earlier: "_Clock") -> list[float]:
        elapsed = max(self.uptime_s - earlier.uptime_s, 0.01)
        both = self.link_s.keys() & earlier.link_s.keys()
        return [min((self.link_s[part] - earlier.link_s[part]) / elapsed, 1) for part in both]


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
    link = end.server.link_loads(start.server) + end.client.link_loads(start.client)
    return {
        **({"link_load": max(link)} if link else {}),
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


def _watch_load(workload: ServerWorkload, trial: Trial) -> tuple[str, list[_Reading]]:
    argv = workload.load_command(trial, max(round(trial.seconds), 1))
    deadline = trial.server.now() + workload.load_limit_s(trial)
    readings = [_Reading.take(trial)]
    job = trial.client.start(argv)
    while not job.finished(within=trial.seconds / READINGS) and trial.server.now() < deadline:
        readings.append(_Reading.take(trial))
    readings.append(_Reading.take(trial))
    return trial.record(argv, job.wait(timeout=1)), readings


def measure(workload: ServerWorkload, trial: Trial) -> None:
    workload.prepare(trial)
    with workload.serving(trial):
        trial.server.mark("warm")
        workload.warm_up(trial)
        _await_quiet(trial.server)
        before = counters.read(trial.server)
        trial.server.mark("count")
        began = trial.server.now()
        output, readings = _watch_load(workload, trial)
        loaded_s = trial.server.now() - began
        trial.server.mark("off")
        counts = counters.read(trial.server) - before
        workload.check_server(trial)

    workload.read_load(trial, output)
    ops = int(trial.metrics["ops"])
    if not ops:
        raise InvalidRunError("no request was served")
    trial.metrics.setdefault("ops_per_s", ops / loaded_s)
    busy_s = readings[-1].server.busy_s(readings[0].server, trial.server)
    trial.metrics |= counters.to_metrics(counts, ops) | _steady_loads(trial, readings)
    trial.metrics["server_busy_us_per_op"] = 1e6 * busy_s / ops
    trial.metrics["spin_share"] = counts["spin_ns"] / 1e9 / max(busy_s, 0.01)
    trial.metrics["calls_per_op"] = counters.calls(counts) / ops
    trial.add_tallies(counters.calls(counts))
    workload.check_use(trial, counts, ops)
