"""The table that opens a report, and the part of it that the README repeats."""

from collections.abc import Sequence

from flexlab.analysis import headlines, labels, model_error
from flexlab.analysis.comparison import Comparison
from flexlab.analysis.headlines import Headline
from flexlab.analysis.sections import Section
from flexlab.report.tables import Rows, without_empty_columns

DESIGNS = (
    "Ours is the variant flexsc, or flexsc-sockets on exposed sockets. The papers' design is "
    "flexsc-paper."
)
ON_THE_HOST = (
    "Ours is the variant flexsc-user, which needs no patched kernel. The measure is the server's "
    "CPU time for each request, on {} with Linux {}."
)
ONE_RUN = "A figure without an interval is from one run, which can be a fifth out."
DETAILS = ("With Nehalem's traps", "With mitigations", "Outcome")
EMULATED = "Emulated time shows that the pipeline works, and says nothing of speed."


def _cell(found: Sequence[Comparison], backend: str) -> str:
    return "".join(labels.estimate(s.speed_up) for s in found if s.section.backend == backend)


def _backends(lines: Sequence[Headline]) -> dict[str, Section]:
    sections = [s.section for line in lines for s in (*line.ours, *line.paper)]
    sections.sort(key=lambda section: section.rank, reverse=True)
    return {section.backend: section for section in sections}


def _of_the_best(best: Comparison, sections: Sequence[Section]) -> list[str]:
    corrected, mitigated = best.with_nehalems_traps(sections), best.mitigated
    outcome = headlines.outcome(best, sections)
    outcome += ", in busy time" * (best.in_busy_time and not best.section.abilities.as_it_is)
    return [
        labels.number(corrected) if corrected else "",
        labels.estimate(mitigated.speed_up) if mitigated else "",
        "; ".join([outcome, *(caveat.text for caveat in best.caveats)]),
    ]


def table(sections: Sequence[Section], real: bool = False, brief: bool = False) -> tuple[str, Rows]:
    """A paragraph and a table, of the host backend or of the others. Both may be empty."""
    found = headlines.collect([each for each in sections if each.abilities.as_it_is == real])
    if not (lines := [line for line in found if line.brief or not brief]):
        return "", []
    backends = _backends(lines)
    places = [name + labels.time(section.abilities) for name, section in backends.items()]
    rows = [["Work", "Against", *(f"Ours, on {place}" for place in places)]]
    rows[0] += DETAILS
    rows[0] += [*(f"The papers' design, on {place}" for place in places), "Published"]
    for line in lines:
        row = [line.work, line.against, *(_cell(line.ours, name) for name in backends)]
        row += _of_the_best(line.ours[0], sections) if line.ours and not brief else ["", "", ""]
        row += [_cell(line.paper, name) for name in backends]
        rows.append([*row, labels.number(line.published) if line.published else ""])

    text = ["Speed-ups, with 95% intervals. Below 1 is a loss."]
    facts = [*(facts for section in backends.values() for facts in section.provenance), {}][0]
    text += [
        ON_THE_HOST.format(facts.get("host_cpu"), facts.get("kernel_version")) if real else DESIGNS
    ]
    if len(backends) > 1:
        text.append("The outcome is that of the first backend with a figure.")
    shown = [s for line in lines for s in (*line.ours, *line.paper)]
    if any(s.section.abilities.runs_once and not s.ratio.interval for s in shown):
        text.append(ONE_RUN)
    for name, section in backends.items():
        if section.abilities.time == "modelled":
            text.append(model_error.sentence(name, model_error.shipped().get(name)))
        elif section.abilities.time == "emulated":
            text.append(EMULATED)
    return " ".join(text), without_empty_columns(rows)
