"""Drives a simulated pair of machines in lockstep.

Simulated time passes only while the harness waits for something, and in slices that depend on
nothing but the simulation. So the same commands always give the same run.
"""

import hashlib
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from flexlab import ui
from flexlab.backends.agent import Jobs
from flexlab.backends.gem5.process import SYSTEMS, Process
from flexlab.backends.gem5.statistics import skipped_instructions
from flexlab.backends.guest import CONSOLE_SHOWN
from flexlab.build import cache
from flexlab.errors import GuestError

TICKS_PER_S = 10**12
SHORTEST_SLICE, LONGEST_SLICE = 20 * 10**6, 2 * 10**9
# A slice with fewer instructions was mostly idle, and the next can be longer.
BUSY_INSTRUCTIONS = 5000
# What gem5's serial port takes in at once.
PORT_BYTES = 1024
CHECK_EVERY_S = 1.0


class SerialJobs(Jobs):
    # gem5's serial port overwrites what does not fit its 16 KB.
    chunk = 4096

    def __init__(self, session: "Session", system: str) -> None:
        super().__init__(lambda reason: session.error(system, reason))
        self._session = session
        self.unsent = bytearray()

    def wait_for(self, condition: Callable[[], bool], timeout: float | None) -> bool:
        return self._session.wait_for(condition, timeout)

    def transmit(self, frame: bytes) -> None:
        self.unsent += frame
        self._session.history.update(frame)


class Session:
    def __init__(
        self, binary: Path, settings: dict[str, Any], limit_s: float, cancelled: threading.Event
    ) -> None:
        self._binary, self.settings = binary, settings
        self._limit_s, self._cancelled = limit_s, cancelled
        self._stack = ExitStack()
        self.jobs = {system: SerialJobs(self, system) for system in SYSTEMS}
        # A hash of everything that has led to the present state.
        self.history = hashlib.sha256()

    def open(self, checkpoint: Path | None) -> None:
        """Starts a simulation in place of any running one. Without a checkpoint, it boots."""
        self.close()
        settings = self.settings | {"checkpoint": checkpoint and str(checkpoint)}
        self.process = Process(self._binary, settings, self._stack)
        self.state: dict[str, Any] = self.process.ask("run", 0)
        self.history = hashlib.sha256(checkpoint.name.encode() if checkpoint else b"")
        for jobs in self.jobs.values():
            jobs.unsent.clear()
        self._first_tick: int = self.state["tick"]
        self._slice = SHORTEST_SLICE
        self._checked = self._reported = time.monotonic()

    def close(self) -> None:
        self._stack.close()

    @property
    def now(self) -> float:
        tick: int = self.state["tick"]
        return tick / TICKS_PER_S

    @property
    def _instructions(self) -> int:
        return int(self.state["fast_instructions"] + self.state["detailed_instructions"])

    def progress(self) -> str:
        elapsed_ms = 1000 * (self.state["tick"] - self._first_tick) / TICKS_PER_S
        fast, detailed = (self.state[f"{cpu}_instructions"] / 1e6 for cpu in ("fast", "detailed"))
        return f"{elapsed_ms:,.1f} ms: {fast:,.1f} M instructions fast, {detailed:,.1f} M in detail"

    def error(self, system: str, reason: str) -> GuestError:
        return GuestError(reason, self.process.console(system)[-CONSOLE_SHOWN:])

    def check(self) -> None:
        """Raises GuestError after a kernel panic or a skipped instruction. gem5 would run on."""
        for system in SYSTEMS:
            if panic := self.process.console(system).partition("Kernel panic")[2]:
                raise self.error(system, f"the {system} panicked{panic.splitlines()[0]}")
        if skipped := skipped_instructions(self.process.log()):
            raise GuestError(f"gem5 skipped {', '.join(skipped)}, which it lacks", "")

    def _supervise(self) -> None:
        if self._cancelled.is_set():
            raise KeyboardInterrupt
        if self.state["tick"] - self._first_tick > self._limit_s * TICKS_PER_S:
            self.check()
            raise self.error(
                "server", f"the run reached its limit of {self._limit_s:g} simulated s"
            )
        if (now := time.monotonic()) - self._checked > CHECK_EVERY_S:
            self._checked = now
            self.check()
        if now - self._reported > ui.LOG_INTERVAL_S:
            self._reported = now
            ui.say(f"  gem5 has simulated {self.progress()}")

    def _step(self, at_most: int, limits: Sequence[int | None]) -> None:
        self._supervise()
        for system, jobs in self.jobs.items():
            if jobs.unsent:
                self.process.ports[system].sendall(jobs.unsent[:PORT_BYTES])
                del jobs.unsent[:PORT_BYTES]
                self._slice = SHORTEST_SLICE
        before = self._instructions
        self.state = self.process.ask("run", min(self._slice, at_most), *limits)
        idle = self._instructions - before < BUSY_INSTRUCTIONS
        self._slice = min(2 * self._slice, LONGEST_SLICE) if idle else SHORTEST_SLICE
        for system, jobs in self.jobs.items():
            jobs.consume(self.process.received[system])

    def wait_for(
        self,
        condition: Callable[[], bool],
        timeout: float | None,
        limits: Sequence[int | None] = (),
    ) -> bool:
        """Simulates until `condition` holds, or for `timeout` simulated seconds.

        `limits` are counts of messages and instructions at which a slice ends early.
        """
        end = None if timeout is None else self.state["tick"] + round(timeout * TICKS_PER_S)
        while not condition():
            if (left := LONGEST_SLICE if end is None else end - self.state["tick"]) <= 0:
                self.check()
                return False
            self._step(left, limits)
        return True

    def mark(self, mark: int) -> None:
        """Applies a mark. If that switches the server's CPUs, both machines run on a little."""
        self.process.ask("mark_under_load", mark)
        self.state = self.process.ask("run", 0)

    def save(self, directory: Path) -> None:
        self.check()
        self.process.ask("checkpoint", str(directory))

    def skip(self, name: str, wait: Callable[[], None]) -> None:
        """Advances to the state after `wait`, from a cached checkpoint if one has this history.

        A new checkpoint is restored too, so that a run cannot depend on whether it was cached.
        """

        def make(out: Path) -> None:
            wait()
            self.save(out)

        key = cache.key(self.history.hexdigest(), repr(self.settings["hardware"]))
        self.open(cache.artefact(f"gem5-{name}", key, make))
