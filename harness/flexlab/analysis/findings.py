"""Each claim once, with the verdict of the best backend that can give one."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from flexlab import abilities
from flexlab.analysis import labels, verdicts
from flexlab.analysis.sections import Section
from flexlab.analysis.verdicts import INPUT, NOT_RUN, Offered, Verdict
from flexlab.model.experiment import Experiment, load, shipped

Judged = tuple[Verdict, Section | None]


@dataclass(frozen=True)
class Finding:
    experiment: Experiment
    verdict: Verdict
    section: Section | None
    # The verdict on our own design, if the claim is about the published one.
    ours: Judged | None = None


def by_name(sections: Sequence[Section]) -> dict[str, list[Section]]:
    """Groups sections by experiment, with the highest rank first in each group."""
    groups: dict[str, list[Section]] = defaultdict(list)
    for section in sorted(sections, key=lambda section: section.rank, reverse=True):
        groups[section.name].append(section)
    return groups


def experiments(sections: Sequence[Section]) -> dict[str, Experiment]:
    """Returns the experiments to list: all the shipped ones too, if any of them was run."""
    found = {name: group[0].experiment for name, group in by_name(sections).items()}
    if found.keys() & (files := shipped()).keys():
        found = {name: load(path) for name, path in files.items()} | found
    return {name: found[name] for name in sorted(found, key=labels.natural_order)}


def _unmeasured(experiment: Experiment, offered: Offered) -> Iterator[Verdict]:
    for name in experiment.backends or offered:
        form = experiment.for_backend(name, offered.get(name) or abilities.of(name))
        for claim in form.claims:
            # Some claims are made only of the backends that can measure them.
            is_general = claim.text in {each.text for each in experiment.claims}
            among = offered if is_general else _making(experiment, offered)
            reason = f"No run of it is stored. {verdicts.command(form, [claim.metric], among)}"
            for variant in claim.variants:
                ours = verdicts.is_beside(claim, variant)
                yield Verdict(claim.text, variant, NOT_RUN, "", reason, ours=ours)


def _making(experiment: Experiment, offered: Offered) -> Offered:
    fixed = {name: able for name, able in offered.items() if not able.as_it_is}
    forms = {name: experiment.for_backend(name, able) for name, able in fixed.items()}
    return {name: offered[name] for name in forms if forms[name].claims != experiment.claims}


def _best(candidates: list[Judged]) -> Judged:
    """Picks the verdict to report from `candidates`, which come in order of rank.

    A verdict that lacks points yields to a complete one, unless that is from another processor.
    """

    def order(judged: Judged) -> tuple[bool, ...]:
        v, section = judged
        # A loss on another processor refutes no claim about the papers' processor.
        elsewhere = not section or not section.is_papers
        return not v.measured, v.verdict == NOT_RUN, v.verdict == INPUT, elsewhere, v.partial

    return min(candidates, key=order)


def collect(sections: Sequence[Section], offered: Offered) -> list[Finding]:
    groups, files, findings = by_name(sections), shipped(), []
    for name, experiment in experiments(sections).items():
        judged: list[Judged] = [
            (verdict, section)
            for section in groups.get(name, [])
            for verdict in verdicts.judge(section, offered)
        ]
        if name in files and experiment.source == (today := load(files[name])).source:
            judged += [(verdict, None) for verdict in _unmeasured(today, offered)]
        claims: dict[tuple[str, str, bool], list[Judged]] = defaultdict(list)
        for verdict, section in judged:
            key = verdict.claim, "" if verdict.ours else verdict.variant, verdict.ours
            claims[key].append((verdict, section))
        for (text, _, is_ours), candidates in claims.items():
            if not is_ours:
                ours = claims.get((text, "", True))
                findings.append(
                    Finding(experiment, *_best(candidates), _best(ours) if ours else None)
                )
    return findings


def counts(findings: Sequence[Finding]) -> tuple[Counter[str], Counter[str]]:
    """Counts the claims' verdicts, and separately those of our own design on the same claims."""
    ours = Counter(finding.ours[0].verdict for finding in findings if finding.ours)
    return Counter(finding.verdict.verdict for finding in findings), ours
