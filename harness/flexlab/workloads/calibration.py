"""Measures what the papers state of their machine, so that a model can be held against it."""

import json
from dataclasses import replace

from flexlab.backends.simulated import Simulated
from flexlab.hardware import Hardware
from flexlab.workloads.base import Trial, Workload
from flexlab.workloads.micro import ModeSwitch, flexbench

PINNED = ["taskset", "-c", "0"]
# In lines. The chase must not use those that a next-line prefetcher brings in.
SPACING = 4


def _areas(hardware: Hardware, flushes: bool) -> dict[str, tuple[int, str]]:
    """Each overflows the level inside it, whatever frames it gets, and fits its own."""
    l1d, l2 = hardware.l1d.kib << 10, hardware.l2.kib << 10
    return {
        "l1d": (l1d // 2, "cached"),
        "l2": (min(4 * l1d, l2 // 2), "cached"),
        "l3": (3 * l2, "cached"),
        # Without flushing, this measures a page walk too.
        "memory": (2 * l2, "flushed") if flushes else (2 * hardware.l3.kib << 10, "cached"),
    }


class Calibration(Workload):
    variants = ("sync",)

    def estimate_s(self, seconds: float) -> float:
        return 4 * seconds + 2

    def measure(self, trial: Trial) -> None:
        flushes = not isinstance(trial.server, Simulated) or trial.server.flushes_lines
        for level, (size, state) in _areas(trial.hardware, flushes).items():
            argv = [*PINNED, "latency", str(size), str(SPACING * trial.hardware.line_bytes), state]
            trial.metrics[f"{level}_cycles"] = json.loads(trial.run(trial.server, argv))["cycles"]

        scratch = replace(trial, metrics={})
        ModeSwitch({}).measure_once(scratch)
        trial.metrics["trap_cycles"] = scratch.metrics["cycles_per_op"]
        for name, mode in (("getppid", "sync"), ("tls_trap", "tls")):
            flexbench(scratch, PINNED, mode, 64)
            trial.metrics[f"{name}_cycles"] = scratch.metrics["cycles_per_op"]
