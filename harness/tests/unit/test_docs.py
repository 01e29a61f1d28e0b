"""The manual keeps up with the product."""

import re
import subprocess
from dataclasses import replace

import calltable
import publish
import pytest

from flexlab.analysis.gathering import gather
from flexlab.paths import PROJECT


def test_the_table_of_calls_is_current():
    page = calltable.PAGE.read_text()
    assert page == calltable.render(), "run `make format`"
    allowed = re.findall(r"^ALLOW\w*\((\w+)", calltable.TABLE.read_text(), re.MULTILINE)
    assert f"{len(allowed)} calls can be posted" in page


def test_what_is_said_of_the_results_is_current():
    stale = [path.name for path, text in publish.pages() if path.read_text() != text]
    assert not stale, "run `python -m flexlab.publish`"


def test_no_launcher_is_blamed_for_a_program_that_fails_without_one():
    failed = {"valid": False, "reason": "no"}
    sections = gather([publish.TRIED])[0]
    broken = [
        replace(s, samples=[x.model_copy(update=failed) for x in s.samples]) for s in sections
    ]
    assert {row[2] for row in publish.compatibility(broken)[1:]} == {"Unknown"}


def test_a_gain_that_comes_of_other_work_is_not_shown():
    rows = publish.compatibility(gather([publish.TRIED])[0])
    withheld = [[*row[:2], row[4]] for row in rows if "so there is no figure" in row[-1]]
    assert withheld == [["Jetty (Java)", "flexsc-threads", ""]]


def anchors(page):
    prose = re.sub(r"(?ms)^ *```.*?^ *```", "", page.read_text())
    headings = re.findall(r"^#+ (.*)", prose, re.MULTILINE)
    return [re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings]


def test_links_lead_somewhere():
    for page in [*PROJECT.glob("*.md"), *PROJECT.glob("docs/*.md"), publish.RESULTS / "README.md"]:
        for file, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / file if file else page
            assert target.exists(), f"{page.name} links to {file}"
            if anchor:
                assert anchors(target).count(anchor) == 1, f"{page.name} links to {file}#{anchor}"


def test_the_listing_is_from_the_example():
    page = (PROJECT / "docs/libflexsc.md").read_text()
    listing = page.partition("```c\n")[2].partition("```")[0]
    assert listing
    assert listing in (PROJECT / "userspace/examples/echo.c").read_text()


@pytest.mark.long
def test_the_tutorial_runs_as_written(guest, tmp_path):
    """On what is committed."""
    blocks = re.findall(r"(?ms)^```sh\n(.*?)^```", (PROJECT / "docs/tutorial.md").read_text())
    subprocess.run(["git", "clone", "--quiet", PROJECT, tmp_path], check=True)
    output = subprocess.check_output(["bash", "-ec", "".join(blocks)], cwd=tmp_path, text=True)
    print(output)
    assert re.search(r"^posted [1-9]", output, re.MULTILINE)
    assert re.search(r"flexsc-paper .*worse", output)
    assert (tmp_path / "out/before/report.html").exists()
    assert not subprocess.check_output(["git", "diff"], cwd=tmp_path)
