"""Measures a server on a machine that counts cycles, and is too slow for a timed run.

One load runs from start to end. The windows are stretches in the middle, so neither the opening of
connections nor the last stragglers are in them.
"""

import math
import signal
from collections import Counter
from dataclasses import dataclass, replace

from flexlab.backends.base import Job
from flexlab.backends.simulated import THROTTLE_US, Simulated, Traffic
from flexlab.experiment import Params
from flexlab.methods import windows
from flexlab.methods.windows import Window
from flexlab.records import Metrics
from flexlab.workloads import counters
from flexlab.workloads.base import InvalidRunError, Trial
from flexlab.workloads.server import GATE, ServerWorkload

REQUESTS_PER_CONNECTION = 8
REQUESTS_PER_PROFILE_SECOND = 250
# What stands for an open loop's connections.
OPEN_LOOP_ROUND = 256
# A server with few clients still has its caches to fill.
SHORTEST_WARM_ROUND = 64
FEWEST_WARM_OPS = 32
SKIPPED_ROUNDS, WARM_ROUNDS = 2, 2
# Threads that outnumber the connections get their first request late.
SKIPPED_FOR_SPARE_THREAD = 8
STEPS_IN_ROUND = 16
# The shares of the allowed disagreement at which a window stops growing.
FIRST_TOLERANCE, LAST_TOLERANCE = 0.5, 0.9
# Below this, a throttle would set the pace, and the point is one of latency.
THROTTLED_FROM = 64


@dataclass(frozen=True)
class Lengths:
    """In the client's writes. A round is one operation for each connection."""

    skipped: int
    warm: int
    window: int
    last: int
    # What a window may grow by, as often as the machine allows.
    spare: int

    @classmethod
    def of(
        cls, workload: ServerWorkload, params: Params, seconds: float, threads: int = 0
    ) -> "Lengths":
        each = workload.messages_per_op
        connections = int(params.get("concurrency", OPEN_LOOP_ROUND))
        mix = workload.rounds_in_mix * connections * each
        least = max(REQUESTS_PER_CONNECTION * connections, REQUESTS_PER_PROFILE_SECOND * seconds)
        warm_round = max(connections, SHORTEST_WARM_ROUND)
        # Every thread has to touch its stack.
        skipped = SKIPPED_ROUNDS * max(warm_round, threads)
        skipped += SKIPPED_FOR_SPARE_THREAD * min(max(threads - connections, 0), connections)
        skipped = max(skipped, mix, workload.writes_to_skip, workload.writes_in_ramp(params))
        window = math.ceil(least / mix) * mix
        # Each connection may have its own share of the load, and some end theirs early.
        last = max(warm_round * each, mix)
        spare = 0 if workload.open_loop else connections
        # The caches must see some whole operations, however many writes make one.
        warm = max(WARM_ROUNDS * warm_round, FEWEST_WARM_OPS * each)
        return cls(skipped, warm, window, last, spare)


def is_throttled(params: Params) -> bool:
    busy = int(params.get("concurrency", OPEN_LOOP_ROUND)) >= THROTTLED_FROM
    return params.get("throttle", "on" if busy else "off") == "on"


def set_throttle(trial: Trial) -> None:
    interval = THROTTLE_US if is_throttled(trial.params) else 0
    for machine in (trial.server, trial.client):
        machine.run("ethtool", "-C", "eth0", "rx-usecs", str(interval))


def _count(server: Simulated, load: Job, writes: int) -> Window:
    began = server.traffic()
    estimates = server.count(began.requests + writes, load)
    return Window(server.traffic() - began, estimates)


def take_window(server: Simulated, load: Job, first: Traffic, lengths: Lengths) -> Window:
    """A server that is half way through a batch of replies gets some rounds more."""
    window = _count(server, load, lengths.window)
    while (grown := window.traffic.requests - lengths.window) < server.growth * lengths.spare:
        # One that began at a batch's very edge may never come as near again.
        tolerance = windows.AGREEMENT * min(FIRST_TOLERANCE + grown / lengths.spare, LAST_TOLERANCE)
        if load.finished() or not window.cuts_replies(server.traffic() - first, tolerance):
            break
        window += _count(server, load, math.ceil(lengths.spare / STEPS_IN_ROUND))
    return window


def take_windows(
    server: Simulated, load: Job, first: Traffic, lengths: Lengths, count: int
) -> list[Window]:
    """Returns fewer than `count` if the load ends."""
    server.skip(first.requests + lengths.skipped, load)
    server.warm(first.requests + lengths.skipped + lengths.warm, load)
    taken: list[Window] = []
    while len(taken) < count:
        window = take_window(server, load, first, lengths)
        if window.traffic.requests < lengths.window:
            break
        taken.append(window)
    return taken


