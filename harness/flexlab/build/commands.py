"""Running the host's build tools."""

import os
import shlex
import signal
import subprocess
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

from flexlab.errors import FlexlabError

JOBS = f"-j{len(os.sched_getaffinity(0))}"
LINES_SHOWN = 40

# The caller's make and compiler settings are no part of a cache key, so they must not apply.
KEPT_VARIABLES = ("HOME", "TMPDIR", "APT_CONFIG", "http_proxy", "https_proxy", "no_proxy")


def tied(argv: Sequence[str | Path], signal_name: str = "KILL") -> list[str | Path]:
    """Wraps a command so that it is signalled when we end, even by kill -9.

    Start it in a session of its own, which leaves Ctrl-C for us to handle.
    """
    return ["setpriv", "--pdeathsig", signal_name, "--", *argv]


def spawn(stack: ExitStack, argv: Sequence[str | Path], **options: Any) -> subprocess.Popen[bytes]:
    """Starts a process in a session of its own, and kills it when `stack` closes."""
    process = subprocess.Popen(argv, start_new_session=True, **options)
    stack.callback(process.wait)
    stack.callback(process.kill)
    return process


def run(
    *argv: str | Path,
    cwd: Path | None = None,
    env: Mapping[str, str] | None = None,
    on_line: Callable[[str], None] | None = None,
    prefix: Sequence[str | Path] = (),
) -> str:
    """Runs a command and returns its output. An error shows the last lines, but not `prefix`."""
    words = [str(word) for word in argv]
    environment = {name: os.environ[name] for name in KEPT_VARIABLES if name in os.environ}
    environment |= {"PATH": "/usr/sbin:/usr/bin:/sbin:/bin", "LC_ALL": "C", **(env or {})}
    lines: list[str] = []
    with subprocess.Popen(
        tied([*prefix, *words], "TERM"),
        cwd=cwd,
        env=environment,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="replace",
        start_new_session=True,
    ) as process:
        assert process.stdout
        try:
            for line in process.stdout:
                lines.append(line)
                if on_line:
                    on_line(line)
        except BaseException:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGTERM)
            raise
    if process.returncode:
        raise FlexlabError(f"`{shlex.join(words)}` failed:\n{''.join(lines[-LINES_SHOWN:])}")
    return "".join(lines)
