"""What workloads may ask of a machine, and the runner of a backend."""

import re
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, Literal, NamedTuple, Self

from flexlab.abilities import Abilities
from flexlab.build import Guest
from flexlab.errors import FlexlabError
from flexlab.model.caveats import Caveat
from flexlab.model.hardware import Hardware, load
from flexlab.model.profiles import Profile
from flexlab.model.tallies import Tallies, Timeline
from flexlab.variants import Variant

if TYPE_CHECKING:
    from flexlab.backends.ssh.hosts import Hosts

DEFAULT_TIMEOUT_S = 120.0
SIMULATED_LIMIT_S = 60.0
USER_HZ = 100
# Replaces the middle of an output that was too long to keep.
CUT = "\n[flexlab left some output out here]\n"

# Takes 1 for standard output or 2 for standard error, and the data.
OutputSink = Callable[[int, bytes], None]
# Run the model without counting, count, or stop the model.
Mark = Literal["warm", "count", "off"]
# A real machine's state after a run: its CPUs, where its interrupts went, and its clock rate.
State = dict[str, list[int] | float]
# The marks' numbers, as in flexmark.h.
MARKS: dict[Mark, int] = {"warm": 0xFE, "count": 0, "off": 0xFF}


@dataclass(frozen=True)
class Spec:
    cores: int = 1
    mitigations: bool = False
    memory_mb: int = 1024
    # Run slower, if emulated, so that an emulated client can saturate this machine.
    slowed: bool = False
    # Whether a simulated NIC limits its rate of interrupts.
    throttled: bool = True
    # What else runs on the machine's cores, on the host backend: "none", "client" or "neighbour".
    sharing: str = "none"
    has_client: bool = False
    # The size of the workload's files, which take memory on a machine that has no disk.
    files_mb: int = 0
    # Whether cyclesim counts replies by the connections that the server closes, not by its writes.
    counts_closes: bool = False


class CpuTimes(NamedTuple):
    """Seconds since an arbitrary start. Busy and user time are summed over the measured cores."""

    elapsed_s: float
    busy_s: float
    user_s: float


@dataclass(frozen=True)
class Result:
    status: int  # as a shell reports it: 128 + N after signal N
    stdout: str
    stderr: str


class CommandError(FlexlabError):
    """A command in a guest exited with an error. The guest itself is fine."""


class Job(ABC):
    """A command that is running on a machine."""

    @abstractmethod
    def wait(self, timeout: float | None = DEFAULT_TIMEOUT_S) -> Result:
        """Raises GuestError if the time runs out or the machine is lost."""

    @abstractmethod
    def finished(self, within: float = 0) -> bool: ...

    @abstractmethod
    def signal(self, number: int) -> None: ...

    @abstractmethod
    def write(self, data: bytes) -> None:
        """Writes to standard input. Empty data closes it."""

    def await_ready(self) -> None:
        """Waits for the line "ready" on standard error, and leaves it out of the result."""
        raise NotImplementedError


