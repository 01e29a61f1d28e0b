"""What a report found, in the few plain sentences that it begins with."""

from collections.abc import Iterator, Sequence

from flexlab.analysis import findings, headlines, labels, ranges
from flexlab.analysis.comparison import Comparison
from flexlab.analysis.findings import Finding
from flexlab.analysis.headlines import Headline
from flexlab.analysis.sections import Section
from flexlab.analysis.verdicts import NOT_RUN
from flexlab.variants import OURS, PAPER

# The IPCs are those of Table 1 in the ATC paper.
WHY = (
    "FlexSC gains by raising the instructions that run in a cycle, and less is left to raise: the "
    "baselines here already run {}, where those of 2011 ran 0.46 to 0.80."
)


def _figure(found: Comparison) -> str:
    return labels.number(found.speed_up.value)


def _claims(found: Sequence[Finding]) -> Iterator[str]:
    count = findings.counts([each for each in found if each.experiment.is_published])[0]
    decided = [count[word] for word in (ranges.AGREES, ranges.DIRECTION, ranges.DISAGREES)]
    if any(decided):
        yield (
            "Of the papers' claims, {} hold as published, {} hold only in their direction and {} "
            "do not hold. These runs leave {} undecided."
        ).format(*decided, count[ranges.INCONCLUSIVE] + count[NOT_RUN])


def _baseline_ipc(found: Comparison) -> float:
    instructions, cycles = (
        found.base.per_op(found.against, found.point, f"user_{name}", f"kernel_{name}")
        for name in ("instructions", "cycles")
    )
    return instructions / cycles if cycles else 0


def _published(lines: Sequence[Headline]) -> Iterator[str]:
    each = [(line, line.found[PAPER]) for line in lines if line.brief and PAPER in line.found]
    told = [
        f"{_figure(found)} on {line.brief} (published: {labels.number(line.published)})"
        for line, found in each
        if line.published
    ]
    if told:
        yield f"The papers' design gives a speed-up of {'; '.join(told)}."
    short = [found for line, found in each if found.speed_up.bounds[1] < (line.published or 0)]
    if ipcs := sorted({f"{ipc:.1f}" for ipc in map(_baseline_ipc, short) if ipc > 1}):
        yield WHY.format(" to ".join(ipcs[:1] + ipcs[1:][-1:]))


def _gain(where: str, lines: Sequence[Headline]) -> Iterator[str]:
    ours = [line for line in lines if OURS in line.found]
    ours.sort(key=lambda line: line.found[OURS].speed_up.value)
    if usual := [_figure(line.found[OURS]) for line in ours if line.brief]:
        span = " to ".join(usual[:1] + usual[1:][-1:])
        yield (
            f"{where}, a busy server on one core has a speed-up of {span}. The worst case is "
            f'{_figure(ours[0].found[OURS])}, for "{ours[0].work}".'
        )


def text(sections: Sequence[Section], found: Sequence[Finding]) -> str:
    """Each sentence is left out unless these sections have what it tells of."""
    stock, patched = (headlines.of_usual_builds(sections, real) for real in (True, False))
    gains = [*_gain("On a stock kernel", stock), *_gain("On our kernel", patched)]
    return " ".join([*_claims(found), *_published(patched), *gains])
