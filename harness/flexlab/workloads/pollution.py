"""One call's footprint, by priming and probing."""

import json
from collections import Counter
from typing import Annotated, Any

from pydantic import Field, StrictInt

from flexlab import tallies
from flexlab.tomlfile import Table
from flexlab.workloads.base import Trial, Workload

# As in footprint.c.
CALL, PROBE, CONTROL = range(3)
PRIMED_WITH = {"l1i": "code", "l1d": "data", "l2": "data", "l3": "data", "dtlb": "pages"}


class FootprintSettings(Table):
    rounds: Annotated[StrictInt, Field(ge=1, le=100_000)] = 20


class Footprint(Workload):
    variants = ("sync",)
    params = frozenset({"call"})
    settings: FootprintSettings

    def __init__(self, settings: dict[str, Any]) -> None:
        self.settings = FootprintSettings.model_validate(settings)

    def estimate_s(self, seconds: float) -> float:
        return 1.5 + 0.06 * self.settings.rounds

    def measure(self, trial: Trial) -> None:
        rounds = self.settings.rounds
        for level, kind in PRIMED_WITH.items():
            sizes = (*trial.hardware.shape(level), trial.hardware.line_bytes, rounds)
            argv = ["footprint", str(trial.params["call"]), kind, *map(str, sizes)]
            output = trial.run(trial.server, ["taskset", "-c", "0", *argv], rounds)
            trial.metrics[f"{level}_refill_cycles"] = json.loads(output)["refill_cycles"]

            call, probe, control = (
                tallies.total(trial.server.take_tallies(region))
                for region in (CALL, PROBE, CONTROL)
            )
            if call:
                self._add_counts(trial, level, call, probe, control)

    def _add_counts(
        self, trial: Trial, level: str, call: Counter[str], probe: Counter[str], idle: Counter[str]
    ) -> None:
        rounds, misses = self.settings.rounds, f"user_{level}_misses"
        trial.metrics[f"{level}_probed"] = (probe[misses] - idle[misses]) / rounds
        trial.metrics[f"{level}_evicted"] = call[f"kernel_{level}_evicts_user"] / rounds
        if level == "l1d":
            trial.metrics["kernel_instructions_per_call"] = call["kernel_instructions"] / rounds
