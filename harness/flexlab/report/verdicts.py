"""A verdict on each published claim."""

import math
import shlex
from collections.abc import Sequence
from dataclasses import dataclass

from flexlab.experiment import Claim, Params
from flexlab.report import corrections, labels, stats
from flexlab.report.sections import Section
from flexlab.report.stats import Estimate
from flexlab.report.tables import Rows, without_empty_columns

# The power to which a speed-up is raised, to give the ratio of each measure of speed.
SPEEDS = {"ops_per_s": 1, "cycles_per_op": -1, "ns_per_call": -1}


@dataclass(frozen=True)
class Verdict:
    claim: str
    variant: str
    verdict: str
    measured: str
    reason: str
    mitigated: str = ""  # the same measure at the same point, with mitigations on
    tolerated: bool = False  # it agrees, but lies outside the published range


def compare(claim: Claim, interval: tuple[float, float]) -> str:
    """Agreement takes the whole interval inside the published range, widened by the tolerance."""
    low = -math.inf if claim.low is None else claim.low
    high = math.inf if claim.high is None else claim.high
    floor, ceiling = low * (1 - claim.tolerance), high * (1 + claim.tolerance)
    if floor <= interval[0] and interval[1] <= ceiling:
        return "agrees"
    if claim.relative and ((low > 1 and interval[0] > 1) or (high < 1 and interval[1] < 1)):
        return "direction only"
    if interval[1] < floor or ceiling < interval[0]:
        return "disagrees"
    return "inconclusive"


def _estimate(section: Section, claim: Claim, variant: str, point: Params) -> Estimate | None:
    if not (values := section.values(variant, point, claim.metric)):
        return None
    baseline = section.values(section.baseline, point, claim.metric)
    return stats.ratio(values, baseline) if claim.relative else stats.mean(values)


def _estimates(section: Section, claim: Claim, variant: str) -> list[tuple[Estimate, Params]]:
    estimates = []
    for point in section.points:
        # The papers are older than the mitigations.
        if point.get("mitigations", "off") not in (claim.where.mitigations or ["off"]):
            continue
        if not claim.where.contains(point) or not section.is_best(point):
            continue
        if estimate := _estimate(section, claim, variant, point):
            estimates.append((estimate, point))
    return estimates


def _with_nehalems_traps(
    section: Section, sections: Sequence[Section], claim: Claim, variant: str, point: Params
) -> float | None:
    if not claim.relative or claim.metric not in SPEEDS or point.get("mitigations") != "off":
        return None
    speed_up = corrections.speed_up(section, sections, point, variant, section.baseline)
    return speed_up ** SPEEDS[claim.metric] if speed_up else None


def _judge(section: Section, sections: Sequence[Section], claim: Claim, variant: str) -> Verdict:
    def verdict(word: str, reason: str) -> Verdict:
        strict = claim.model_copy(update={"tolerance": 0})
        tolerated = word == "agrees" and compare(strict, (estimate.value, estimate.value)) != word
        if tolerated:
            reason = f"Within the tolerance of {claim.tolerance:.0%}."
        return Verdict(claim.text, variant, word, measured, reason, mitigated, tolerated)

    measured = mitigated = ""
    exact = labels.is_exact(section.backend, claim.metric)
    backend = section.backend
    if labels.has_emulated_time(backend) or not exact:
        backend = "gem5" if "gem5" in section.experiment.backends else "kvm"
    command = f"flexlab run {shlex.quote(section.name)} --backend {backend} --profile full"
    if not (estimates := _estimates(section, claim, variant)):
        return verdict("not run", f"No valid run covers it. Run: {command}")

    fair = [pair for pair in estimates if not section.caveats(variant, pair[1])]
    pick = max if claim.take == "highest" else min
    estimate, point = pick(fair or estimates, key=lambda pair: pair[0].value)
    unit = f" times {section.baseline}" if claim.relative else ""
    measured = f"{labels.estimate(estimate, claim.metric)}{unit}, at {labels.point(point)}"
    # Emulation makes page-table isolation many times too dear.
    if exact and (other := _estimate(section, claim, variant, point | {"mitigations": "on"})):
        mitigated = labels.estimate(other, claim.metric)

    if not exact:
        return verdict("not run", f"Emulated time cannot decide it. Run: {command}")
    if not fair:
        return verdict("inconclusive", "; ".join(section.caveats(variant, point)))
    basis = f"From {len(fair)} fair points" if len(fair) > 1 else "From one fair point"
    if labels.is_deterministic(section.backend):
        word = compare(claim, (estimate.value, estimate.value))
        corrected = _with_nehalems_traps(section, sections, claim, variant, point)
        if corrected and compare(claim, (corrected, corrected)) != word:
            figure = labels.number(corrected)
            return verdict("inconclusive", f"The model's traps decide it. Nehalem's give {figure}.")
        return verdict(word, f"{basis}, simulated once.")
    if not estimate.interval:
        return verdict("inconclusive", f"One repeat gives no interval. Run: {command}")
    word = compare(claim, estimate.interval)
    return verdict(word, "The interval is too wide." if word == "inconclusive" else f"{basis}.")


def judge(section: Section, sections: Sequence[Section]) -> list[Verdict]:
    """`sections` may hold a calibration of the simulator's traps."""
    return [
        _judge(section, sections, claim, variant)
        for claim in section.experiment.claims
        for variant in claim.variants
    ]


def table(section: Section, sections: Sequence[Section]) -> Rows:
    rows = [["Published claim", "Variant", "Verdict", "Measured [95%]", "Reason"]]
    for v in judge(section, sections):
        rows.append([v.claim, v.variant, v.verdict, v.measured, v.reason])
    return without_empty_columns(rows)
