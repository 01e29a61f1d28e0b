"""The table of programs that `flexlab try` has been run on."""

from collections.abc import Sequence

from flexlab.analysis import launchers
from flexlab.analysis.launchers import Launch
from flexlab.analysis.sections import Section
from flexlab.report.answer import speed_up
from flexlab.report.tables import Rows

METHOD = (
    "These are the answers of flexlab try for unmodified programs from Debian 12, on one core of "
    "cyclesim. A program is correct if one short load succeeded, which is no test suite. Traps are "
    "for each operation, without the launcher and then with it. Each speed-up is from one run, so "
    "only a gain of a quarter is sure. The records are in studies/compatibility."
)
HEADINGS = ["Program", "Launcher", "Correct", "Traps", "Speed-up", "If no sure gain, why"]


def _row(launch: Launch) -> list[str]:
    start, plain = [launch.section.experiment.title, launch.name], launch.plain
    if plain.failure:
        return [*start, "Unknown", "", "", f"It failed without FlexSC: {plain.failure}"]
    if launch.failure:
        return [*start, "No", "", "", launch.failure]
    traps = " to ".join(f"{each.mean('traps_per_op'):.2f}" for each in (plain, launch))
    why = "" if launch.gain else launch.why_no_gain
    return [*start, "Yes", traps, speed_up(launch), why[:1].upper() + why[1:]]


def table(sections: Sequence[Section]) -> Rows:
    found = (launchers.of(section, section.samples[0].params)[1:] for section in sections)
    return [HEADINGS, *(_row(launch) for launched in found for launch in launched)]
