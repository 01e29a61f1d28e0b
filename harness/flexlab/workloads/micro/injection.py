"""Calls injected into a busy program: what they cost it, and what they cost themselves."""

import json
from collections import Counter
from itertools import pairwise
from statistics import fmean
from typing import Annotated, ClassVar, Literal

import numpy as np
from pydantic import Field, StrictInt

from flexlab.model import tallies
from flexlab.model.records import Metrics
from flexlab.model.tallies import Timeline
from flexlab.model.tomlfile import Table
from flexlab.workloads import counters
from flexlab.workloads.base import InvalidRunError, Measurement, Trial, Workload

STAND_INS = "/usr/share/flexlab"
XALAN = ["Xalan", "-o", "/dev/null", "/tmp/orders.xml", f"{STAND_INS}/orders.xsl"]
WAREHOUSE = ["PYTHONMALLOC=malloc", "python3.11", "-S", f"{STAND_INS}/warehouse.py"]
# Each program's command, its steps to skip to get past start-up, and its instructions per step.
PROGRAMS = {"xalan": (XALAN, 100_000, 700), "warehouse": (WAREHOUSE, 1_000_000, 250)}
# This many of the skipped instructions run after any checkpoint, to fill the caches again.
REFILLING_INSTRUCTIONS = 6_000_000
WARM_UP_SHARE = 4  # as in inject.c
CLOCK_CALLS, CLOCK_STEPS = 1, 2

# Writes the document in the guest, where it need not come through a simulated serial port.
ORDERS = r"""BEGIN {
    printf "<orders>"
    for (i = 0; i < 1000; i++) {
        printf "<order id=\"%d\" customer=\"c%d\">", i, i * 7919 % 101
        for (j = 1; j < 6; j++)
            printf "<line item=\"i%d\" price=\"%d.%d\"/>", i * j % 997, j, i % 100
        printf "</order>"
    }
    printf "</orders>"
}"""


class InjectionSettings(Table):
    program: Literal["xalan", "warehouse"] = "xalan"
    million_instructions: Annotated[StrictInt, Field(ge=2, le=1000)] = 20


