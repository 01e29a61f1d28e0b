"""Microbenchmarks of one call, made by flexbench."""

import json
from abc import abstractmethod
from dataclasses import replace
from statistics import fmean
from typing import Annotated, Any

from pydantic import Field, StrictInt

from flexlab import profiles
from flexlab.backends.simulated import Simulated
from flexlab.tomlfile import Table
from flexlab.workloads import counters
from flexlab.workloads.base import InvalidRunError, Trial, Workload, placement, sockets_launcher

# Where cycles are simulated, a profile's second is a millisecond.
SIMULATED_SHARE = 0.001
BUSY = ("user_cycles", "kernel_cycles")
OBSERVED = ("ops_per_s", "ns_per_call", "cycles_per_op", "busy_cycles_per_op", "traps_per_op")


def flexbench(trial: Trial, prefix: list[str], mode: str, batch: int) -> dict[str, Any]:
    seconds = trial.seconds * (SIMULATED_SHARE if trial.server.counts_cycles else 1)
    argv = [*prefix, *counters.COUNT_TRAPS, "flexbench", mode, str(batch), f"{seconds:g}"]
    before = counters.read(trial.server)
    result: dict[str, Any] = json.loads(trial.run(trial.server, argv))
    counts = counters.read(trial.server) - before

    calls = result["calls"]
    trial.metrics |= {
        "ops": calls,
        "ops_per_s": calls / result["seconds"],
        "ns_per_call": 1e9 * result["seconds"] / calls,
        "cycles_per_op": result["cycles"] / calls,
    }
    # The kernel's counts take in the warm-up too.
    trial.metrics |= counters.to_metrics(counts, calls + result["warm_up_calls"])
    if busy := sum(n for name, n in trial.add_tallies(calls).items() if name in BUSY):
        trial.metrics["busy_cycles_per_op"] = busy / calls
    counters.check_flexsc_use(trial, counts, 0 if mode == "recv" else calls)
    return result


class _Micro(Workload):
    def estimate_s(self, seconds: float) -> float:
        return 1.25 * seconds + 0.15

    @abstractmethod
    def measure_once(self, trial: Trial) -> None: ...

    def measure(self, trial: Trial) -> None:
        """A simulator makes each run once, so it gets its interval from several windows."""
        count = 1
        if isinstance(trial.server, Simulated):
            count = trial.windows_wanted or trial.server.windows
        each = [replace(trial, metrics={}) for _ in range(count - 1)] + [trial]
        for window in each:
            # The counts are those of the last window, and the functions' must be too.
            trial.log[:] = (part for part in trial.log if not profiles.HEADING.match(part))
            self.measure_once(window)
        if count > 1:
            trial.windows = [{name: window.metrics[name] for name in OBSERVED} for window in each]
            trial.metrics |= {name: fmean(w[name] for w in trial.windows) for name in OBSERVED}


class ModeSwitch(_Micro):
    variants = ("sync",)

    def measure_once(self, trial: Trial) -> None:
        result = flexbench(trial, ["taskset", "-c", "0"], "modeswitch", 64)
        clock_read = result["clock_read_cycles"] / result["calls"]
        # Each interval also holds one reading of the clock.
        entry, leave = (
            result[key] / result["calls"] - clock_read for key in ("entry_cycles", "exit_cycles")
        )
        trial.metrics |= {
            "entry_cycles": entry,
            "exit_cycles": leave,
            "cycles_per_op": entry + leave,
            "clock_read_cycles": clock_read,
        }


class NullCallSettings(Table):
    spin_us: Annotated[StrictInt, Field(ge=0, le=10000)] = 0


class NullCall(_Micro):
    """getppid, or io_uring's no-op. On several cores, FlexSC runs it on another one."""

    variants = ("sync", "flexsc", "flexsc-paper", "io_uring")
    params = frozenset({"batch"})
    settings: NullCallSettings

    def __init__(self, settings: dict[str, Any]) -> None:
        self.settings = NullCallSettings.model_validate(settings)

    def measure_once(self, trial: Trial) -> None:
        batch = int(trial.params["batch"])
        if trial.uses_flexsc:
            prefix = [*placement(trial), f"FLEXSC_SPIN_US={self.settings.spin_us}"]
            flexbench(trial, prefix, "flexsc", batch)
        else:
            flexbench(trial, ["taskset", "-c", "0"], trial.variant, batch)


class FailedReceive(_Micro):
    """recv() on a connection that has nothing to read."""

    variants = ("sync", "flexsc-sockets")

    def measure_once(self, trial: Trial) -> None:
        flexbench(trial, ["taskset", "-c", "0", *sockets_launcher(trial)], "recv", 64)
        if trial.uses_flexsc and trial.metrics["socket_traps"] > 0.5:
            raise InvalidRunError("the receives trapped")
