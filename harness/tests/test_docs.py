"""The manual keeps up with the product."""

import re

from flexlab import calltable
from flexlab.paths import PROJECT


def test_the_table_of_calls_is_current():
    page = calltable.PAGE.read_text()
    assert page == calltable.render(), "run `make format`"
    allowed = re.findall(r"^ALLOW\w*\((\w+)", calltable.TABLE.read_text(), re.MULTILINE)
    assert f"{len(allowed)} calls can be posted" in page


def test_links_lead_somewhere():
    for page in [PROJECT / "README.md", *PROJECT.glob("docs/*.md")]:
        for target in re.findall(r"\]\(([^)#]+)", page.read_text()):
            assert (page.parent / target).exists(), f"{page.name} links to {target}"