class Machine(ABC):
    spec: Spec
    address: str  # where the other machine of a pair reaches this one
    description: str  # for the records
    # How many windows a run has, if the machine counts cycles and is too slow for a timed run.
    windows: ClassVar[int] = 0
    # Whether the machine runs our kernel, which counts traps and posted calls.
    counts_calls: bool = True
    # Whether we booted the machine, so that its kernel's settings are ours to change.
    is_disposable: bool = True
    # Whether the NIC has a queue for each core. If simulated, only the backend sets its throttle.
    has_queue_per_core: bool = False
    # Whether clflush takes a line out of the caches.
    flushes_lines: bool = True
    # Whether it is far quicker to copy a large file in than to make it there.
    copies_faster: bool = False
    # Whether FLEXMARK() in a program has any effect. If not, only `mark()` has.
    hears_programs: bool = True
    # The shortcomings of the counters behind the last tallies, and their raw output.
    counter_caveats: Sequence[Caveat] = ()
    counter_output = ""

    @abstractmethod
    def start(self, argv: Sequence[str], sink: OutputSink | None = None) -> Job:
        """Starts a command. Its output goes to `sink` as it comes, or else into the result."""

    @abstractmethod
    def read(self, path: str) -> str: ...

    @abstractmethod
    def check_kernel_log(self) -> None:
        """Raises GuestError if the kernel has logged a warning."""

    def mark(self, mark: Mark) -> None:  # noqa: B027
        """Tells a simulator what to measure, as FLEXMARK() does from within a program."""

    def take_tallies(self, region: int = 0) -> Tallies:
        """Returns the counts since the last call. Empty if the machine counts nothing."""
        return []

    def take_profile(self) -> Profile:
        """Returns each function's counts since the last call, if functions are being counted."""
        return {}

    @property
    def cpus(self) -> Sequence[int]:
        """The numbers of the cores that are measured. A real machine may have more."""
        return range(self.spec.cores)

    def as_built(self, hardware: Hardware) -> Hardware:
        """Returns `hardware`, with a real machine's own cache sizes in place of the file's."""
        return hardware

    def read_back(self) -> tuple[State, list[Caveat]]:
        """Reads the machine's state after a run. Raises CommandError if it is not as asked."""
        return {}, []

    def cpu_times(self) -> CpuTimes:
        uptime_s, stat = float(self.read("/proc/uptime").split()[0]), self.read("/proc/stat")
        found = re.findall(r"^cpu(\d+) (\d+) (\d+) \d+ (\d+)", stat, re.MULTILINE)
        rows = [times for cpu, *times in found if int(cpu) in self.cpus]
        user, nice, idle = (sum(map(int, column)) / USER_HZ for column in zip(*rows, strict=True))
        return CpuTimes(uptime_s, uptime_s * self.spec.cores - idle, user + nice)

    def link_busy_s(self) -> dict[str, float]:
        """Returns the busy seconds so far of each wire or thread that carries packets, if known."""
        return {}

    def sample_every(self, cycles: int) -> None:  # noqa: B027
        """Has a machine that counts cycles keep a timeline of its regions. 0 stops that."""

    def take_timeline(self) -> Timeline:
        return []

    def now(self) -> float:
        """Returns the seconds on the clock that this machine's time limits use."""
        return time.monotonic()

    def sleep(self, seconds: float) -> None:
        time.sleep(seconds)

    def start_ready(self, name: str, argv: Sequence[str]) -> Job:
        """Starts a program that says "ready" and then waits for input.

        A simulator may keep that state under `name`, for later runs that begin the same way.
        """
        job = self.start(argv)
        job.await_ready()
        return job

    def run(
        self, *argv: str, timeout: float = DEFAULT_TIMEOUT_S, check: bool = True, stdin: bytes = b""
    ) -> Result:
        job = self.start(argv)
        if stdin:
            job.write(stdin)
        job.write(b"")
        result = job.wait(timeout)
        if check and result.status:
            output = (result.stdout + result.stderr).strip()
            raise CommandError(f"`{' '.join(argv)}` exited with {result.status}:\n{output}")
        return result

    def put(self, path: str, data: bytes, mode: int = 0o644) -> None:
        """Writes a file on the machine. A relative path starts at the working directory."""
        argv = ["sh", "-c", 'cat >"$0" && chmod -- "$1" "$0"', path, f"{mode:o}"]
        if (result := self.run(*argv, stdin=data, check=False)).status:
            raise CommandError(f"cannot write {path} in the guest: {result.stderr.strip()}")


@dataclass(frozen=True)
class Options:
    """What the user asked for. Each backend takes what applies to it."""

    # Builds the guest. Only a backend that boots it calls this, after its own checks.
    guest: Callable[[], Guest]
    # What a simulator models, if not the papers' machine.
    machine: Hardware | None = None
    # Simulated seconds after which a run is given up.
    limit_s: float = SIMULATED_LIMIT_S
    # Whether to count for each function too.
    functions: bool = False
    hosts: "Hosts | None" = None
    # For a backend that makes a root of its own: Debian's packages, or else this machine's files.
    packages: tuple[str, ...] = ()
    host_files: bool = False

    @property
    def hardware(self) -> Hardware:
        return self.machine or load()


class Backend(ABC):
    name: ClassVar[str]
    abilities: ClassVar[Abilities]
    # Why `flexlab exec` and `flexlab shell` cannot use this backend, if it is not QEMU.
    not_interactive: ClassVar[str] = "this backend only runs experiments"
    # A pattern for the keys of a machine file that this backend ignores, and so cannot sweep.
    ignores: ClassVar[str] = "$^"
    # The guest, if this backend boots ours.
    guest: Guest

    @classmethod
    def create(cls, options: Options) -> Self:
        """Makes the backend. Raises FlexlabError if it cannot work on this host."""
        return cls()

    @staticmethod
    def as_modelled(machine: Hardware) -> Hardware:
        """Returns the machine that this backend really models when it is asked for `machine`."""
        return machine

    def preflight(self) -> str:
        """What the user should read before the runs begin."""
        return ""

    @property
    def setup(self) -> str:
        """A key for all that, beside the guest, must be the same for two runs to be repeats."""
        return ""

    @property
    def client_setup(self) -> str:
        """A key for what must also be the same if the runs have a client."""
        return ""

    @property
    def facts(self) -> dict[str, Any]:
        """Entries for the provenance, which add to or replace those about this host."""
        return {}

    def check(self, needs_client: bool) -> None:  # noqa: B027
        """Raises FlexlabError if the backend cannot measure at all."""

    def why_not(self, spec: Spec) -> str:
        """Returns why the backend cannot provide such a machine, or "" if it can."""
        return ""

    def lacks(self, variant: Variant) -> str:
        """Returns why the backend cannot run that variant, or "" if it can."""
        return ""

    def caveats(self, spec: Spec) -> list[Caveat]:
        """Why a run on such a machine may not mean what it seems to."""
        return []

    def cancel(self) -> None:  # noqa: B027
        """Ends the runs that other threads are making."""

    @abstractmethod
    def boot(self, spec: Spec) -> AbstractContextManager[Machine]:
        """One machine, with no network."""

    @abstractmethod
    def boot_pair(
        self, server: Spec, client: Spec
    ) -> AbstractContextManager[tuple[Machine, Machine]]:
        """A server and a client that reach each other and nothing else."""
