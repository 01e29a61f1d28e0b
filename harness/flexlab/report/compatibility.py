"""The table of programs that `flexlab try` has been run on."""

import re
import shlex
from collections.abc import Sequence

from flexlab.analysis import outcomes
from flexlab.analysis.outcomes import Outcome
from flexlab.experiment import Experiment
from flexlab.records import Sample
from flexlab.report.answer import NAMES, speed_up, why_nothing
from flexlab.report.tables import Rows

HEADINGS = ["Program", "Launcher", "Correct", "Traps", "Speed-up (95%)", "If no sure gain, why"]


def _row(title: str, outcome: Outcome, plain: Outcome) -> list[str]:
    start = [title, NAMES[outcome.variant]]
    if not plain.samples:
        return [*start, "Unknown", "", "", f"It failed without FlexSC: {plain.failure}"]
    if not outcome.samples:
        return [*start, "No", "", "", outcome.failure]
    traps = " to ".join(f"{each.mean('traps_per_op'):.2f}" for each in (plain, outcome))
    if not outcome.gains_on(plain):
        why = why_nothing(outcome, plain)
    else:
        why = f"do not trust this gain: {doubt}" if (doubt := outcome.doubt(plain)) else ""
    return [*start, "Yes", traps, speed_up(outcome, plain), why[:1].upper() + why[1:]]


def table(experiments: Sequence[Experiment], samples: Sequence[Sample]) -> Rows:
    rows = [HEADINGS]
    for experiment in experiments:
        own = [sample for sample in samples if sample.experiment == experiment.id]
        plain, *launched = outcomes.of(experiment.variants, own)
        rows += [_row(experiment.title, each, plain) for each in launched]
    return rows


def _quote(word: str) -> str:
    """As a person would. `shlex` nests its quotes beyond reading."""
    if re.fullmatch(r"[\w/:]*\{\w+\}[\w/:.]*", word):
        return word
    if "'" in word and not re.search(r"[$`!]", word):
        return '"' + re.sub(r'"|\\(?=["\\\n]|$)', r"\\\g<0>", word) + '"'
    return shlex.quote(word)


def command(experiment: Experiment) -> str:
    """The one that made this experiment."""
    settings = dict(experiment.settings)
    program = shlex.join(settings.pop("command"))
    packages = [word for name in settings.pop("packages") for word in ("--package", name)]
    lines = [shlex.join(["flexlab", "try", "--name", experiment.title, *packages])]
    lines += [f"--put {shlex.quote(name)}" for name in settings.pop("files")]
    for name, value in settings.items():
        text = " ".join(map(_quote, value)) if isinstance(value, list) else str(value)
        lines.append(f"--{name.removesuffix('_mb')} {_quote(text)}")
    return " \\\n    ".join([*lines, f"-- {program}"])
