"""The `flexlab` command. Slow imports wait until a command needs them, to keep `exec` quick."""

import signal
import sys
from importlib import metadata
from typing import Annotated

import typer
from typer import Option

from flexlab import ui
from flexlab.cli import guests, measuring
from flexlab.errors import FlexlabError, GuestError

# The status that timeout(1) and docker use to tell their own failure from the command's.
GUEST_LOST_STATUS = 125

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.add_typer(guests.app)
app.add_typer(measuring.app)


def _print_version(asked: bool) -> None:
    if asked:
        print(f"flexlab {metadata.version('flexlab')}")
        raise typer.Exit


@app.callback()
def common(
    version: Annotated[
        bool, Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """The FlexSC testbed."""


def main() -> None:
    # Unwind as for Ctrl-C, so that build tools are stopped too.
    for ending in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(ending) != signal.SIG_IGN:
            signal.signal(ending, lambda number, _: sys.exit(128 + number))
    try:
        app()
    except (FlexlabError, OSError) as error:
        ui.say(f"flexlab: {error}")
        sys.exit(GUEST_LOST_STATUS if isinstance(error, GuestError) else 1)
