"""Generates docs/calls.md from the kernel's policy table. `make format` runs it."""

import re
import textwrap

from flexlab.paths import KERNEL_PATCHES, PROJECT

TABLE = KERNEL_PATCHES / "1-flexsc/files/kernel/flexsc/calls.def"
PAGE = PROJECT / "docs/calls.md"

INTRODUCTION = """\
# Calls that can be posted

<!-- Generated from kernel/flexsc/calls.def by `make format`. -->

{count} calls can be posted. The kernel sends any other back as not executed, and libflexsc then
makes it by trapping.

- A **quick** call sleeps, if at all, only until the kernel or a device is done.
- A call that **waits** may sleep until some other call runs. It starts only if a spare syscall
  thread can take over.
- A call that **parks** waits too, but on a socket it needs no thread.
"""
CLOSING = (
    "Every remaining call is refused because the tests do not compare it with trapping. That "
    "includes administrative calls such as `mount`, and any call that a later kernel adds."
)


def _names(names: list[str]) -> str:
    return " ".join(f"`{name}`" for name in names)


def render() -> str:
    source = TABLE.read_text()
    lines, count = ["| Group | Quick | Waits | Parks |", "|---|---|---|---|"], 0
    for group, body in re.findall(r"^/\* (.*) \*/\n((?:ALLOW.*\n|\t.*\n)+)", source, re.MULTILINE):
        calls = re.findall(r"^ALLOW\w*\((\w+), (\w+)", body, re.MULTILINE)
        count += len(calls)
        cells = [_names([n for n, k in calls if k == kind]) for kind in ("QUICK", "WAITS", "PARKS")]
        lines.append(f"| {group} | {' | '.join(cells)} |")

    lines += ["", "## Refused for some arguments", "", "| Call | Refused if |", "|---|---|"]
    for name, reason in re.findall(r'^ALLOW_UNLESS\((\w+),[^"]*"(.*)"', source, re.MULTILINE):
        lines.append(f"| `{name}` | {reason} |")

    lines += ["", "## Always refused", "", "| Reason | Calls |", "|---|---|"]
    for reason, names in re.findall(r'^REFUSE\("(.*)",([^)]*)\)', source, re.MULTILINE):
        lines.append(f"| {reason} | {_names(names.replace(',', ' ').split())} |")
    parts = [INTRODUCTION.format(count=count), *lines, "", textwrap.fill(CLOSING, 100), ""]
    return "\n".join(parts)


if __name__ == "__main__":
    PAGE.write_text(render())
