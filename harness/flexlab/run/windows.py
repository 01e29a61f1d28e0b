"""A server's windows: how long they are, when they are steady, and what they say."""

import math
from collections import Counter
from dataclasses import dataclass, replace

from flexlab.backends.base import Job
from flexlab.backends.simulated import Simulated, Traffic
from flexlab.model import tallies
from flexlab.model.experiment import Params
from flexlab.model.records import Metrics
from flexlab.model.tallies import Tallies
from flexlab.workloads.base import InvalidRunError, Measurement, Trial
from flexlab.workloads.loads.base import Load

REQUESTS_PER_CONNECTION = 8
REQUESTS_PER_PROFILE_SECOND = 250
# A server with few clients still has its caches to fill.
SHORTEST_WARM_ROUND = 64
FEWEST_WARM_OPS = 32
SKIPPED_ROUNDS, WARM_ROUNDS = 2, 2
# Threads that outnumber the connections get their first request late.
SKIPPED_FOR_SPARE_THREAD = 8
STEPS_IN_ROUND = 16
# A window stops growing once its disagreement is within a share of AGREEMENT. The share rises from
# the first of these to the last as the window grows.
FIRST_TOLERANCE, LAST_TOLERANCE = 0.5, 0.9
AGREEMENT = 0.02
# About what it takes to map a page and clear it.
FAULT_CYCLES = 5000
# The metrics that each window keeps. The others are stored only for all windows together.
OBSERVED = (
    *("ops", "ops_per_s", "cycles_per_op", "busy_cycles_per_op", "latency_mean_us"),
    *("server_idle", "server_kernel", "traps_per_op", "tls_traps_per_op"),
    *("server_replies", "page_faults_per_op"),
    *(
        f"{mode}_{name}"
        for mode in tallies.MODES
        for name in ("ipc", "cpi", "instructions_per_op", *(f"{n}_mpki" for n in tallies.LEVELS))
    ),
)


@dataclass(frozen=True)
class Lengths:
    """The stages of a load, in the client's writes. A round is one operation per connection."""

    skipped: int
    warm: int
    window: int
    last: int
    # One round of growth for a window. Simulated.growth limits how many rounds it gets.
    spare: int
    # How many windows may be dropped and taken again.
    retakes: int = 0

    @classmethod
    def of(cls, load: Load, params: Params, seconds: float, threads: int = 0) -> "Lengths":
        each, connections = load.writes_per_op, load.connections(params)
        mix = load.rounds_in_mix * connections * each
        least = max(REQUESTS_PER_CONNECTION * connections, REQUESTS_PER_PROFILE_SECOND * seconds)
        warm_round = max(connections, SHORTEST_WARM_ROUND)
        # Every thread has to touch its stack.
        skipped = SKIPPED_ROUNDS * max(warm_round, threads)
        skipped += SKIPPED_FOR_SPARE_THREAD * min(max(threads - connections, 0), connections)
        return cls(
            skipped=max(skipped, mix, load.writes_to_skip(params)),
            # The caches must see some whole operations, however many writes make one.
            warm=max(WARM_ROUNDS * warm_round, FEWEST_WARM_OPS * each),
            window=math.ceil(least / mix) * mix,
            # Each connection may have its own share of the load, and some end theirs early.
            last=max(warm_round * each, mix),
            spare=0 if load.open_loop else connections,
        )


@dataclass(frozen=True)
class Window:
    traffic: Traffic
    # Each estimate covers the whole window.
    estimates: list[Tallies]

    def __add__(self, later: "Window") -> "Window":
        more = _sum([later]) if later.estimates else [Counter() for _ in self.estimates[0]]
        joined = [list(map(tallies.total, zip(each, more, strict=True))) for each in self.estimates]
        return Window(self.traffic + later.traffic, joined)

    def cuts_replies(self, so_far: Traffic, tolerance: float) -> bool:
        """Whether the window's replies and requests disagree, as when it ends within a batch.

        This is False unless the server makes the same number of writes for every reply.
        """
        writes = so_far.replies / so_far.requests
        if abs(writes - round(writes)) > writes / 10:
            return False
        expected = round(writes) * self.traffic.requests
        return abs(self.traffic.replies - expected) > tolerance * expected


def take_one(server: Simulated, load: Job, first: Traffic, lengths: Lengths) -> Window:
    """Takes one window, and extends it while the server is part way through a batch of replies."""

    def count(writes: int) -> Window:
        began = server.traffic()
        estimates = server.count(began.requests + writes, load)
        return Window(server.traffic() - began, estimates)

    window = count(lengths.window)
    while 0 <= (grown := window.traffic.requests - lengths.window) < server.growth * lengths.spare:
        # The tolerance widens, since a window that began at a batch's very edge may never end as
        # near to one.
        tolerance = AGREEMENT * min(FIRST_TOLERANCE + grown / lengths.spare, LAST_TOLERANCE)
        if load.finished() or not window.cuts_replies(server.traffic() - first, tolerance):
            break
        window += count(math.ceil(lengths.spare / STEPS_IN_ROUND))
    return window


