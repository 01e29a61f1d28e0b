"""The host's end of the protocol in guest-rootfs/agent/agent.c."""

import itertools
import os
import select
import socket
import struct
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import suppress
from enum import IntEnum

from flexlab.backends.base import CUT, DEFAULT_TIMEOUT_S, CommandError, Job, OutputSink, Result
from flexlab.errors import GuestError

HEADER = struct.Struct("<III")
CHUNK = 1 << 16
# This many bytes are kept from the start of each output stream, and as many from its end.
KEPT_BYTES = 4 << 20
READY = b"ready\n"
READY_LIMIT_S = 600.0
# A longer time limit means "never", and could overflow the clock of a lock.
LONGEST_WAIT_S = 1e9

WENT_AWAY = "the guest went away"
# A guest that has been silent for this long is asked whether it is alive.
PING_AFTER_S = 5.0


class Frame(IntEnum):
    PING = 0
    SPAWN = 1
    SPAWN_TTY = 2
    READ_FILE = 3
    INPUT = 4
    SIGNAL = 5
    INPUT_TAKEN = 6
    STDOUT = 7
    STDERR = 8
    EXIT = 9


class AgentJob(Job):
    def __init__(self, agent: "Jobs", number: int, name: str, sink: OutputSink | None) -> None:
        self._agent = agent
        self._number = number
        self._name = name
        self._output = {1: bytearray(), 2: bytearray()}
        self._sink = sink or self._keep
        self._status: int | None = None
        self._input_taken = True

    def _keep(self, stream: int, data: bytes) -> None:
        output = self._output[stream]
        output.extend(data)
        if len(output) > 3 * KEPT_BYTES:
            output[KEPT_BYTES:-KEPT_BYTES] = CUT.encode()

    def receive(self, kind: int, payload: bytes) -> None:
        if kind in (Frame.STDOUT, Frame.STDERR):
            self._sink(1 if kind == Frame.STDOUT else 2, payload)
        elif kind == Frame.INPUT_TAKEN:
            self._input_taken = True
        elif kind == Frame.EXIT:
            code = os.waitstatus_to_exitcode(int.from_bytes(payload, "little"))
            self._status = code if code >= 0 else 128 - code

    def finished(self, within: float = 0) -> bool:
        return self._agent.wait_for(lambda: self._status is not None, within)

    def wait(self, timeout: float | None = DEFAULT_TIMEOUT_S) -> Result:
        timeout = timeout and timeout * self._agent.slowness
        self._agent.wait_for(lambda: self._status is not None, timeout)
        stdout, stderr = (self._output[stream].decode(errors="replace") for stream in (1, 2))
        if self._status is None:
            so_far = f"\n{stdout[-2000:]}{stderr[-2000:]}".rstrip()
            raise self._agent.error(f"`{self._name}` did not finish in {timeout:g} s{so_far}")
        return Result(self._status, stdout, stderr)

    def signal(self, number: int) -> None:
        self._agent.send(Frame.SIGNAL, self._number, bytes([number]))

    def write(self, data: bytes) -> None:
        for start in range(0, len(data) or 1, self._agent.chunk):
            self._agent.wait_for(lambda: self._input_taken or self._status is not None, None)
            if self._status is not None:
                return
            self._input_taken = not data
            self._agent.send(Frame.INPUT, self._number, data[start : start + self._agent.chunk])

    def await_ready(self) -> None:
        errors = self._output[2]
        self._agent.wait_for(lambda: READY in errors or self._status is not None, READY_LIMIT_S)
        if READY not in errors:
            said = errors.decode(errors="replace").strip()
            raise CommandError(f"`{self._name}` never became ready:\n{said}")
        del errors[: errors.index(READY) + len(READY)]


class Jobs(ABC):
    """The jobs of one agent, however its frames travel."""

    chunk = CHUNK
    slowness = 1

    def __init__(self, error: Callable[[str], GuestError]) -> None:
        self.error = error
        self._jobs: dict[int, AgentJob] = {}
        self._numbers = itertools.count(1)
        # Whether a frame has come yet.
        self.alive = False

    @abstractmethod
    def wait_for(self, condition: Callable[[], bool], timeout: float | None) -> bool: ...

    @abstractmethod
    def transmit(self, frame: bytes) -> None: ...

    def send(self, kind: Frame, number: int, payload: bytes) -> None:
        self.transmit(HEADER.pack(kind, number, len(payload)) + payload)

    def start(self, kind: Frame, payload: bytes, name: str, sink: OutputSink | None) -> Job:
        number = next(self._numbers)
        job = self._jobs[number] = AgentJob(self, number, name, sink)
        self.send(kind, number, payload)
        return job

    def consume(self, data: bytearray) -> None:
        """Delivers the whole frames at the start of `data`, and removes them from it."""
        while len(data) >= HEADER.size:
            kind, number, length = HEADER.unpack_from(data)
            if len(data) < (end := HEADER.size + length):
                return
            self.alive = True
            if job := self._jobs.get(number):
                job.receive(kind, bytes(data[HEADER.size : end]))
                if kind == Frame.EXIT:
                    del self._jobs[number]
            del data[:end]


class Agent(Jobs):
    """An agent on a socket. A thread reads frames and detects hangs. Any thread may use jobs."""

    def __init__(
        self,
        connection: socket.socket,
        hang_limit_s: float,
        error: Callable[[str], GuestError],
        slowness: int = 1,
    ) -> None:
        super().__init__(error)
        self.slowness = slowness
        self._connection = connection
        self._hang_limit_s = hang_limit_s * slowness
        self._changed = threading.Condition()
        self._sending = threading.Lock()
        self.lost: str | None = None
        threading.Thread(target=self._listen, daemon=True).start()

    def await_boot(self, timeout: float) -> None:
        if not self.wait_for(lambda: self.alive, timeout):
            raise self.error(f"the guest did not boot in {timeout:g} s")

    def wait_for(self, condition: Callable[[], bool], timeout: float | None) -> bool:
        if timeout is not None and timeout > LONGEST_WAIT_S:
            timeout = None
        with self._changed:
            self._changed.wait_for(lambda: condition() or self.lost, timeout)
        if self.lost and not condition():
            raise self.error(self.lost)
        return condition()

    def transmit(self, frame: bytes) -> None:
        # The listener reports a broken connection, with more to say about it.
        with self._sending, suppress(OSError):
            self._connection.sendall(frame)

    def _receive(self) -> bytes:
        if self.alive and not self._readable(PING_AFTER_S * self.slowness):
            # The ping is sent from another thread, since a hung guest can block the sender too.
            threading.Thread(target=self.send, args=(Frame.PING, 0, b""), daemon=True).start()
            if not self._readable(self._hang_limit_s):
                raise TimeoutError
        return self._connection.recv(CHUNK)

    def _readable(self, timeout: float) -> bool:
        return bool(select.select([self._connection], [], [], timeout)[0])

    def _listen(self) -> None:
        reason, received = WENT_AWAY, bytearray()
        try:
            while more := self._receive():
                received += more
                self.consume(received)
                with self._changed:
                    self._changed.notify_all()
        except TimeoutError:
            reason = f"the guest hung: it did not answer for {self._hang_limit_s:g} s"
        except (OSError, ValueError):
            pass
        finally:
            with self._changed:
                self.lost = reason
                self._changed.notify_all()