def _end_load(workload: ServerWorkload, trial: Trial, load: Job, argv: list[str]) -> str:
    """An open loop has sessions to spare, and a queue that would take long to drain."""
    if not workload.open_loop or load.finished():
        return trial.record(argv, load.wait())
    load.signal(signal.SIGINT)
    if (result := load.wait()).status == workload.status_when_interrupted:
        result = replace(result, status=0)
    return trial.record(argv, result)


def _read_load(workload: ServerWorkload, trial: Trial, output: str) -> Metrics:
    """Checks the replies. The load generator's own times take in what was not modelled."""
    whole = replace(trial, metrics={})
    workload.read_load(whole, output)
    if not whole.metrics["ops"]:
        raise InvalidRunError("no request was served")
    if "latency_p99_us" in whole.metrics:
        trial.metrics["whole_load_p99_us"] = whole.metrics["latency_p99_us"]
    return whole.metrics


def _add_bandwidth(trial: Trial, whole: Metrics) -> None:
    """An operation moves as many bytes in a window as in the whole load."""
    for metrics in [trial.metrics, *(trial.windows or [])] if "mbps" in whole else ():
        metrics["mbps"] = metrics["ops_per_s"] * whole["mbps"] / whole["ops_per_s"]


def yardstick(
    workload: ServerWorkload, taken: list[Window], whole: Traffic, served: int
) -> Traffic:
    """The traffic that tells how many of the server's writes make a reply."""
    if workload.open_loop:
        # It ends with requests that were never answered.
        whole = replace(whole, requests=served * workload.messages_per_op)
    elif workload.splits_replies:
        # Outside the windows the server runs at another speed, and so splits them otherwise.
        return sum(taken[1:], taken[0]).traffic
    if workload.writes_per_message:
        return replace(whole, replies=whole.requests * workload.writes_per_message)
    return whole


def measure(workload: ServerWorkload, trial: Trial, server: Simulated) -> None:
    lengths = Lengths.of(workload, trial.params, trial.seconds, workload.threads(trial))
    count, each = trial.windows_wanted or server.windows, workload.messages_per_op
    writes = (
        lengths.skipped + lengths.warm + count * (lengths.window + server.growth * lengths.spare)
    )
    writes += lengths.last
    # A core that takes no interrupts ends its connections' shares long before the others.
    if workload.splits_load and server.spec.cores > 1:
        writes += writes // 2

    workload.prepare(trial)
    argv = workload.counted_load_command(trial, math.ceil(writes / each))
    held = trial.client.start_ready(argv[0], GATE + argv) if workload.load_starts_slowly else None
    set_throttle(trial)
    with workload.serving(trial):
        workload.fill(trial)
        before, started, began = counters.read(server), server.now(), server.traffic()
        load = held or trial.client.start(argv)
        load.write(b"\n")
        taken = take_windows(server, load, began, lengths, count)
        server.mark("off")
        output = _end_load(workload, trial, load, argv)
        whole, loaded_s = server.traffic() - began, server.now() - started
        counts = counters.read(server) - before
        trial.add_profile()
        workload.check_server(trial)

    reported = _read_load(workload, trial, output)
    served = int(reported["ops"])
    if len(taken) < count:
        raise InvalidRunError(f"the load ended after {whole.requests} of {writes} writes")
    trial.metrics |= counters.to_metrics(counts, served)
    trial.metrics["spin_share"] = counts["spin_ns"] / 1e9 / loaded_s
    windows.record(
        trial, taken, yardstick(workload, taken, whole, served), each, workload.open_loop
    )
    _add_bandwidth(trial, reported)
    add_calls(trial, counts, served, complete=not workload.open_loop)
    workload.check_use(trial, counts, served)


def add_calls(trial: Trial, counts: Counter[str], served: int, complete: bool) -> None:
    """After an interrupted load, the kernel's counts take in requests that were not answered."""
    metrics = trial.metrics
    if not complete:
        del metrics["socket_traps"]
        if counts["posted"]:
            return
    posted = (counts["posted"] - counts["waits"]) / served
    metrics["calls_per_op"] = metrics["traps_per_op"] - metrics["tls_traps_per_op"] + posted
    for mode in ("user", "kernel"):
        per_op = metrics[f"{mode}_instructions_per_op"]
        metrics[f"{mode}_instructions_per_call"] = per_op / metrics["calls_per_op"]
