"""Measures in windows under a load of the user's own, whose length we can neither set nor know."""

from dataclasses import replace

from flexlab.backends.base import Job
from flexlab.backends.simulated import Simulated, Traffic
from flexlab.methods import windowed, windows
from flexlab.methods.windowed import Lengths
from flexlab.methods.windows import Window
from flexlab.workloads import counters
from flexlab.workloads.base import InvalidRunError, Trial
from flexlab.workloads.server import ServerWorkload

# What stands for a concurrency that is not swept.
USUAL_CONNECTIONS = 64
# For a server that compiles or allocates as it goes. The earliest are then dropped.
SPARE_WINDOWS = 4


def _steady_part(taken: list[Window], whole: Traffic, count: int) -> list[Window]:
    """The longest run of them, up to `count`, that ends latest. Empty if none is steady."""
    ends = [(size, end) for size in range(count, 0, -1) for end in range(len(taken), size - 1, -1)]
    parts = (taken[end - size : end] for size, end in ends)
    return next((part for part in parts if windows.are_steady(part, whole)), [])


def _take_windows(
    server: Simulated, load: Job, first: Traffic, lengths: Lengths, count: int
) -> list[Window]:
    """One that cuts many replies is too short for the load's connections, so the next is longer."""
    taken = windowed.take_windows(server, load, first, lengths, 1)
    while 0 < len(taken) < count + SPARE_WINDOWS:
        # From the load's start, the requests that are under way would count as unanswered.
        in_windows = sum(taken[1:], taken[0]).traffic
        if len(taken) >= count and windows.are_steady(taken[-count:], in_windows):
            break
        if taken[-1].cuts_replies(server.traffic() - first, windows.AGREEMENT):
            lengths = replace(lengths, window=2 * lengths.window, spare=2 * lengths.spare)
        window = windowed.take_window(server, load, first, lengths)
        if window.traffic.requests < lengths.window:
            break
        taken.append(window)
    return taken


def measure(workload: ServerWorkload, trial: Trial, server: Simulated) -> None:
    point = {"concurrency": USUAL_CONNECTIONS} | trial.params
    lengths = Lengths.of(workload, point, min(trial.seconds, 1))
    lengths = replace(lengths, skipped=max(lengths.skipped, workload.writes_to_skip))
    count = trial.windows_wanted or server.windows

    workload.prepare(trial)
    argv = workload.load_command(trial, max(round(trial.seconds), 1))
    windowed.set_throttle(trial)
    with workload.serving(trial):
        before, began = counters.read(server), server.traffic()
        load = trial.client.start(argv)
        load.write(b"")
        taken = _take_windows(server, load, began, lengths, count)
        server.mark("off")
        counts = counters.read(server) - before
        counted = server.traffic() - began
        with server.hurried():
            output = trial.record(argv, load.wait(workload.load_limit_s(trial)))
        whole = server.traffic() - began
        trial.add_profile()
        workload.check_server(trial)

    if not taken:
        least = lengths.skipped + lengths.warm + lengths.window
        raise InvalidRunError(
            f"the load ended after {whole.requests} writes, and one window needs {least}. "
            f"Make it longer: {least + (count - 1) * lengths.window} give an interval"
        )
    each = whole.requests / (workload.count_operations(output) or whole.requests)
    ops = max(round(counted.requests / each), 1)
    trial.metrics |= counters.to_metrics(counts, ops)
    steady = _steady_part(taken, whole, count) or taken[-count:]
    windows.record(trial, steady, whole, each, open_loop=False)
    windowed.add_calls(trial, counts, ops, complete=True)
    workload.check_use(trial, counts, ops)
