"""Fills in the fields that an older sample lacks. The stored record is never changed."""

import math

from flexlab.abilities import Abilities
from flexlab.model.caveats import COUNTERS, LIGHT_LOAD, UNUSED, Caveat
from flexlab.model.experiment import Experiment
from flexlab.model.records import Metrics, Sample


def _caveats(sample: Sample) -> list[Caveat]:
    why = sample.why_not or ""
    codes = {"client saturated": "client_saturated", "link saturated": "link_saturated"}
    found = [Caveat(codes.get(t, "flag"), t) for t in sample.flags if not (why and why in t)]
    found += [Caveat(COUNTERS, text, spoils=False) for text in sample.counters or []]
    return found + [Caveat(LIGHT_LOAD if "too light" in why else UNUSED, why)] * bool(why)


def _metrics(stored: Metrics, counts_cycles: bool, from_buckets: bool) -> Metrics:
    found = dict(stored)
    if counts_cycles and found.get("ops") and {"user_cycles", "kernel_cycles"} <= found.keys():
        busy = found["user_cycles"] + found["kernel_cycles"]
        found.setdefault("busy_cycles_per_op", busy / found["ops"])
    if "server_busy_us_per_op" in found:
        found.setdefault("cpu_ns_per_op", 1000 * found["server_busy_us_per_op"])
    # memcaslap's percentiles were interpolated in buckets that are a factor of two wide.
    for name in ("latency_p50", "latency_p99") if from_buckets else ():
        if us := found.pop(f"{name}_us", 0):
            found[f"{name}_below_us"] = 2 ** math.ceil(math.log2(abs(us)))
    return found


def upgraded(sample: Sample, experiment: Experiment, able: Abilities) -> Sample:
    from_buckets = sample.params.get("server", experiment.workload) == "memcached"
    is_shipped = experiment.workload not in ("server", "command")
    changes = {
        "metrics": _metrics(sample.metrics, able.counts_cycles, from_buckets),
        "windows": [_metrics(each, able.counts_cycles, False) for each in sample.windows or []],
        "caveats": _caveats(sample) if sample.caveats is None else sample.caveats,
        "repeatable": is_shipped if sample.repeatable is None else sample.repeatable,
    }
    return sample.model_copy(update=changes)
