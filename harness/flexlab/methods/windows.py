"""What a server's windows say, and whether they were steady enough to say it."""

from collections import Counter
from dataclasses import dataclass

from flexlab import tallies
from flexlab.backends.simulated import Traffic
from flexlab.records import Metrics
from flexlab.tallies import Tallies
from flexlab.workloads.base import InvalidRunError, Trial

AGREEMENT = 0.02
# About what it takes to map a page and clear it.
FAULT_CYCLES = 5000
# What each observation keeps. The sample's own metrics have the rest, for all of them together.
OBSERVED = (
    *("ops", "ops_per_s", "cycles_per_op", "busy_cycles_per_op", "latency_mean_us"),
    *("user_ipc", "kernel_ipc", "server_idle", "traps_per_op", "tls_traps_per_op"),
)


@dataclass(frozen=True)
class Window:
    traffic: Traffic
    # Each is of the whole window.
    estimates: list[Tallies]

    def __add__(self, later: "Window") -> "Window":
        more = _sum([later]) if later.estimates else [Counter() for _ in self.estimates[0]]
        joined = [list(map(tallies.total, zip(each, more, strict=True))) for each in self.estimates]
        return Window(self.traffic + later.traffic, joined)

    def cuts_replies(self, so_far: Traffic, tolerance: float) -> bool:
        """It can tell only of a server that makes the same number of writes for every reply."""
        writes = so_far.replies / so_far.requests
        if abs(writes - round(writes)) > writes / 10:
            return False
        expected = round(writes) * self.traffic.requests
        return abs(self.traffic.replies - expected) > tolerance * expected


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


def record(
    trial: Trial, windows: list[Window], whole: Traffic, writes_per_op: float, open_loop: bool
) -> None:
    """`whole` is the load from start to end. It tells how many writes make the server's reply."""
    if not whole.replies:
        raise InvalidRunError("the simulator saw none of the server's replies")
    asked = [window.traffic.requests / writes_per_op for window in windows]
    replied = [w.traffic.replies * whole.requests / whole.replies / writes_per_op for w in windows]
    # An overloaded server is asked for more than it gives.
    ops = replied if open_loop else asked
    if not all(ops):
        raise InvalidRunError("the server replied to nothing in a window")

    cores = _sum(windows)
    trial.log.append(tallies.as_text(cores))
    trial.metrics |= _metrics(trial, cores, sum(ops), open_loop)
    trial.metrics["server_replies"] = sum(replied)
    trial.metrics["page_faults_per_op"] = sum(w.traffic.faults for w in windows) / sum(ops)
    trial.windows = []
    for window, done, replies in zip(windows, ops, replied, strict=True):
        counted = {"server_replies": replies, "page_faults_per_op": window.traffic.faults / done}
        for estimate in window.estimates:
            metrics = _metrics(trial, estimate, done, open_loop)
            trial.windows.append({n: metrics[n] for n in OBSERVED if n in metrics} | counted)

    _check(trial.windows)


def are_steady(windows: list[Window], whole: Traffic) -> bool:
    """Whether `record` would take them."""
    observed: list[Metrics] = []
    for window in windows:
        traffic, busy = window.traffic, tallies.to_metrics(_sum([window]))
        observed.append(
            {
                "ops": traffic.requests,
                "server_replies": traffic.replies * whole.requests / max(whole.replies, 1),
                "page_faults_per_op": traffic.faults / traffic.requests,
                "busy_cycles_per_op": (busy["user_cycles"] + busy["kernel_cycles"])
                / traffic.requests,
            }
        )
    try:
        _check(observed)
    except InvalidRunError:
        return False
    return True


def _check(observed: list[Metrics]) -> None:
    for window in observed:
        if abs(window["server_replies"] / window["ops"] - 1) > AGREEMENT:
            raise InvalidRunError(
                f"a window was not steady: the client counted {window['ops']:.0f} replies in it, "
                f"and the server {window['server_replies']:.0f}"
            )
    # Some servers never stop faulting, so only a fall shows first touches.
    first, last = (observed[end]["page_faults_per_op"] for end in (0, -1))
    if (first - last) * FAULT_CYCLES > AGREEMENT * observed[0]["busy_cycles_per_op"]:
        raise InvalidRunError(
            f"memory was still being touched for the first time: {first:.2f} page faults for "
            f"each operation in the first window, and {last:.2f} in the last"
        )
