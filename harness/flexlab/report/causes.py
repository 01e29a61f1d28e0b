"""The table of why the published gains do not come back."""

from collections.abc import Sequence

from flexlab.analysis import causes, labels
from flexlab.analysis.sections import Section
from flexlab.report.tables import Rows, without_empty_columns

MEANING = (
    "Each row is a speed-up of the papers' design that falls short of the published one by some "
    "factor. The causes are factors of that, and a blank one was not measured. The baseline's is "
    "how much slower it is with the papers' settings. The model's is what the speed-up rises by on "
    "whichever other model of the papers' processor gives the most. The rest is put down to "
    "today's kernel and servers. It also takes in any error that the models share, and any way in "
    "which our copy of the design is worse than the original."
)
CAUSES = ("The stronger baseline", "The model", "The rest")


def table(sections: Sequence[Section]) -> Rows:
    rows = [["Work", "Backend", "Published", "Measured [95%]", "Short by", *CAUSES]]
    for each in causes.collect(sections):
        row = [each.goal.work, each.found.section.place, labels.number(each.goal.goal)]
        factors = each.whole, each.baseline, each.model, each.rest
        row += [labels.estimate(each.found.speed_up)]
        rows.append([*row, *(labels.number(factor) if factor else "" for factor in factors)])
    return without_empty_columns(rows)
