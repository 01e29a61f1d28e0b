"""A verdict on each published claim, from one section."""

import shlex
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from flexlab import metrics, variants
from flexlab.abilities import Abilities
from flexlab.analysis import labels, ranges, stats
from flexlab.analysis.comparison import compare, spoiling
from flexlab.analysis.ranges import AGREES, INCONCLUSIVE
from flexlab.analysis.sections import Section
from flexlab.analysis.stats import Estimate
from flexlab.model.caveats import BASELINE_IDLE
from flexlab.model.experiment import Claim, Experiment, Params

NOT_RUN = "not run"
INPUT = "input"
WORDS = (AGREES, ranges.DIRECTION, ranges.DISAGREES, INCONCLUSIVE, NOT_RUN)

# The backends that a reader could run.
Offered = Mapping[str, Abilities]
Measured = tuple[Estimate, Params]


@dataclass(frozen=True)
class Verdict:
    claim: str
    variant: str
    verdict: str
    measured: str
    reason: str
    mitigated: str = ""  # the same measure at the same point, with mitigations on
    tolerated: bool = False  # the result agrees, but only thanks to the claim's tolerance
    ours: bool = False  # the verdict is on our own design, and is shown beside the published one's
    partial: bool = False  # the verdict is inconclusive, and points are missing


def is_beside(claim: Claim, variant: str) -> bool:
    """Whether `variant` is our design in a claim about the published one, and so decides nothing.

    A claim that names no published design is the user's own, and any variant can decide it.
    """
    designs = {variants.get(name).design for name in claim.variants}
    return variants.get(variant).design == "ours" and "published" in designs


def command(experiment: Experiment, needed: Sequence[str], offered: Offered) -> str:
    """Suggests the run that decides the `needed` metrics, on the lowest-ranked backend that can."""
    able = [
        name
        for name in experiment.backends or offered
        if name in offered and all(metrics.get(m).decided_by(offered[name]) for m in needed)
        if not (offered[name].as_it_is and experiment.is_published)
    ]
    if not able:
        return "None of its backends can decide it."
    backend = min(able, key=lambda name: offered[name].rank)
    return f"Run: flexlab run {shlex.quote(experiment.id)} --backend {backend} --profile full"


def _estimate(section: Section, claim: Claim, variant: str, point: Params) -> Estimate | None:
    if claim.relative:
        found = compare(section, variant, point, None, claim.metric)
        return found.ratio if found else None
    return section.estimate(variant, point, claim.metric)


def _caveats(section: Section, claim: Claim, variant: str, point: Params) -> list[str]:
    return [caveat.text for caveat in spoiling(section.caveats(variant, point), claim.metric)]


def _extreme(claim: Claim, found: list[Measured]) -> Measured:
    return (min if claim.take == "lowest" else max)(found, key=lambda each: each[0].value)


def _decide(claim: Claim, fair: list[Measured], missing: list[Params]) -> tuple[str, Measured]:
    """Returns the verdict and the point to show. It is inconclusive if `missing` could alter it."""

    def part(point: Params) -> str:
        return repr(sorted(point.items()) if claim.take == "every" else point.get(claim.each or ""))

    parts: dict[str, list[Measured]] = defaultdict(list)
    for pair in fair:
        parts[part(pair[1])].append(pair)
    # The first point that earns each verdict.
    earned: dict[str, Measured] = {}
    for name, found in parts.items():
        complete, shown = all(part(point) != name for point in missing), _extreme(claim, found)
        interval = ranges.extreme(claim, [estimate.bounds for estimate, _ in found], complete)
        word = ranges.compare(claim, interval, assumed=not (complete and shown[0].interval))
        earned.setdefault(word, shown)
    unmeasured = [INCONCLUSIVE for point in missing if part(point) not in parts]
    return ranges.weakest([*earned, *unmeasured]), earned[ranges.weakest(earned)]


def _written_as(claim: Claim) -> str:
    """Returns the metric whose format to use. A ratio gets none, so it is never a percentage."""
    return "" if claim.relative else claim.metric


def _of_one_run(claim: Claim, estimate: Estimate) -> str:
    low, high = (labels.number(end, _written_as(claim)) for end in estimate.bounds)
    return f"One run can be {stats.ONE_RUN_ERROR:.0%} out, so it is taken as {low} to {high}."


