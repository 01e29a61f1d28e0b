"""Measures a server on a machine that counts cycles, and is too slow for a timed run.

One load runs from start to end. The windows are stretches in the middle, so neither the opening of
connections nor the last stragglers are in them.
"""

import math
import re
import signal
from collections import Counter
from dataclasses import replace

from flexlab.backends.simulated import THROTTLE_US, Simulated, Traffic
from flexlab.model.records import Metrics
from flexlab.run import windows
from flexlab.run.windows import Lengths, Window
from flexlab.run.wire import Wire
from flexlab.workloads import counters
from flexlab.workloads.base import InvalidRunError, Measurement, Trial
from flexlab.workloads.loads.base import Load
from flexlab.workloads.server import Server

# Holds a load generator back, once it has started up, until a line comes on its input.
GATE = ["env", "LD_PRELOAD=libflexlab-gate.so"]
# Extra windows under a load that cannot be counted, for a server that compiles or allocates as it
# goes.
SPARE_WINDOWS = 4
# Retakes under a counted load: one for a window that cuts a batch, and one for a window that still
# touches new memory.
RETAKES = 2
# The lines of /proc/meminfo that cannot be reclaimed, including the kernel's memory for the server.
HELD = r"(?m)^(?:AnonPages|Shmem|SUnreclaim|PageTables|VmallocUsed): +(\d+)"


def _memory_kb(machine: Simulated) -> int:
    return sum(map(int, re.findall(HELD, machine.read("/proc/meminfo"))))


def _requests(load: Load, lengths: Lengths, machine: Simulated, count: int) -> int:
    longest = lengths.window + machine.growth * lengths.spare
    writes = lengths.skipped + lengths.warm + count * longest + lengths.last
    writes += lengths.retakes * lengths.window
    # With fixed shares, the connections on a core without interrupts finish long before the others.
    uneven = 1.5 if load.has_shares and machine.spec.cores > 1 else 1
    return math.ceil(uneven * writes / load.writes_per_op)


def typical_traffic(load: Load, taken: list[Window], whole: Traffic, served: float) -> Traffic:
    """The traffic that tells how many of the server's writes make a reply."""
    if load.splits_replies:
        # Outside the windows the server runs at another speed, and splits replies differently.
        return windows.traffic_of(taken)
    if load.open_loop:
        # An open loop ends with requests that were never answered.
        whole = replace(whole, requests=round(served * load.writes_per_op))
    if load.replies_per_write:
        return replace(whole, replies=whole.requests * load.replies_per_write)
    # A port can make a reply in fewer writes once it has stopped standing aside.
    measured = windows.traffic_of(taken)
    each = round(measured.replies / measured.requests)
    if not load.open_loop and abs(measured.replies - each * measured.requests) < (
        windows.AGREEMENT * measured.replies
    ):
        return replace(whole, replies=whole.requests * each)
    return whole


def _calls(metrics: Metrics, counts: Counter[str], served: int) -> Metrics:
    posted = (counts["posted"] - counts["waits"]) / served
    calls = metrics["traps_per_op"] - metrics["tls_traps_per_op"] + posted
    modes = (f"{mode}_instructions_per" for mode in ("user", "kernel"))
    return {"calls_per_op": calls} | {f"{n}_call": metrics[f"{n}_op"] / calls for n in modes}


def measure(server: Server, trial: Trial, machine: Simulated) -> Measurement:
    load, count = server.load_at(trial.params), trial.windows_wanted or machine.windows
    lengths = Lengths.of(load, trial.params, trial.seconds, server.threads(trial))
    # A backend that can afford only one window cannot afford the load for another.
    lengths = replace(lengths, retakes=RETAKES * (count > 1 and not load.open_loop))
    counted = load.counted_command(trial, _requests(load, lengths, machine, count))
    if not counted:
        # `seconds` then sets the load's length, so it must not make the windows longer too.
        lengths = Lengths.of(load, trial.params, min(trial.seconds, 1))
    argv = counted or load.timed_command(trial, trial.seconds) or []
    argv += load.timing(lengths.skipped + lengths.warm, count * lengths.window)

    server.prepare(trial)
    held = trial.client.start_ready(argv[0], GATE + argv) if load.starts_slowly else None
    for each in () if machine.has_queue_per_core else (machine, trial.client):
        each.run("ethtool", "-C", "eth0", "rx-usecs", str(THROTTLE_US * machine.spec.throttled))
    idle_kb = _memory_kb(machine)
    with server.serving(trial):
        server.fill(trial)
        wire = Wire.read(trial.client)
        before, started, began = counters.read(machine), machine.now(), machine.traffic()
        job = held or trial.client.start(argv)
        job.write(b"\n" if held else b"")
        taken = windows.take(machine, job, began, lengths, count, 0 if counted else SPARE_WINDOWS)
        machine.mark("off")
        memory = {"server_memory_kb": _memory_kb(machine) - idle_kb}
        if load.is_interrupted:
            job.signal(signal.SIGINT)
        # The rest of an uncounted load is hurried, so its calls are counted only up to here.
        output = trial.record(argv, job.wait()) if counted else ""
        counts, covered = counters.read(machine) - before, machine.traffic() - began
        spin_share = counts["spin_ns"] / 1e9 / (machine.now() - started)
        if not counted:
            with machine.hurried():
                output = trial.record(argv, job.wait(load.limit_s(trial)))
        whole, wire = machine.traffic() - began, Wire.read(trial.client) - wire
        functions = counters.of_functions(machine)
        server.check_server(trial)

    # The load generator's times include what was not modelled, unless it timed only the windows.
    reported = {"ops": whole.requests} | load.read(trial, output)
    if not reported["ops"]:
        raise InvalidRunError("no request was served")
    if len(taken) < (count if counted else 1):
        least = lengths.skipped + lengths.warm + count * lengths.window
        raise InvalidRunError(
            f"the load ended after {whole.requests} writes. Make it longer: {count} windows "
            f"need {least}"
        )
    each_op = load.writes_per_op if counted else whole.requests / reported["ops"]
    served = int(reported["ops"]) if counted else max(round(covered.requests / each_op), 1)
    ratio = typical_traffic(load, taken, whole, reported["ops"])
    steady = taken if counted else windows.steady_part(taken, ratio, count)
    found = windows.measurement(trial, steady, ratio, each_op, load.open_loop)
    # An operation moves as many bytes in a window as in the whole load.
    for metrics in [found.metrics, *found.windows] if "mbps" in reported else ():
        metrics["mbps"] = metrics["ops_per_s"] * reported["mbps"] / reported["ops_per_s"]

    use = counters.use(trial, counts, served, server.least_served(served))
    more = {"spin_share": spin_share} | memory | wire.to_metrics(load, output, reported["ops"])
    more |= {name: n for name, n in reported.items() if name.startswith("open_loop")}
    # After an interrupted load, the kernel's counts include requests that were not answered.
    if load.is_interrupted:
        del use.metrics["socket_traps"]
    if not (load.open_loop and counts["posted"]):
        for metrics in [found.metrics, *found.windows]:
            metrics |= _calls(metrics, counts, served)
    # The kernel's counts by call cover the whole load, so they are scaled to the windows' total.
    scale = found.metrics["traps_per_op"] / max(use.metrics["traps_per_op"], 1e-9)
    trapped = {name: round(n * scale, 4) for name, n in use.trapped.items()}
    return use | found | functions | Measurement(more, trapped=trapped)
