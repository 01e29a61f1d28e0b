"""The table of what a simulator's traps add to each gain."""

from collections.abc import Sequence

from flexlab.analysis import corrections, labels
from flexlab.analysis.corrections import CALIBRATION, PUBLISHED_TRAP_CYCLES
from flexlab.analysis.sections import Section
from flexlab.report.tables import Rows, without_empty_columns


def _ratio(baseline: float, ours: float) -> str:
    return labels.number(ratio) if (ratio := corrections.ratio(baseline, ours)) else ""


def explain(section: Section, sections: Sequence[Section]) -> tuple[str, Rows]:
    """A paragraph and a table. Both are empty if the section compares nothing in cycles."""
    if not (compared := corrections.compared(section)):
        return "", []
    if not (costs := corrections.calibration(section, sections)):
        run = f"run {CALIBRATION} on {section.backend} too"
        return f"To see how much of each gain the model's traps explain, {run}.", []

    rows = [["Point", "Variant", "Speed-up", "With the published trap", "Gain due to the excess"]]
    rows[0] += ["Without TLS traps", "With both corrections"]
    for point, variant in compared:
        base, ours = (corrections.work(section, v, point) for v in (section.baseline, variant))
        gain, due = base.cycles - ours.cycles, costs.excess * (base.traps - ours.traps)
        row = [labels.point(point), variant, _ratio(base.cycles, ours.cycles)]
        row.append(_ratio(base.with_published_traps(costs), ours.with_published_traps(costs)))
        row.append(f"{max(due / gain, 0):.0%}" if gain > 0 else "no gain")
        tls_free = [
            _ratio(base.without_tls_traps(costs), ours.without_tls_traps(costs)),
            _ratio(base.as_on_nehalem(costs), ours.as_on_nehalem(costs)),
        ]
        rows.append([*row, *(tls_free if ours.tls_traps else ["", ""])])

    paragraph = (
        f"A trap's round trip takes {costs.trap:.0f} cycles in this model, against "
        f"{PUBLISHED_TRAP_CYCLES} as published. The corrections take any excess off every trap "
        f"of both sides."
    )
    if any(row[-1] for row in rows[1:]):
        paragraph += (
            f" The model traps to switch TLS, which Nehalem need not. Each such trap is counted at "
            f"{costs.tls_trap:.0f} cycles, its cost in a tight loop."
        )
    return paragraph, without_empty_columns(rows)
