"""Writes what the manual quotes of results/ and the examples: `python -m flexlab.publish`."""

import re
import sys
import textwrap
from collections.abc import Iterator
from pathlib import Path

from flexlab import backends
from flexlab.analysis import model_error
from flexlab.analysis.gathering import gather
from flexlab.errors import FlexlabError
from flexlab.paths import PROJECT
from flexlab.report import compatibility, escape_markdown, headlines, write_report
from flexlab.report import model_error as error_table
from flexlab.report.tables import Rows

RESULTS = PROJECT / "results"
# Points on both simulators with FlexSC as first released. They still show how good the model is.
EARLIER = "first-release"
# Runs that are there only to be set beside gem5's, or beside a real machine's.
CHECKS = "studies/model"
TRIED = RESULTS / "studies/compatibility"
README = PROJECT / "README.md"
SPEED_PAGE = PROJECT / "docs/measurements.md"
MODEL_PAGE = PROJECT / "docs/cyclesim.md"
COMPATIBILITY_PAGE = PROJECT / "docs/own-servers.md"
LIBRARY_PAGE = PROJECT / "docs/libflexsc.md"
ECHO = PROJECT / "userspace/examples/echo.c"
ERRORS_PAGE = "model-error.md"
WIDTH = 120


def _as_markdown(text: str, rows: Rows) -> str:
    lines = [f"| {' | '.join(map(escape_markdown, row))} |" for row in rows]
    lines[1:1] = ["|" + "---|" * len(rows[0])] if rows else []
    paragraph = textwrap.fill(escape_markdown(text), WIDTH, break_on_hyphens=False)
    return "\n\n".join(filter(None, ["\n".join(lines), paragraph]))


def _filled(page: Path, name: str, content: str) -> str:
    begin, end = f"<!-- {name}: written by python -m flexlab.publish -->", f"<!-- end of {name} -->"
    pattern = re.compile(f"{re.escape(begin)}.*?{re.escape(end)}", re.DOTALL)
    text, found = pattern.subn(lambda _: f"{begin}\n\n{content}\n\n{end}", page.read_text())
    if found != 1:
        raise FlexlabError(f"{page} needs the lines {begin} and {end}, once each")
    return text


def _compatibility() -> str:
    tried = sorted(gather([TRIED])[0], key=lambda section: section.experiment.id)
    return _as_markdown("", compatibility.table(tried))


def pages(results: Path = RESULTS) -> Iterator[tuple[Path, str]]:
    """Each file, and what it should hold. The headlines quote the first, so write them in turn."""
    sections, _ = gather([results])
    earlier = gather([results / EARLIER])[0] if (results / EARLIER).exists() else []
    for section in earlier:
        section.label = EARLIER
    checks = gather([results / CHECKS])[0] if (results / CHECKS).exists() else []
    errors = model_error.measure([*sections, *earlier, *checks])
    summaries = model_error.Summaries.dump_json(model_error.summarise(errors), indent=1)
    yield model_error.SUMMARY, summaries.decode() + "\n"
    model_error.attach(sections)
    text, rows = error_table.table(errors)
    yield results / ERRORS_PAGE, f"# The model's error\n\n{_as_markdown(text, rows)}\n"
    yield MODEL_PAGE, _filled(MODEL_PAGE, "errors", _as_markdown(text, []))
    _, listing = ECHO.read_text().split("\n", 1)
    yield LIBRARY_PAGE, _filled(LIBRARY_PAGE, "echo", f"```c\n{listing}```")
    yield COMPATIBILITY_PAGE, _filled(COMPATIBILITY_PAGE, "programs", _compatibility())
    usual = [section for section in sections if not section.label]
    for name, real in (("headlines", False), ("real time", True)):
        yield SPEED_PAGE, _filled(SPEED_PAGE, name, _as_markdown(*headlines.table(usual, real)))
        _, rows = headlines.table(usual, real, brief=True)
        yield README, _filled(README, name, _as_markdown("", rows))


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
