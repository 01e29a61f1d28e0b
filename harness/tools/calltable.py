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

- An **instant** call never sleeps.
- A **quick** call sleeps, if at all, only until the kernel or a device is done.
- A call that **waits** may sleep until some other call runs. It starts only if a spare syscall
  thread can take over.
- A call that **parks** waits too, but on a socket or an epoll it needs no thread.

The owner runs instant calls itself, and tries those that park or are in bold. It leaves one to a
syscall thread [if it would wait](kernel.md#what-the-owner-runs).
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
