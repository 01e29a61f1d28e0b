"""What every guest of ours has, whatever runs it: the agent, and a console."""

import os
import re
import shlex
from abc import abstractmethod
from collections.abc import Sequence

from flexlab.backends.agent import Frame, Jobs
from flexlab.backends.base import CommandError, Job, Machine, OutputSink
from flexlab.errors import GuestError

CONSOLE_SHOWN = 16000
SERVER, CLIENT = 1, 2  # the last bytes of their addresses

KERNEL_WARNING = re.compile(
    r"^\[[ \d.]+\] ((?:\w+: )?(?:BUG|INFO)\b.*|(?:WARNING|UBSAN|Oops|Kernel panic|Call Trace).*)",
    re.MULTILINE,
)


def encode(argv: Sequence[str]) -> bytes:
    return b"".join(os.fsencode(word) + b"\0" for word in argv)


class GuestMachine(Machine):
    expected: re.Pattern[str] | None = None  # messages that are no warning here

    @property
    @abstractmethod
    def jobs(self) -> Jobs: ...

    @abstractmethod
    def console(self) -> str: ...

    def error(self, reason: str) -> GuestError:
        console = self.console()
        if panic := re.search(r"Kernel panic.*", console):
            reason = f"the guest panicked: {panic[0]}"
        return GuestError(reason, console[-CONSOLE_SHOWN:])

    def check_kernel_log(self) -> None:
        console = self.expected.sub("", self.console()) if self.expected else self.console()
        if warning := KERNEL_WARNING.search(console):
            start = max(warning.start() - 500, 0)
            raise GuestError(
                f"kernel warning: {warning[1]}", console[start : start + CONSOLE_SHOWN]
            )

    def start(self, argv: Sequence[str], sink: OutputSink | None = None) -> Job:
        return self.jobs.start(Frame.SPAWN, encode(argv), shlex.join(argv), sink)

    def read(self, path: str) -> str:
        result = self.jobs.start(Frame.READ_FILE, path.encode(), f"read {path}", None).wait()
        if result.status:
            raise CommandError(result.stderr.strip())
        return result.stdout
