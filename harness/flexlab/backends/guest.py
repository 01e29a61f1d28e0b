"""What every guest of ours has, whatever runs it: the agent, and a console."""

import os
import re
import shlex
import socket
import subprocess
import tempfile
from abc import abstractmethod
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from pathlib import Path

from flexlab.backends.agent import KEPT_BYTES, Agent, Frame, Jobs
from flexlab.backends.base import CommandError, Job, Machine, OutputSink, Spec
from flexlab.build.commands import spawn
from flexlab.errors import GuestError

CONSOLE_SHOWN = 16000
HANG_LIMIT_S, CLEAN_UP_LIMIT_S = 60.0, 30.0
SERVER, CLIENT = 1, 2  # the last byte of each machine's IP address

KERNEL_WARNING = re.compile(
    r"^\[[ \d.]+\] ((?:\w+: )?(?:BUG|INFO)\b.*|(?:WARNING|UBSAN|Oops|Kernel panic|Call Trace).*)",
    re.MULTILINE,
)


def encode(argv: Sequence[str]) -> bytes:
    return b"".join(os.fsencode(word) + b"\0" for word in argv)


class GuestMachine(Machine):
    agent: Jobs

    @abstractmethod
    def console(self) -> str: ...

    def error(self, reason: str) -> GuestError:
        console = self.console()
        if panic := re.search(r"Kernel panic.*", console):
            reason = f"the guest panicked: {panic[0]}"
        return GuestError(reason, console[-CONSOLE_SHOWN:])

    def check_kernel_log(self) -> None:
        console = self.console()
        if warning := KERNEL_WARNING.search(console):
            start = max(warning.start() - 500, 0)
            raise GuestError(
                f"kernel warning: {warning[1]}", console[start : start + CONSOLE_SHOWN]
            )

    def start(self, argv: Sequence[str], sink: OutputSink | None = None) -> Job:
        return self.agent.start(Frame.SPAWN, encode(argv), shlex.join(argv), sink)

    def read(self, path: str) -> str:
        result = self.agent.start(Frame.READ_FILE, path.encode(), f"read {path}", None).wait()
        if result.status:
            raise CommandError(result.stderr.strip())
        return result.stdout


class ProcessMachine(GuestMachine):
    """A machine that a process of ours runs or reaches. That process's output is the console."""

    agent: Agent
    process: subprocess.Popen[bytes]

    def __init__(self, spec: Spec, address: str, stack: ExitStack) -> None:
        self.spec, self.address, self._stack = spec, address, stack
        # The file has no name, so that nothing is left behind if we are killed.
        self._console = stack.enter_context(tempfile.TemporaryFile("a+b"))  # noqa: SIM115

    def console(self) -> str:
        start = max(os.fstat(self._console.fileno()).st_size - KEPT_BYTES, 0)
        text = os.pread(self._console.fileno(), KEPT_BYTES, start)
        return text.decode(errors="replace").replace("\r", "")


class PipedMachine(ProcessMachine):
    """A machine whose agent is on the process's standard streams. Its kernel log may be private."""

    is_disposable = False

    def _spawn(self, command: list[str | Path]) -> None:
        ours, theirs = socket.socketpair()
        with theirs:
            self.process = spawn(
                self._stack, command, stdin=theirs, stdout=theirs, stderr=self._console
            )
        self._stack.callback(self._hang_up, ours)
        self.agent = Agent(ours, HANG_LIMIT_S, self.error)

    def _hang_up(self, connection: socket.socket) -> None:
        """Closes the agent's input, so that it exits and all that it started is cleaned up."""
        with connection, suppress(OSError, subprocess.TimeoutExpired):
            connection.shutdown(socket.SHUT_WR)
            self.process.wait(CLEAN_UP_LIMIT_S)