class Injection(Workload):
    """Injects a call at every Nth step of a program. `undisturbed` counts steps but makes none."""

    variants: ClassVar[tuple[str, ...]] = ("undisturbed", "null", "pwrite")
    params = frozenset({"interval"})
    simulated_s = 75
    settings: InjectionSettings

    def estimate_s(self, seconds: float) -> float:
        return 2 + 0.08 * self.settings.million_instructions

    def inject(
        self, trial: Trial, call: str, timeline: bool = False
    ) -> tuple[Measurement, Counter[str]]:
        """Runs the program. Returns the measurement, and a simulator's total counts."""
        command, skip, step = PROGRAMS[self.settings.program]
        every = max(round(int(trial.params["interval"]) / step), 1)
        steps = self.settings.million_instructions * 10**6 // step
        # Hardware counters count all that follows the start, so there the calls begin at once.
        marked = trial.server.hears_programs
        refill = REFILLING_INSTRUCTIONS // step if marked else 1
        # Random addresses or hashes would move the TLB's misses more than the calls do.
        argv = ["setarch", "--addr-no-randomize", "env", "PYTHONHASHSEED=0"]
        argv += ["LD_PRELOAD=libflexsc-inject.so", f"FLEXSC_INJECT={skip - refill}", *command]
        write_orders = ["sh", "-c", 'awk "$0" >/tmp/orders.xml && exec "$@"', ORDERS]

        job = trial.server.start_ready(self.settings.program, [*write_orders, *argv])
        trial.server.sample_every(timeline * BUCKET_CYCLES // 4)
        if not marked:
            trial.server.mark("count")
        # On a machine that ignores the program's marks, the program times itself too.
        clock = 0 if marked else CLOCK_STEPS if timeline else CLOCK_CALLS
        job.write(f"{call} {every} {refill} {steps} {clock}\n".encode())
        result = job.wait(timeout=120 + 10 * steps * step / 10**6)
        if not marked:
            trial.server.mark("off")
        trial.record(argv, result)
        if not result.stderr.startswith("{"):
            raise InvalidRunError("the program ended before the measured stretch did")
        counted = json.loads(result.stderr)
        calls, cores = counted["calls"], trial.server.take_tallies()
        warming = 0 if marked else steps // WARM_UP_SHARE // every
        metrics = {"ops": calls, "cycles_per_op": counted["cycles"] / calls}
        if clock:
            metrics["user_speed"] = 1000 * calls * every / (counted["cycles"] - counted["in_calls"])
            metrics |= speed_after_calls([cycles / calls for cycles in counted["until_step"]])
        in_region = counters.of_region(trial, cores, calls, calls + warming)
        return Measurement(metrics) | in_region, tallies.total(cores)

    def measure(self, trial: Trial) -> Measurement:
        return self.inject(trial, trial.variant)[0]


class CallCost(Injection):
    """What the calls themselves run and bring in, without the interrupts between them."""

    variants = ("sync",)
    params = frozenset({"interval", "call"})
    needs_cycles = True

    def measure(self, trial: Trial) -> Measurement:
        found, counts = self.inject(trial, str(trial.params["call"]))
        calls = found.metrics["ops"]
        metrics = {
            "call_instructions": counts["call_instructions"] / calls,
            "call_cycles": counts["call_cycles"] / calls,
            "call_ipc": counts["call_instructions"] / counts["call_cycles"],
            **{f"{at}_filled": counts[f"call_{at}_fills"] / calls for at in ("l1i", "l1d", "l2")},
            **{f"{at}_filled": counts[f"call_{at}_misses"] / calls for at in ("l3", "dtlb")},
        }
        return found | Measurement(metrics)


BUCKET_CYCLES = 1000
OFFSETS = range(-5 * BUCKET_CYCLES, 20 * BUCKET_CYCLES, BUCKET_CYCLES)
RECOVERED = 0.95


def speed_after_calls(times: list[float]) -> Metrics:
    """Returns steps per 1,000 cycles in each bucket after a call, from the steps' mean times."""
    edges = [edge for edge in range(0, OFFSETS.stop + 1, BUCKET_CYCLES) if edge <= times[-1]]
    rates = np.diff(np.interp(edges, times, range(len(times)))) * 1000 / BUCKET_CYCLES
    middles = (edge + BUCKET_CYCLES // 2 for edge in edges)
    return {f"user_speed_at_{at}": float(rate) for at, rate in zip(middles, rates, strict=False)}


def ipc_around_calls(timeline: Timeline) -> Metrics:
    """User IPC in each bucket of user cycles before and after a call, as a mean over the calls."""
    times, done = (np.array([point[column] for point in timeline], float) for column in (1, 2))
    returns = [
        at for (was, *_), (mode, at, _) in pairwise(timeline) if (was, mode) == ("call", "user")
    ]
    calls = np.array(
        [at for at in returns if times[0] - OFFSETS[0] < at <= times[-1] - OFFSETS.stop]
    )
    if not calls.size:
        raise InvalidRunError("no call had enough counted cycles before and after it")
    reached = [np.interp(calls + offset, times, done).mean() for offset in (*OFFSETS, OFFSETS.stop)]
    ipc = dict(zip(OFFSETS, (np.diff(reached) / BUCKET_CYCLES).tolist(), strict=True))
    before = fmean(value for offset, value in ipc.items() if offset < 0)
    recovered = (at for at, value in ipc.items() if at >= 0 and value >= RECOVERED * before)
    return {
        "ipc_before_call": before,
        "ipc_after_call": ipc[0],
        "recovery_cycles": next(recovered, OFFSETS.stop),
        **{f"user_ipc_at_{offset + BUCKET_CYCLES // 2}": value for offset, value in ipc.items()},
    }


class Recovery(Injection):
    def measure(self, trial: Trial) -> Measurement:
        found, _ = self.inject(trial, trial.variant, timeline=True)
        if not trial.server.hears_programs:
            return found
        return found | Measurement(ipc_around_calls(trial.server.take_timeline()))
