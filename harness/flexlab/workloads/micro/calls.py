"""Microbenchmarks of one call, made by flexbench."""

import json
from abc import abstractmethod
from collections.abc import Set
from statistics import fmean
from typing import Annotated, Any

from pydantic import Field, StrictInt

from flexlab import variants
from flexlab.model.tomlfile import Table
from flexlab.workloads import counters
from flexlab.workloads.base import (
    InvalidRunError,
    Measurement,
    Trial,
    Workload,
    on_first_core,
    placement,
    threads_launcher,
)

# Where cycles are simulated, a profile's second is a millisecond.
SIMULATED_SHARE = 0.001
OBSERVED = ("ops_per_s", "ns_per_call", "cycles_per_op", "busy_cycles_per_op", "traps_per_op")


def flexbench(
    trial: Trial, prefix: list[str], mode: str, batch: int
) -> tuple[Measurement, dict[str, Any]]:
    """Runs flexbench. Returns the measurement, and the JSON that flexbench printed."""
    machine = trial.server
    seconds = trial.seconds * (SIMULATED_SHARE if machine.windows else 1)
    argv = [*counters.watching(trial), *prefix, "flexbench", mode, str(batch), f"{seconds:g}"]
    before = counters.read(machine)
    printed: dict[str, Any] = json.loads(trial.run(machine, argv))
    counts, calls = counters.read(machine) - before, printed["calls"]

    counted = counters.of_region(trial, machine.take_tallies(), calls, calls)
    metrics = {
        "ops": calls,
        "ops_per_s": calls / printed["seconds"],
        "ns_per_call": 1e9 * printed["seconds"] / calls,
        "cycles_per_op": printed["cycles"] / calls,
    }
    if busy := sum(counted.metrics.get(f"{mode}_cycles", 0) for mode in ("user", "kernel")):
        metrics["busy_cycles_per_op"] = busy / calls
    # The kernel's counts include the warm-up.
    use = counters.use(trial, counts, calls + printed["warm_up_calls"], calls * (mode != "recv"))
    return Measurement(metrics) | use | counted, printed


class _Micro(Workload):
    def estimate_s(self, seconds: float) -> float:
        return 1.25 * seconds + 0.15

    @abstractmethod
    def measure_once(self, trial: Trial) -> Measurement: ...

    def measure(self, trial: Trial) -> Measurement:
        """A simulator makes each run once, so it gets its interval from several windows."""
        count = trial.server.windows and (trial.windows_wanted or trial.server.windows)
        *earlier, last = (self.measure_once(trial) for _ in range(count or 1))
        if not earlier:
            return last
        windows = [{name: each.metrics[name] for name in OBSERVED} for each in (*earlier, last)]
        return last | Measurement({n: fmean(w[n] for w in windows) for n in OBSERVED}, windows)


class ModeSwitch(_Micro):
    variants = ("sync",)

    def measure_once(self, trial: Trial) -> Measurement:
        if not trial.server.counts_calls:
            # Only our kernel has a call that reads the clock between entry and exit.
            return flexbench(trial, on_first_core(trial.server), "trap", 64)[0]
        found, printed = flexbench(trial, on_first_core(trial.server), "modeswitch", 64)
        clock_read = printed["clock_read_cycles"] / printed["calls"]
        # Each interval also holds one reading of the clock.
        entry, leave = (
            printed[key] / printed["calls"] - clock_read for key in ("entry_cycles", "exit_cycles")
        )
        metrics = {"cycles_per_op": entry + leave, "clock_read_cycles": clock_read}
        return found | Measurement(metrics | {"entry_cycles": entry, "exit_cycles": leave})


class NullCallSettings(Table):
    spin_us: Annotated[StrictInt, Field(ge=0, le=10000)] = 0


class NullCall(_Micro):
    """getppid, or io_uring's no-op. On several cores, FlexSC runs it on another one."""

    variants = ("sync", "flexsc", "flexsc-user", "flexsc-paper", "io_uring")
    params = frozenset({"batch"})
    settings: NullCallSettings

    def without_effect(self, names: Set[str], swept: Set[str]) -> set[str]:
        posts = any(variants.get(name).uses_flexsc for name in names)
        return {"settings.spin_us"} if self.settings.spin_us and not posts else set()

    def measure_once(self, trial: Trial) -> Measurement:
        prefix, mode = on_first_core(trial.server), trial.variant
        if trial.uses_flexsc:
            prefix, mode = [*placement(trial), f"FLEXSC_SPIN_US={self.settings.spin_us}"], "flexsc"
        return flexbench(trial, prefix, mode, int(trial.params["batch"]))[0]


class FailedReceive(_Micro):
    """recv() on a connection that has nothing to read."""

    variants = ("sync", "flexsc-sockets")

    def measure_once(self, trial: Trial) -> Measurement:
        prefix = [*on_first_core(trial.server), *threads_launcher(trial)]
        found, _ = flexbench(trial, prefix, "recv", 64)
        if trial.uses_flexsc and found.metrics.get("socket_traps", 0) > 0.5:
            raise InvalidRunError("the receives trapped")
        return found
