"""A machine whose agent is reached through the standard streams of a process of ours."""

import socket
import subprocess
import tempfile
from contextlib import ExitStack, suppress
from pathlib import Path

from flexlab.backends.agent import Agent
from flexlab.backends.guest import GuestMachine

HANG_LIMIT_S, CLEAN_UP_LIMIT_S = 60.0, 30.0


class PipedMachine(GuestMachine):
    is_disposable = False

    def _spawn(self, command: list[str | Path], stack: ExitStack) -> None:
        self._errors = stack.enter_context(tempfile.TemporaryFile("a+b"))  # noqa: SIM115
        ours, theirs = socket.socketpair()
        with theirs:
            both = theirs.fileno()
            self.process = subprocess.Popen(
                command, stdin=both, stdout=both, stderr=self._errors, start_new_session=True
            )
        stack.callback(self._hang_up, ours)
        self._agent = Agent(ours, HANG_LIMIT_S, self.error)

    def _hang_up(self, connection: socket.socket) -> None:
        """The agent then exits, and all that it started is cleaned up."""
        with connection, suppress(OSError, subprocess.TimeoutExpired):
            connection.shutdown(socket.SHUT_WR)
            self.process.wait(CLEAN_UP_LIMIT_S)
        self.process.kill()
        self.process.wait()

    @property
    def jobs(self) -> Agent:
        return self._agent

    def console(self) -> str:
        """What the process has said. The kernel's log may not be ours to read."""
        self._errors.seek(0)
        return self._errors.read().decode(errors="replace")
