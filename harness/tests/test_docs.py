"""The manual keeps up with the product."""

import re

import pytest

from flexlab import calltable, publish
from flexlab.paths import PROJECT
from flexlab.report.sections import gather


def test_the_table_of_calls_is_current():
    page = calltable.PAGE.read_text()
    assert page == calltable.render(), "run `make format`"
    allowed = re.findall(r"^ALLOW\w*\((\w+)", calltable.TABLE.read_text(), re.MULTILINE)
    assert f"{len(allowed)} calls can be posted" in page


def test_what_is_said_of_the_results_is_current():
    stale = [path.name for path, text in publish.pages() if path.read_text() != text]
    assert not stale, "run `python -m flexlab.publish`"


def test_links_lead_somewhere():
    for page in [PROJECT / "README.md", *PROJECT.glob("docs/*.md")]:
        for target in re.findall(r"\]\(([^)#]+)", page.read_text()):
            assert (page.parent / target).exists(), f"{page.name} links to {target}"


@pytest.mark.parametrize(
    "path", sorted(PROJECT.glob("results/**/samples.jsonl")), ids=lambda p: p.parent.name
)
def test_stored_records_open_whole(path):
    sections, samples = gather([path.parent])
    assert len(samples) == len(path.read_text().splitlines())
    assert all(section.points and section.provenance for section in sections)
    assert all((path.parent / sample.raw).is_file() for sample in samples)
