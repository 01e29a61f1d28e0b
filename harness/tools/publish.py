"""Writes all that the checkout says of results/: `python -m flexlab.publish`."""

import re
import sys
import textwrap
from collections.abc import Iterator, Sequence
from pathlib import Path

from flexlab import backends
from flexlab.analysis import launchers, model_error
from flexlab.analysis.gathering import gather
from flexlab.analysis.launchers import Launch
from flexlab.analysis.sections import Section
from flexlab.errors import FlexlabError
from flexlab.paths import PROJECT
from flexlab.report import escape_markdown, headlines, overview, write_report
from flexlab.report.answer import speed_up
from flexlab.report.tables import Rows

RESULTS = PROJECT / "results"
# Points on both simulators with FlexSC as first released. They still show how good the model is.
EARLIER = "first-release"
# Runs that are there only to be set beside gem5's, or beside a real machine's.
CHECKS = "studies/model"
TRIED = RESULTS / "studies/compatibility"
README = PROJECT / "README.md"
WIDTH = 120
TRIED_METHOD = (
    "These are the answers of flexlab try for unmodified programs from Debian 12, on one core of "
    "cyclesim. A program is correct if one short load succeeded, which is no test suite. Traps are "
    "for each operation, without the launcher and then with it. Each speed-up is from one run, so "
    "only a gain of a quarter is sure. The records are in studies/compatibility."
)
TRIED_HEADINGS = ["Program", "Launcher", "Correct", "Traps", "Speed-up", "If no sure gain, why"]


def _tried_row(launch: Launch) -> list[str]:
    start, plain = [launch.section.experiment.title, launch.name], launch.plain
    if plain.failure:
        return [*start, "Unknown", "", "", f"It failed without FlexSC: {plain.failure}"]
    if launch.failure:
        return [*start, "No", "", "", launch.failure]
    traps = " to ".join(f"{each.mean('traps_per_op'):.2f}" for each in (plain, launch))
    why = "" if launch.gain else launch.why_no_gain
    return [*start, "Yes", traps, speed_up(launch), why[:1].upper() + why[1:]]


def compatibility(sections: Sequence[Section]) -> Rows:
    """The table of programs that `flexlab try` has been run on."""
    found = (launchers.of(section, section.samples[0].params)[1:] for section in sections)
    return [TRIED_HEADINGS, *(_tried_row(launch) for launched in found for launch in launched)]


def _as_markdown(text: str, rows: Rows) -> str:
    lines = [f"| {' | '.join(map(escape_markdown, row))} |" for row in rows]
    lines[1:1] = ["|" + "---|" * len(rows[0])] if rows else []
    paragraph = textwrap.fill(escape_markdown(text), WIDTH, break_on_hyphens=False)
    return "\n\n".join(filter(None, ["\n".join(lines), paragraph]))


def _readme(content: str) -> str:
    begin, end = "<!-- written by python -m flexlab.publish -->", "<!-- end -->"
    pattern = re.compile(f"{re.escape(begin)}.*?{re.escape(end)}", re.DOTALL)
    text, found = pattern.subn(lambda _: f"{begin}\n\n{content}\n\n{end}", README.read_text())
    if found != 1:
        raise FlexlabError(f"{README} needs the lines {begin} and {end}, once each")
    return text


def pages(results: Path = RESULTS) -> Iterator[tuple[Path, str]]:
    """Each file, and what it should hold. Reports quote the first, so write them in turn."""
    sections, _ = gather([results])
    earlier = gather([results / EARLIER])[0] if (results / EARLIER).exists() else []
    for section in earlier:
        section.label = EARLIER
    checks = gather([results / CHECKS])[0] if (results / CHECKS).exists() else []
    errors = model_error.measure([*sections, *earlier, *checks])
    summaries = model_error.Summaries.dump_json(model_error.summarise(errors), indent=1)
    yield model_error.SUMMARY, summaries.decode() + "\n"
    model_error.attach(sections)
    tried = sorted(gather([TRIED])[0], key=lambda section: section.experiment.id)
    for name, title, content in (
        ("model-error", "The model's error", overview.model_errors(errors)),
        ("compatibility", "Other programs", (TRIED_METHOD, compatibility(tried))),
    ):
        yield results / f"{name}.md", f"# {title}\n\n{_as_markdown(*content)}\n"
    yield README, _readme(_as_markdown(*headlines.summary(sections)))


def main() -> None:
    for path, text in pages():
        path.write_text(text)
    # Those of records that have gone would stay for ever.
    for path in [*RESULTS.glob("figures/*"), *RESULTS.glob("stacks/*/*.folded")]:
        path.unlink()
    print(write_report([RESULTS], RESULTS, backends.offered()))
    # The figures are committed, and indentation is a tenth of their size.
    for path in RESULTS.glob("figures/*.svg"):
        path.write_text(re.sub(r"(?m)^ +", "", path.read_text()))


if __name__ == "__main__":
    try:
        main()
    except FlexlabError as error:
        sys.exit(f"flexlab: {error}")