def take(
    server: Simulated, load: Job, first: Traffic, lengths: Lengths, count: int, spare: int
) -> list[Window]:
    """Takes `count` windows, and up to `spare` more until the last are steady, or the load ends."""
    server.skip(first.requests + lengths.skipped, load)
    server.warm(first.requests + lengths.skipped + lengths.warm, load)
    taken: list[Window] = []
    while len(taken) < count + spare:
        if (window := take_one(server, load, first, lengths)).traffic.requests < lengths.window:
            break
        is_cut = window.cuts_replies(server.traffic() - first, AGREEMENT)
        taken.append(window)
        # The windows give the ratio of replies to requests. Counted from the load's start, the
        # requests that are under way would look unanswered.
        if len(taken) >= count and not unsteadiness(taken[-count:], traffic_of(taken)):
            break
        # A cut window is retaken: it may have begun at a rare point in a batch, and found no such
        # point to end at. If no window was cut, the first came too soon, so that one is dropped.
        if lengths.retakes and (is_cut or len(taken) == count):
            lengths = replace(lengths, retakes=lengths.retakes - 1)
            del taken[-1 if is_cut else 0]
        # A cut window is too short for the load's connections, so the next is twice as long.
        if spare and is_cut:
            lengths = replace(lengths, window=2 * lengths.window, spare=2 * lengths.spare)
    return taken


def traffic_of(windows: list[Window]) -> Traffic:
    return sum((window.traffic for window in windows), Traffic(0, 0, 0))


def steady_part(taken: list[Window], whole: Traffic, count: int) -> list[Window]:
    """Returns the longest steady run of windows, up to `count`, and the latest if several tie.

    If none is steady, it returns the last `count`.
    """
    ends = [(size, end) for size in range(count, 0, -1) for end in range(len(taken), size - 1, -1)]
    parts = (taken[end - size : end] for size, end in ends)
    return next((part for part in parts if not unsteadiness(part, whole)), taken[-count:])


def _replies(window: Window, whole: Traffic) -> float:
    """Returns a window's replies in units of the client's writes, by the ratio in `whole`."""
    return window.traffic.replies * whole.requests / max(whole.replies, 1)


def unsteadiness(windows: list[Window], whole: Traffic, open_loop: bool = False) -> str:
    """Why the windows are not steady, or "" if they are."""
    for window in windows:
        asked, replied = window.traffic.requests, _replies(window, whole)
        if not replied or (not open_loop and abs(replied / asked - 1) > AGREEMENT):
            return (
                f"a window was not steady: the client counted {asked} replies in it, "
                f"and the server {replied:.0f}"
            )
    # Some servers never stop faulting, so only a falling rate shows that memory is still new.
    first, last = (windows[end].traffic.faults / windows[end].traffic.requests for end in (0, -1))
    counts = tallies.total(_sum(windows[:1]))
    busy = (counts["user_cycles"] + counts["kernel_cycles"]) / windows[0].traffic.requests
    if (first - last) * FAULT_CYCLES > AGREEMENT * busy:
        return (
            f"memory was still being touched for the first time: {first:.2f} page faults for "
            f"each request in the first window, and {last:.2f} in the last"
        )
    return ""


def _metrics(trial: Trial, cores: Tallies, ops: float, open_loop: bool) -> Metrics:
    metrics = tallies.to_metrics(cores)
    cycles, user, kernel = (metrics[f"{name}_cycles"] for name in ("elapsed", "user", "kernel"))
    seconds = cycles / len(cores) / (1e9 * trial.hardware.ghz)
    metrics |= {
        "ops": ops,
        "ops_per_s": ops / seconds,
        "cycles_per_op": cycles / ops,
        "busy_cycles_per_op": (user + kernel) / ops,
        "server_user": user / cycles,
        "server_kernel": kernel / cycles,
        "server_idle": max(1 - (user + kernel) / cycles, 0),
        "traps_per_op": metrics["traps"] / ops,
        "tls_traps_per_op": metrics["tls_traps"] / ops,
        **{f"{m}_instructions_per_op": metrics[f"{m}_instructions"] / ops for m in tallies.MODES},
    }
    if host_us := metrics.pop("host_us", None):
        instructions = metrics["user_instructions"] + metrics["kernel_instructions"]
        metrics["simulated_mips"] = instructions / host_us
    client = metrics.pop("client_cycles", None)
    if not open_loop:
        # By Little's law: every connection always has one operation under way.
        if "concurrency" in trial.params:
            metrics["latency_mean_us"] = 1e6 * int(trial.params["concurrency"]) * seconds / ops
        if client is not None:
            metrics["client_load"] = client * len(cores) / cycles
    return metrics


def _sum(windows: list[Window]) -> Tallies:
    sums: Tallies = [Counter() for _ in windows[0].estimates[0]]
    for window in windows:
        for number, total in enumerate(sums):
            counts = tallies.total(estimate[number] for estimate in window.estimates)
            total.update({name: round(n / len(window.estimates)) for name, n in counts.items()})
    return sums


def measurement(
    trial: Trial, windows: list[Window], whole: Traffic, writes_per_op: float, open_loop: bool
) -> Measurement:
    """Returns the windows' metrics. Raises InvalidRunError unless the windows are steady."""
    trial.log.append(tallies.as_text(_sum(windows)))
    if problem := unsteadiness(windows, whole, open_loop):
        raise InvalidRunError(problem)

    def of(part: list[Window], cores: Tallies) -> Metrics:
        traffic, replied = traffic_of(part), sum(_replies(w, whole) for w in part) / writes_per_op
        # An overloaded server gets more requests than it answers, so an open loop counts replies.
        ops = replied if open_loop else traffic.requests / writes_per_op
        counted = {"server_replies": replied, "page_faults_per_op": traffic.faults / ops}
        return _metrics(trial, cores, ops, open_loop) | counted

    each = [of([window], estimate) for window in windows for estimate in window.estimates]
    observed = [{name: found[name] for name in OBSERVED if name in found} for found in each]
    return Measurement(of(windows, _sum(windows)), observed)
