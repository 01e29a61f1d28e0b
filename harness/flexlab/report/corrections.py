"""How much of a simulated gain comes from what the simulator gets wrong about traps."""

from collections.abc import Sequence

from flexlab.experiment import Params
from flexlab.report import labels
from flexlab.report.sections import Section
from flexlab.report.tables import Rows, without_empty_columns

CALIBRATION = "gem5-calibration"
PUBLISHED_TRAP_CYCLES = 150
METRICS = ("cycles_per_op", "traps_per_op")


def _mean(section: Section, variant: str, point: Params, metric: str) -> float:
    return section.mean(variant, point, metric) or 0


def _cycles_and_traps(section: Section, variant: str, point: Params) -> tuple[float, float]:
    """A microbenchmark's `traps_per_op` takes in its start, so gem5's own count comes first."""
    traps, ops = (_mean(section, variant, point, metric) for metric in ("traps", "ops"))
    counted = traps / ops if traps and ops else _mean(section, variant, point, "traps_per_op")
    return _mean(section, variant, point, "cycles_per_op"), counted


def _compared(section: Section) -> list[tuple[Params, str]]:
    """With mitigations on there is no published cost to hold a trap against."""
    if not labels.is_deterministic(section.backend):
        return []
    return [
        (point, variant)
        for point in section.points
        for variant in section.variants
        if variant != section.baseline
        and point.get("mitigations") == "off"
        and section.is_best(point)
        and all(section.values(v, point, m) for v in (variant, section.baseline) for m in METRICS)
    ]


def _calibration(section: Section, sections: Sequence[Section]) -> dict[str, float] | None:
    for other in sections:
        if other.name == CALIBRATION and other.setting == section.setting:
            for sample in other.samples:
                if sample.valid and sample.params.get("mitigations") == "off":
                    return sample.metrics
    return None


def _excess(costs: dict[str, float]) -> float:
    return max(costs["trap_cycles"] - PUBLISHED_TRAP_CYCLES, 0)


def _as_on_nehalem(section: Section, variant: str, point: Params, costs: dict[str, float]) -> float:
    """Cycles for each operation, with traps of the published cost and none to switch TLS."""
    cycles, traps = _cycles_and_traps(section, variant, point)
    tls = _mean(section, variant, point, "tls_traps_per_op")
    return cycles - _excess(costs) * (traps - tls) - tls * costs["tls_trap_cycles"]


def speed_up(
    section: Section, sections: Sequence[Section], point: Params, variant: str, baseline: str
) -> float | None:
    """With both corrections. There is none without a calibration."""
    if not (costs := _calibration(section, sections)):
        return None
    base, ours = (_as_on_nehalem(section, v, point, costs) for v in (baseline, variant))
    return base / ours if base > 0 and ours > 0 else None


def explain(section: Section, sections: Sequence[Section]) -> tuple[str, Rows]:
    """A paragraph and a table. Both are empty if the section compares nothing in cycles."""
    if not (compared := _compared(section)):
        return "", []
    if not (costs := _calibration(section, sections)):
        return f"To see how much of each gain the model's traps explain, run {CALIBRATION} too.", []

    excess = _excess(costs)
    rows = [["Point", "Variant", "Speed-up", "With the published trap", "Gain due to the excess"]]
    rows[0] += ["Without TLS traps", "With both corrections"]
    for point, variant in compared:
        base, base_traps = _cycles_and_traps(section, section.baseline, point)
        ours, our_traps = _cycles_and_traps(section, variant, point)
        tls = _mean(section, variant, point, "tls_traps_per_op")
        fair_base, fair_ours = base - excess * base_traps, ours - excess * our_traps
        share = excess * (base_traps - our_traps) / (base - ours) if base > ours else None
        tls_free = ["", ""]
        if tls:
            tls_free[0] = labels.number(base / (ours - tls * costs["tls_trap_cycles"]))
            tls_free[1] = labels.number(fair_base / _as_on_nehalem(section, variant, point, costs))
        speeds = [labels.number(base / ours), labels.number(fair_base / fair_ours)]
        explained = "no gain" if share is None else f"{max(share, 0):.0%}"
        rows.append([labels.point(point), variant, *speeds, explained, *tls_free])

    paragraph = (
        f"A trap's round trip takes {costs['trap_cycles']:.0f} cycles in this model, against "
        f"{PUBLISHED_TRAP_CYCLES} as published. The corrections take that excess off every trap "
        f"of both sides."
    )
    if any(row[-1] for row in rows[1:]):
        paragraph += (
            f" gem5 cannot switch TLS without a trap, as Nehalem can. Each such trap is counted at "
            f"{costs['tls_trap_cycles']:.0f} cycles, its cost in a tight loop."
        )
    return paragraph, without_empty_columns(rows)
