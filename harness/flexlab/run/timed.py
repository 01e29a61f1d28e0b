"""Measures a server for about a set time, after a warm-up, and watches both machines."""

import math
import re

from flexlab.backends.base import USER_HZ, Machine
from flexlab.model.records import Metrics
from flexlab.run.wire import Wire
from flexlab.workloads import counters
from flexlab.workloads.base import InvalidRunError, Measurement, Trial
from flexlab.workloads.loads.base import Load
from flexlab.workloads.server import Server

# The steady part of a run lies between these shares of the client's packets.
STEADY = (0.15, 0.85)
READINGS = 8
WARM_UP_SHARE, SHORTEST_WARM_UP_S = 0.25, 0.3
# The first warm-up has this many requests, so that its rate is not that of connecting alone.
FEWEST_REQUESTS = 64
# Matches a stat file in /proc: the thread's ID, and its ticks in user and in kernel mode.
THREAD = re.compile(r"^(\d+) \(.*\)(?: \S+){11} (\d+) (\d+)", re.MULTILINE)


class _Clock:
    """A snapshot of one machine's CPU times and link times."""

    def __init__(self, machine: Machine) -> None:
        self.times, self.link_s = machine.cpu_times(), machine.link_busy_s()
        self.cores = machine.spec.cores

    def shares(self, earlier: "_Clock") -> tuple[float, float, list[float]]:
        """Returns the cores' busy and user shares, and each link's, of the time since `earlier`."""
        elapsed, busy, user = (a - b for a, b in zip(self.times, earlier.times, strict=True))
        elapsed, both = max(elapsed, 0.01), self.link_s.keys() & earlier.link_s.keys()
        busy, user = (min(max(s / elapsed / self.cores, 0), 1) for s in (busy, min(user, busy)))
        return busy, user, [min((self.link_s[n] - earlier.link_s[n]) / elapsed, 1) for n in both]


class _Threads:
    """The CPU time of each of a client's threads. With one core, the core's own time suffices."""

    def __init__(self, machine: Machine) -> None:
        argv = ["sh", "-c", "cat /proc/uptime /proc/[0-9]*/task/*/stat"]
        # A thread may end before it is read.
        text = machine.run(*argv, check=False).stdout if machine.spec.cores > 1 else "0"
        self.at_s = float(text.split()[0])
        self.ticks = {tid: int(user) + int(kernel) for tid, user, kernel in THREAD.findall(text)}

    def busiest(self, earlier: "_Threads") -> float:
        """Returns the busiest thread's share of the time. Most load generators have one thread."""
        ticks = max((n - earlier.ticks.get(tid, 0) for tid, n in self.ticks.items()), default=0)
        return min(ticks / USER_HZ / max(self.at_s - earlier.at_s, 0.01), 1)


class _Reading:
    def __init__(self, trial: Trial) -> None:
        self.server, self.client = _Clock(trial.server), _Clock(trial.client)
        self.wire, self.threads = Wire.read(trial.client), _Threads(trial.client)


def _steady_loads(readings: list[_Reading]) -> Metrics:
    """Returns how busy the machines and link were, without the load's start and end."""
    first, last = readings[0].wire.writes, readings[-1].wire.writes
    low, high = (first + share * (last - first) for share in STEADY)
    steady = [reading for reading in readings if low <= reading.wire.writes <= high]
    start, *_, end = steady if len(steady) > 1 else readings
    busy, user, link = end.server.shares(start.server)
    client, _, clients_link = end.client.shares(start.client)
    return {
        **({"link_load": max(link + clients_link)} if link + clients_link else {}),
        "server_idle": 1 - busy,
        "server_user": user,
        "server_kernel": busy - user,
        "client_load": max(client, end.threads.busiest(start.threads)),
    }


def _warm_up(load: Load, trial: Trial) -> list[str]:
    """Warms the server up, and returns the load's command for the measurement.

    If the load takes a count of requests, the count comes from the rate of the warm-up.
    """
    warm_s = max(WARM_UP_SHARE * trial.seconds, SHORTEST_WARM_UP_S)
    if first := load.timed_command(trial, max(warm_s, 1)):
        trial.run_within(trial.client, first, load.limit_s(trial))
        return load.timed_command(trial, trial.seconds) or first

    def command(requests: float) -> list[str]:
        mix = load.connections(trial.params) * load.rounds_in_mix
        argv = load.counted_command(trial, math.ceil(requests / mix) * mix)
        assert argv
        return argv

    def run(requests: float) -> tuple[float, float]:
        output = trial.run_within(trial.client, command(requests), load.limit_s(trial))
        found = load.read(trial, output)
        return found["ops"], found["ops_per_s"]

    ops, rate = run(FEWEST_REQUESTS / load.writes_per_op)
    while ops < rate * warm_s / 2:
        ops, rate = run(rate * warm_s)
    return command(max(rate * trial.seconds, load.fewest_rounds * load.connections(trial.params)))


def measure(server: Server, trial: Trial) -> Measurement:
    load, machine = server.load_at(trial.params), trial.server
    server.prepare(trial)
    with server.serving(trial):
        machine.mark("warm")
        server.fill(trial)
        argv = _warm_up(load, trial)
        before = counters.read(machine)
        machine.mark("count")
        readings, began = [_Reading(trial)], machine.now()
        job, deadline = trial.client.start(argv), began + load.limit_s(trial)
        while not job.finished(within=trial.seconds / READINGS) and machine.now() < deadline:
            readings.append(_Reading(trial))
        loaded_s = machine.now() - began
        readings.append(_Reading(trial))
        output = trial.record(argv, job.wait(timeout=1))
        machine.mark("off")
        counts = counters.read(machine) - before
        server.check_server(trial)

    wire = readings[-1].wire - readings[0].wire
    metrics = {"ops": wire.writes} | load.read(trial, output)
    if not (ops := int(metrics["ops"])):
        raise InvalidRunError("no request was served")
    metrics.setdefault("ops_per_s", ops / loaded_s)
    busy_s = max(readings[-1].server.times.busy_s - readings[0].server.times.busy_s, 0)
    metrics |= _steady_loads(readings) | wire.to_metrics(load, output, ops)
    metrics |= {"server_busy_us_per_op": 1e6 * busy_s / ops, "cpu_ns_per_op": 1e9 * busy_s / ops}
    if calls := counters.calls(counts):
        metrics["calls_per_op"] = calls / ops
        metrics["spin_share"] = counts["spin_ns"] / 1e9 / max(busy_s, 0.01)
    counted = counters.of_region(trial, machine.take_tallies(), ops, calls)
    use = counters.use(trial, counts, ops, server.least_served(ops))
    return Measurement(metrics) | use | counted
