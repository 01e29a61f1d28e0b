"""The pollution microbenchmarks: one call's footprint, and calls injected into a busy program."""

import json
from collections import Counter
from typing import Annotated, Any, Literal

from pydantic import Field, StrictInt

from flexlab import tallies
from flexlab.tomlfile import Table
from flexlab.workloads.base import InvalidRunError, Trial, Workload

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


STAND_INS = "/usr/share/flexlab"
# Steps to skip, to get past start-up, and about how many instructions a step takes.
PROGRAMS = {
    "xalan": (
        ["Xalan", "-o", "/dev/null", "/tmp/orders.xml", f"{STAND_INS}/orders.xsl"],
        100_000,
        700,
    ),
    "warehouse": (
        ["PYTHONMALLOC=malloc", "python3.11", "-S", f"{STAND_INS}/warehouse.py"],
        1_000_000,
        250,
    ),
}
ORDERS = 1000


def _orders() -> bytes:
    orders = (
        f'<order id="{i}" customer="c{i * 7919 % 101}">'
        + "".join(f'<line item="i{i * j % 997}" price="{j}.{i % 100}"/>' for j in range(1, 6))
        + "</order>"
        for i in range(ORDERS)
    )
    return f"<orders>{''.join(orders)}</orders>".encode()


class InjectionSettings(Table):
    program: Literal["xalan", "warehouse"] = "xalan"
    million_instructions: Annotated[StrictInt, Field(ge=2, le=1000)] = 20


class Injection(Workload):
    """`undisturbed` counts the same steps, and makes no call."""

    variants = ("undisturbed", "null", "pwrite")
    params = frozenset({"interval"})
    settings: InjectionSettings

    def __init__(self, settings: dict[str, Any]) -> None:
        self.settings = InjectionSettings.model_validate(settings)

    def estimate_s(self, seconds: float) -> float:
        return 2 + 0.08 * self.settings.million_instructions

    def measure(self, trial: Trial) -> None:
        command, skip, step = PROGRAMS[self.settings.program]
        every = max(round(int(trial.params["interval"]) / step), 1)
        steps = self.settings.million_instructions * 10**6 // step
        inject = f"FLEXSC_INJECT={trial.variant} {every} {skip} {steps}"
        # Random addresses or hashes would move the TLB's misses more than the calls do.
        fixed = ["setarch", "--addr-no-randomize", "env", "PYTHONHASHSEED=0"]
        argv = [*fixed, "LD_PRELOAD=libflexsc-inject.so", inject, *command]

        trial.server.put("/tmp/orders.xml", _orders())
        result = trial.server.run(*argv, check=False, timeout=120 + 10 * steps * step / 10**6)
        trial.record(argv, result)
        if not result.stderr.startswith("{"):
            raise InvalidRunError("the program ended before the measured stretch did")
        counted = json.loads(result.stderr)
        trial.metrics |= {
            "ops": counted["calls"],
            "cycles_per_op": counted["cycles"] / counted["calls"],
        }
        trial.add_tallies(calls=counted["calls"])
