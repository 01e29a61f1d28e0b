"""Writes the end of docs/abi.md from the kernel's table of calls. `make format` runs it."""

import re
import textwrap

from flexlab.paths import KERNEL_PATCHES, PROJECT

TABLE = KERNEL_PATCHES / "1-flexsc/files/kernel/flexsc/calls.def"
PAGE = PROJECT / "docs/abi.md"
HEADING = "## Calls that can be posted\n"

INTRODUCTION = """\
<!-- Generated from kernel/flexsc/calls.def by `make format`. -->

{count} calls can be posted. The kernel sends any other back, for libflexsc to make by trapping.
An *instant* call never sleeps. A *quick* one sleeps only until the kernel or a device is done. One
that *waits* may sleep until some other call runs, so it needs a spare syscall thread, unless it
*parks*. The owner itself runs instant calls, and tries those that park or are in bold.
"""
CLOSING = (
    "Every remaining call is refused because the tests do not compare it with trapping. That "
    "includes administrative calls such as `mount`, and any call that a later kernel adds."
)


def _names(names: list[str]) -> str:
    return " ".join(f"`{name}`" for name in names)


def _cell(calls: list[tuple[str, str, str]], kind: str) -> str:
    return " ".join(f"**`{n}`**" if tried else f"`{n}`" for n, k, tried in calls if k == kind)


def render() -> str:
    source = TABLE.read_text()
    lines, count = ["| Group | Instant | Quick | Waits | Parks |", "|---|---|---|---|---|"], 0
    for group, body in re.findall(r"^/\* (.*) \*/\n((?:ALLOW.*\n|\t.*\n)+)", source, re.MULTILINE):
        calls = re.findall(r"^ALLOW\w*\((\w+), (\w+)( \| TRIED)?", body, re.MULTILINE)
        count += len(calls)
        cells = [_cell(calls, kind) for kind in ("INSTANT", "QUICK", "WAITS", "PARKS")]
        lines.append(f"| {group} | {' | '.join(cells)} |")

    lines += ["", "### Refused for some arguments", "", "| Call | Refused if |", "|---|---|"]
    for name, reason in re.findall(r'^ALLOW_UNLESS\((\w+),[^"]*"(.*)"', source, re.MULTILINE):
        lines.append(f"| `{name}` | {reason} |")

    lines += ["", "### Always refused", "", "| Reason | Calls |", "|---|---|"]
    for reason, names in re.findall(r'^REFUSE\("(.*)",([^)]*)\)', source, re.MULTILINE):
        lines.append(f"| {reason} | {_names(names.replace(',', ' ').split())} |")
    parts = [INTRODUCTION.format(count=count), *lines, "", textwrap.fill(CLOSING, 100), ""]
    return "\n".join([PAGE.read_text().partition(HEADING)[0] + HEADING, *parts])


if __name__ == "__main__":
    PAGE.write_text(render())
