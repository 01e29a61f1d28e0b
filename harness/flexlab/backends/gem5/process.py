"""One gem5 process, which runs gem5-configs/simulate.py and does nothing unless asked."""

import json
import os
import re
import select
import shutil
import socket
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from functools import cache
from pathlib import Path
from typing import Any

from flexlab.backends.gem5 import trace
from flexlab.build.commands import tied
from flexlab.errors import FlexlabError, GuestError
from flexlab.paths import GEM5_CONFIGS

OLDEST = (24, 0)
TRIED = "24.0.0.1"
HOW_TO_GET = (
    f"Set GEM5 to an unmodified gem5 24.0 or later (only {TRIED} has been tried) that was built "
    "for x86, such as build/X86/gem5.fast. It is at https://www.gem5.org"
)
SYSTEMS = ("server", "client")
LOG_SHOWN = 4000
LAST_WORDS_S = 5
# Asks gem5 for its ISA. Its banner gives the version. --build-info has both, but fails in 24.0.
ASK_FOR_ISA = "import m5; print('USE_X86_ISA =', m5.defines.buildEnv.get('USE_X86_ISA'))"


@cache
def _version(binary: Path) -> str:
    with tempfile.TemporaryDirectory() as scratch:
        try:
            asked = subprocess.run(
                [binary, "-c", ASK_FOR_ISA],
                cwd=scratch,
                capture_output=True,
                timeout=60,
                check=False,
            )
        except (OSError, subprocess.TimeoutExpired) as error:
            raise FlexlabError(f"GEM5 is {binary}, which does not run: {error}") from None
    output = asked.stdout.decode(errors="replace")
    if not (match := re.search(r"gem5 version ((\d+)\.(\d+)\S*)", output)):
        raise FlexlabError(f"GEM5 is {binary}, which gives no gem5 version. {HOW_TO_GET}")
    if (int(match[2]), int(match[3])) < OLDEST:
        raise FlexlabError(f"GEM5 is version {match[1]}. {HOW_TO_GET}")
    if not re.search(r"USE_X86_ISA = True", output):
        raise FlexlabError(f"GEM5 is {binary}, which does not simulate x86. {HOW_TO_GET}")
    return match[1]


def doubt(version: str) -> str:
    if version == TRIED:
        return ""
    return f"Only gem5 {TRIED} has been tried. {version} may fail, or give other cycles."


def find() -> tuple[Path, str]:
    """The user's gem5, and its version."""
    if not (name := os.environ.get("GEM5")):
        raise FlexlabError(f"not run: there is no gem5. {HOW_TO_GET}")
    if not (found := shutil.which(Path(name).expanduser())):
        raise FlexlabError(f"GEM5 is {name}, which is not an executable file. {HOW_TO_GET}")
    binary = Path(found).resolve()
    return binary, _version(binary)


class Process:
    def __init__(self, binary: Path, settings: dict[str, Any], stack: ExitStack) -> None:
        self._directory = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="gem5-")))
        ports = {system: str(self._directory / f"{system}.port") for system in SYSTEMS}
        settings = settings | {s: settings[s] | {"port": port} for s, port in ports.items()}
        if settings["trace_functions"] and settings["checkpoint"]:
            kernel = trace.without_symbols(Path(settings["kernel"]), self._directory / "vmlinux")
            settings["kernel"] = str(kernel)
        self._trace_starts: dict[Path, int] = {}
        (self._directory / "settings.json").write_text(json.dumps(settings))

        self._control, theirs = socket.socketpair()
        stack.enter_context(self._control)
        command = [
            *(str(binary), "--listener-mode=on", f"--outdir={self._directory}"),
            # Each of these dumps would list every address and count that the probes stop at.
            *("--dump-config=", "--json-config=", "--dot-config="),
            *(str(GEM5_CONFIGS / "simulate.py"), str(self._directory / "settings.json")),
        ]
        with theirs, (self._directory / "log").open("wb") as log:
            self._child = subprocess.Popen(
                tied([*command, str(theirs.fileno())]),
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                env=os.environ | {"PYTHONDONTWRITEBYTECODE": "1"},
                pass_fds=[theirs.fileno()],
                start_new_session=True,
            )
        stack.callback(self._child.wait)
        stack.callback(self._child.kill)

        self.ports: dict[str, socket.socket] = {}
        # What each serial port has sent, for the caller to consume.
        self.received = {system: bytearray() for system in SYSTEMS}
        self._answer()
        for system, path in ports.items():
            self.ports[system] = stack.enter_context(socket.socket(socket.AF_UNIX))
            self.ports[system].connect(path)
        # gem5 greets each connection with a line, once it runs.
        while not all(data.endswith(b"\n") for data in self.received.values()):
            self.ask("run", 1)
        for data in self.received.values():
            data.clear()

    def log(self) -> str:
        return (self._directory / "log").read_text(errors="replace")

    def function_trace(self, core: int | str = "*") -> Iterator[str]:
        """Yields the lines of one core's function trace, or by default of every core's."""
        for path in self._directory.glob(f"ftrace.server.core{core}.*"):
            with path.open() as lines:
                lines.seek(self._trace_starts.get(path, 0))
                yield from lines

    def drop_function_trace(self) -> None:
        """Discards the function trace so far, since a whole window's would take a gigabyte.

        gem5 keeps its offset in the truncated file, so it writes on after a hole.
        """
        for path in self._directory.glob("ftrace.*"):
            self._trace_starts[path] = max(path.stat().st_size, self._trace_starts.get(path, 0))
            os.truncate(path, 0)

    def console(self, system: str) -> str:
        path = self._directory / f"{system}.pc.fake_com_2.device"
        return path.read_text(errors="replace").replace("\r", "")

    def _answer(self) -> Any:
        """Waits for gem5's reply. Drains the serial ports meanwhile, or gem5 could block on one."""
        line = b""
        sources = [self._control, *self.ports.values()]
        while readable := select.select(sources, [], [], 0 if line.endswith(b"\n") else None)[0]:
            more = b""
            if self._control in readable:
                with suppress(ConnectionError):
                    more = self._control.recv(1 << 16)
                if not more and line.endswith(b"\n"):
                    break
                if not more:
                    raise self._died()
                line += more
            for system, port in self.ports.items():
                if port in readable:
                    with suppress(ConnectionError):
                        self.received[system] += port.recv(1 << 16)
        reply = json.loads(line)
        if "error" in reply:
            raise GuestError(reply["error"], self.log()[-LOG_SHOWN:])
        return reply["result"]

    def _died(self) -> GuestError:
        with suppress(subprocess.TimeoutExpired):
            self._child.wait(LAST_WORDS_S)
        log = self.log().partition("--- BEGIN LIBC BACKTRACE")[0]
        cause = re.search(r"(?:panic|fatal|\w+Error): .*", log)
        return GuestError(f"gem5 died: {cause[0] if cause else 'see its log'}", log[-LOG_SHOWN:])

    def ask(self, method: str, *arguments: object) -> Any:
        """Calls a method of the script's `Simulation`."""
        with suppress(ConnectionError):
            self._control.sendall(json.dumps([method, *arguments]).encode() + b"\n")
        return self._answer()