def _judge(section: Section, claim: Claim, variant: str, run: str) -> Verdict:
    def verdict(word: str, reason: str, shown: Measured | None = None) -> Verdict:
        measured = mitigated = ""
        if shown:
            figure = labels.estimate(shown[0], _written_as(claim))
            unit = f" times {section.baseline}" * (claim.relative and figure != labels.UNSTEADY)
            measured = f"{figure}{unit}, at {labels.point(shown[1])}"
            other = _estimate(section, claim, variant, shown[1] | {"mitigations": "on"})
            # Emulation makes page-table isolation many times too costly.
            is_other = exact and shown[1].get("mitigations") != "on"
            mitigated = labels.estimate(other, _written_as(claim)) if is_other and other else ""
        ours = is_beside(claim, variant)
        return Verdict(claim.text, variant, word, measured, reason, mitigated, ours=ours)

    exact = metrics.get(claim.metric).decided_by(section.abilities)
    found = [
        (estimate, point)
        for point in section.points
        if claim.is_about(point) and section.is_best(point)
        if (estimate := _estimate(section, claim, variant, point))
    ]
    if not found:
        return verdict(NOT_RUN, f"No valid run of {variant} covers it. {run}")
    fair = [pair for pair in found if not _caveats(section, claim, variant, pair[1])]
    shown = _extreme(claim, fair or found)
    if not exact:
        time = "Emulated time" if section.abilities.gives_time else "A backend without time"
        return verdict(NOT_RUN, f"{time} cannot decide it. {run}", shown)
    if section.abilities.as_it_is and section.experiment.is_published:
        return verdict(NOT_RUN, "Another machine than the papers' only stands beside it.", shown)
    if {section.backend, *section.abilities.kinds} & set(claim.input_to):
        return verdict(INPUT, "The model was given this figure, so it confirms nothing.", shown)
    if not fair:
        return verdict(INCONCLUSIVE, "; ".join(_caveats(section, claim, variant, shown[1])), shown)
    if not section.abilities.runs_once and not all(estimate.interval for estimate, _ in fair):
        return verdict(INCONCLUSIVE, f"One repeat gives no interval. {run}", shown)

    # The best point cannot be one at which the baseline waits for its client, so such points are
    # not missing from a claim about the best.
    waiting = [p for _, p in found if BASELINE_IDLE in section.caveats(variant, p)]
    covered = [point for _, point in fair] + ([] if ranges.is_universal(claim) else waiting)
    points = ranges.domain(section.experiment, claim)
    missing = [point for point in points if point not in covered]
    word, shown = _decide(claim, fair, missing)
    if labels.estimate(shown[0], _written_as(claim)) == labels.UNSTEADY:
        # A ratio to a baseline of nearly nothing, for one, can lie anywhere.
        word = INCONCLUSIVE
    strict, estimate = claim.model_copy(update={"tolerance": 0}), shown[0]
    if word == AGREES and ranges.compare(strict, (estimate.value, estimate.value)) != AGREES:
        of = " of the gain" if claim.relative else ""
        reason = f"Within the tolerance of {claim.tolerance:.0%}{of}."
        return replace(verdict(AGREES, reason, shown), tolerated=True)
    if word != INCONCLUSIVE:
        reason = f"From {len(fair)} fair points." if fair[1:] else "From one fair point."
    elif missing:
        reason = ranges.describe_missing(missing, points)
    else:
        reason = "The interval is too wide." if estimate.interval else ""
    if not estimate.interval:
        reason = f"{reason} {_of_one_run(claim, estimate)}".lstrip()
    return replace(verdict(word, reason, shown), partial=word == INCONCLUSIVE and bool(missing))


def judge(section: Section, offered: Offered) -> list[Verdict]:
    verdicts = []
    for claim in section.experiment.claims:
        run = command(section.experiment, [claim.metric], {section.backend: section.abilities})
        if not metrics.get(claim.metric).decided_by(section.abilities):
            run = command(section.experiment, [claim.metric], offered)
        verdicts += [_judge(section, claim, name, run) for name in claim.variants]
    return verdicts
