"""Errors that are reported to the user as a message, without a traceback."""

import difflib
from collections.abc import Iterable


class FlexlabError(Exception):
    """Bad input, or a host or guest that cannot do what was asked."""


class GuestError(FlexlabError):
    """A guest hung, panicked, vanished or logged a kernel warning."""

    def __init__(self, reason: str, console: str) -> None:
        super().__init__(f"{reason}\n--- guest console ---\n{console.strip() or '(empty)'}")
        self.reason = reason
        self.console = console


def unknown(kind: str, name: str, known: Iterable[str]) -> str:
    """A message for a name that does not exist, with the nearest one that does."""
    names = sorted(known)
    nearest = difflib.get_close_matches(name.lower(), names, n=1)
    hint = f"Did you mean '{nearest[0]}'? " if nearest else ""
    return f"unknown {kind} '{name}'. {hint}Known: {', '.join(names)}"


class ConnectionLostError(GuestError):
    """The connection to a real machine ended. The machine itself may be fine."""
