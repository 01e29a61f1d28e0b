"""`flexlab exec` and `flexlab shell`: one command in a fresh guest, wired to our own streams."""

import os
import signal
import sys
import termios
import threading
import tty
from collections.abc import Sequence
from contextlib import suppress

from flexlab.backends.base import Job
from flexlab.backends.qemu import QemuMachine
from flexlab.errors import GuestError

STDIN = 0


class _Output:
    """Passes a job's output on. If our reader has gone, the job gets SIGPIPE as it would here."""

    job: Job | None = None

    def __call__(self, stream: int, data: bytes) -> None:
        file = (sys.stdout if stream == 1 else sys.stderr).buffer
        try:
            file.write(data)
            file.flush()
        except BrokenPipeError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream)
            if self.job:
                self.job.signal(signal.SIGPIPE)


def _forward_input(job: Job) -> None:
    def forward() -> None:
        with suppress(GuestError):
            with suppress(OSError):
                while data := os.read(STDIN, 1 << 16):
                    job.write(data)
            job.write(b"")

    threading.Thread(target=forward, daemon=True).start()


def _shell_on_terminal(machine: QemuMachine) -> int:
    argv = ["env", f"TERM={os.environ.get('TERM', 'xterm')}", "bash", "-i"]
    saved = termios.tcgetattr(STDIN)
    tty.setraw(STDIN)
    try:
        job = machine.start_on_terminal(argv, os.get_terminal_size(STDIN), _Output())
        _forward_input(job)
        return job.wait(None).status
    finally:
        termios.tcsetattr(STDIN, termios.TCSADRAIN, saved)


def run(machine: QemuMachine, argv: Sequence[str], timeout: float | None) -> int:
    """Returns the command's status. Without a command, it gives a shell."""
    if not argv and os.isatty(STDIN):
        return _shell_on_terminal(machine)
    output = _Output()
    job = output.job = machine.start(argv or ["bash"], output)
    # Reading a terminal would stop us if we are a background job.
    if os.isatty(STDIN):
        job.write(b"")
    else:
        _forward_input(job)
    return job.wait(timeout).status
