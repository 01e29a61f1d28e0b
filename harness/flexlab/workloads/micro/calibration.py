"""Measures what the papers state of their machine, so that a model can be held against it."""

import json

from flexlab.model.hardware import Hardware
from flexlab.workloads.base import Measurement, Trial, Workload, on_first_core
from flexlab.workloads.micro.calls import ModeSwitch, flexbench


def chases(hardware: Hardware, flushes: bool) -> dict[str, list[str]]:
    """Returns the pointer-chasing command that measures each level's latency.

    Each area overflows the level above it, whatever frames it gets, and fits in its own level.
    """
    l1d, l2 = hardware.l1d.kib << 10, hardware.l2.kib << 10
    areas = {
        "l1d": (l1d // 2, "cached"),
        "l2": (min(4 * l1d, l2 // 2), "cached"),
        "l3": (3 * l2, "cached"),
        # Without flushing, this measures a page walk too.
        "memory": (2 * l2, "flushed") if flushes else (2 * hardware.l3.kib << 10, "cached"),
    }
    # The chase must not use the lines that a prefetcher brings in.
    spacing = str(2 * max(hardware.prefetchers.l2_lines, 2) * hardware.line_bytes)
    return {level: ["latency", str(size), spacing, state] for level, (size, state) in areas.items()}


class Calibration(Workload):
    variants = ("sync",)

    def estimate_s(self, seconds: float) -> float:
        return 4 * seconds + 2

    def measure(self, trial: Trial) -> Measurement:
        pinned, metrics = on_first_core(trial.server), {}
        for level, argv in chases(trial.hardware, trial.server.flushes_lines).items():
            printed = json.loads(trial.run(trial.server, pinned + argv))
            metrics[f"{level}_cycles"] = printed["cycles"]

        calls = {"trap": ModeSwitch({}).measure_once(trial)}
        for name, mode in (("getppid", "sync"), ("tls_trap", "tls")):
            calls[name], _ = flexbench(trial, pinned, mode, 64)
        costs = {f"{name}_cycles": found.metrics["cycles_per_op"] for name, found in calls.items()}
        return Measurement(metrics | costs)
