"""The tables of verdicts: those of one section, and each claim's best."""

import re
from collections import defaultdict
from collections.abc import Sequence

from flexlab.analysis import findings
from flexlab.analysis.findings import Finding
from flexlab.analysis.ranges import INCONCLUSIVE
from flexlab.analysis.sections import Section
from flexlab.analysis.verdicts import INPUT, NOT_RUN, WORDS, Offered, Verdict, judge
from flexlab.report.tables import Rows, without_empty_columns

# A source names its paper, up to the year, and then a place in it.
PAPER = re.compile(r".*?\b(19|20)\d\d\b")
UNPUBLISHED = "Other claims"


def _word(verdict: Verdict, section: Section | None) -> str:
    is_modelled = section and section.error and verdict.verdict not in (NOT_RUN, INPUT)
    return verdict.verdict + (" (modelled)" if is_modelled else "")


def table(section: Section, offered: Offered, whole: bool = True) -> Rows:
    """Returns a section's verdicts. Unless `whole`, it omits claims that lack points."""
    rows = [["Published claim", "Variant", "Verdict", "Measured [95%]", "Reason"]]
    for v in (v for v in judge(section, offered) if whole or (v.measured and not v.partial)):
        variant = f"{v.variant} (ours)" if v.ours else v.variant
        rows.append([v.claim, variant, _word(v, section), v.measured, v.reason])
    return without_empty_columns(rows)


def _ours(finding: Finding) -> str:
    verdict, section = finding.ours or (None, None)
    if not verdict or not section or verdict.verdict == NOT_RUN:
        return ""
    return f"{verdict.measured}, on {section.place}: {verdict.verdict}"


def claims(found: Sequence[Finding]) -> Rows:
    rows = [["Id", "Published", "Variant", "Measured [95%]", "With mitigations", "Backend"]]
    rows[0] += ["Verdict", "Why", "Our own design, flexsc"]
    for finding in (finding for finding in found if finding.verdict.verdict != INPUT):
        v, section = finding.verdict, finding.section
        reason = v.reason if v.verdict in (NOT_RUN, INCONCLUSIVE) or v.tolerated else ""
        # An emulated figure is left out, lest it be quoted from here. Its own section has it.
        shown = [v.measured, v.mitigated, section.place] if section and v.verdict != NOT_RUN else []
        row = [finding.experiment.id, v.claim, v.variant, *(shown or ["", "", ""])]
        rows.append([*row, _word(v, section), reason, _ours(finding)])
    return without_empty_columns(rows)


def by_paper(found: Sequence[Finding]) -> dict[str, list[Finding]]:
    papers: dict[str, list[Finding]] = defaultdict(list)
    for finding in found:
        match = PAPER.match(finding.experiment.source)
        papers[match[0] if match else UNPUBLISHED].append(finding)
    return dict(sorted(papers.items(), key=lambda item: (item[0] == UNPUBLISHED, item[0][-4:])))


def inputs(found: Sequence[Finding]) -> Rows:
    rows = [["Id", "Published", "Measured", "Backend"]]
    for finding in found:
        if (v := finding.verdict).verdict == INPUT and finding.section:
            rows.append([finding.experiment.id, v.claim, v.measured, finding.section.place])
    return without_empty_columns(rows)


def counts(found: Sequence[Finding]) -> Rows:
    names = ("Verdicts on the claims", "Our own design, against those about FlexSC")
    rows = [["Claims", *map(str.capitalize, WORDS)]]
    for name, count in zip(names, findings.counts(found), strict=True):
        if count:
            rows.append([name, *(str(count[word]) for word in WORDS)])
    return without_empty_columns(rows)
