"""Messages and progress. They go to standard error, which leaves standard output to guests."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn
from tabulate import tabulate

console = Console(stderr=True, markup=False, highlight=False, soft_wrap=True)

LOG_INTERVAL_S = 30

# Takes the fraction that is done, and what is going on.
Report = Callable[[float, str], None]


def say(message: str) -> None:
    console.print(message)


def as_table(rows: list[list[str]]) -> str:
    """Formats plain columns that are never wrapped or cut, so they can be searched and pasted."""
    return tabulate(rows[1:], rows[0], "plain", disable_numparse=True)


def duration(seconds: float) -> str:
    if seconds < 90:
        return f"{seconds:.0f} s"
    if seconds < 90 * 60:
        return f"{seconds / 60:.0f} min"
    return f"{seconds / 3600:.1f} h"


@contextmanager
def progress(title: str, estimate_s: float) -> Iterator[Report]:
    """Shows a bar on a terminal, and a line now and then in a log."""
    start = last_line = time.monotonic()
    say(f"{title} (about {duration(estimate_s)})")
    bar = Progress(
        BarColumn(),
        TaskProgressColumn(),
        TextColumn("{task.description}", markup=False),
        console=console,
        transient=True,
    )
    task = bar.add_task("", total=1)

    def report(done: float, detail: str) -> None:
        nonlocal last_line
        now = time.monotonic()
        done = min(done, 0.99)
        # The pace so far counts for more as the work goes on.
        left = (1 - done) * ((now - start) + (1 - done) * estimate_s)
        text = f"about {duration(left)} left  {detail}".rstrip()
        bar.update(task, completed=done, description=text)
        if not console.is_terminal and now - last_line >= LOG_INTERVAL_S:
            last_line = now
            say(f"  {done:.0%}, {text}")

    with bar if console.is_terminal else nullcontext():
        yield report
