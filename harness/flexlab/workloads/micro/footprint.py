"""One call's footprint, by priming and probing."""

import json
from typing import Annotated

from pydantic import Field, StrictInt

from flexlab.model import tallies
from flexlab.model.tomlfile import Table
from flexlab.workloads.base import Measurement, Trial, Workload, on_first_core

# The regions that footprint.c marks.
CALL, PROBE, CONTROL = range(3)
PRIMED_WITH = {"l1i": "code", "l1d": "data", "l2": "data", "l3": "data", "dtlb": "pages"}


class FootprintSettings(Table):
    rounds: Annotated[StrictInt, Field(ge=1, le=100_000)] = 20


class Footprint(Workload):
    variants = ("sync",)
    params = frozenset({"call"})
    settings: FootprintSettings

    def estimate_s(self, seconds: float) -> float:
        return 1.5 + 0.06 * self.settings.rounds

    def measure(self, trial: Trial) -> Measurement:
        rounds, metrics = self.settings.rounds, {}
        for level, kind in PRIMED_WITH.items():
            sizes = (*trial.hardware.shape(level), trial.hardware.line_bytes, rounds)
            argv = ["footprint", str(trial.params["call"]), kind, *map(str, sizes)]
            output = trial.run(trial.server, [*on_first_core(trial.server), *argv], rounds)
            metrics[f"{level}_refill_cycles"] = json.loads(output)["refill_cycles"]

            call, probe, control = (
                tallies.total(trial.server.take_tallies(region))
                for region in (CALL, PROBE, CONTROL)
            )
            if not call:
                continue
            misses = f"user_{level}_misses"
            metrics[f"{level}_probed"] = (probe[misses] - control[misses]) / rounds
            metrics[f"{level}_evicted"] = call[f"kernel_{level}_evicts_user"] / rounds
            if level == "l1d":
                metrics["kernel_instructions_per_call"] = call["kernel_instructions"] / rounds
        return Measurement(metrics)
