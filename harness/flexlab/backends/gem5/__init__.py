"""The user's own gem5, running the machine in gem5-configs."""

import threading
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from flexlab import abilities, ui
from flexlab.backends.agent import Jobs
from flexlab.backends.base import SIMULATED_LIMIT_S, Backend, Job, Mark, Options, Spec
from flexlab.backends.gem5 import addresses, functions, process, statistics
from flexlab.backends.gem5.session import TICKS_PER_S, Session
from flexlab.backends.guest import CLIENT, SERVER, GuestMachine
from flexlab.build import Guest, cache
from flexlab.errors import FlexlabError
from flexlab.paths import GEM5_CONFIGS
from flexlab.tallies import Tallies, Timeline

if TYPE_CHECKING:
    from flexlab.hardware import Hardware

LIMIT_S = SIMULATED_LIMIT_S
MAX_CORES = 8  # what one logical APIC cluster holds
MAX_MEMORY_MB = 3072
CLIENT_MEMORY_SHARE = 2
FILES = ("kernel", "disk", "client_disk")
MARKS: dict[Mark, int] = {"warm": 0xFE, "count": 0, "off": 0xFF}

KERNEL_ARGUMENTS = [
    # A boot takes minutes, so one that fails should leave all that there is to read.
    "console=ttyS1 earlycon=uart8250,io,0x2f8,115200 loglevel=8 oops=panic",
    "root=/dev/sda rw rootwait rootflags=noinit_itable init=/usr/sbin/flexlab-init",
    "no_timer_check tsc=reliable flexlab_uart=/dev/ttyS0",
    # gem5 does not load a segment's base from the LDT in 64-bit mode.
    "FLEXSC_TLS=arch_prctl",
]


class Gem5Machine(GuestMachine):
    counts_cycles = True

    def __init__(self, session: Session, system: str, spec: Spec, cycle_ticks: int) -> None:
        self.spec = spec
        self.address = f"10.0.0.{SERVER if system == 'server' else CLIENT}"
        self.description = f"gem5-configs/simulate.py: the {system}, with {spec.cores} cores"
        self.session = session
        self._system = system
        self._cycle_ticks = cycle_ticks

    @property
    def jobs(self) -> Jobs:
        return self.session.jobs[self._system]

    def console(self) -> str:
        return self.session.process.console(self._system)

    def check_kernel_log(self) -> None:
        self.session.check()
        super().check_kernel_log()

    def now(self) -> float:
        return self.session.now

    def sleep(self, seconds: float) -> None:
        self.session.wait_for(lambda: False, seconds)

    def start_ready(self, name: str, argv: Sequence[str]) -> Job:
        job = self.start(argv)
        self.session.skip(name, job.await_ready)
        return job

    def await_messages(self, count: int, sender: Job) -> int:
        self.session.wait_for(lambda: self.messages() >= count or sender.finished(), None)
        return self.messages()

    def messages(self) -> int:
        return int(self.session.state["messages"])

    def mark(self, mark: Mark) -> None:
        self.session.process.ask("mark", MARKS[mark])

    def take_tallies(self, region: int = 0) -> Tallies:
        if self._system != "server":
            return []
        counted = self.session.process.ask("take", region)
        trace = self.session.process.function_trace()
        cycles = functions.cycles_by_function(trace, counted["spans"], self._cycle_ticks)
        self.counter_output = functions.as_text(cycles) if cycles else ""
        cores = statistics.to_tallies(counted, self._cycle_ticks)
        if cycles:
            # The trace is of all cores together.
            cores[0].update(functions.overheads(cycles))
        return cores

    def sample_every(self, cycles: int) -> None:
        self.session.process.ask("sample_every", cycles * self._cycle_ticks)

    def take_timeline(self) -> Timeline:
        return [tuple(point) for point in self.session.process.ask("take_timeline")]


class Gem5(Backend):
    name = "gem5"
    abilities = abilities.RELEASED[name]
    not_interactive = "gem5 is not interactive. Use an experiment with the command workload."

    def __init__(
        self,
        guest: Guest,
        hardware: "Hardware",
        limit_s: float = LIMIT_S,
        trace_functions: bool = False,
    ) -> None:
        self._binary, self._version = process.find()
        self.guest = guest
        self.hardware = hardware
        self.split_modes = True
        self.trace_functions = trace_functions
        self._limit_s = limit_s
        self._cycle_ticks = round(TICKS_PER_S / 1e9 / hardware.ghz)
        self._cancelled = threading.Event()
        scripts = sorted(GEM5_CONFIGS.glob("*.py"))
        self._scripts_key = cache.key(*scripts)

    @classmethod
    def create(cls, options: Options) -> Self:
        process.find()  # before the guest is built
        return cls(options.guest(), options.hardware, options.limit_s, options.functions)

    def __reduce__(self) -> tuple[Any, ...]:
        """For a Slurm job, which finds its own gem5."""
        return Gem5, (self.guest, self.hardware, self._limit_s, self.trace_functions)

    @property
    def setup(self) -> str:
        return cache.key(self._version, self._scripts_key, self.hardware.model_dump_json())

    @property
    def tools(self) -> dict[str, str]:
        return {"gem5": self._version}

    def cancel(self) -> None:
        self._cancelled.set()

    def _computer(self, spec: Spec, host: int) -> dict[str, Any]:
        words = [
            *KERNEL_ARGUMENTS,
            f"tsc_early_khz={TICKS_PER_S // 1000 // self._cycle_ticks}",
            # gem5's CPU claims to be one that needs no page-table isolation. Nehalem does.
            "mitigations=auto pti=on" if spec.mitigations else "mitigations=off",
            f"flexlab_address=10.0.0.{host}/24",
        ]
        return {"cores": spec.cores, "memory_mb": spec.memory_mb, "command_line": " ".join(words)}

    def _settings(self, spec: Spec) -> dict[str, Any]:
        if not 1 <= spec.cores <= MAX_CORES:
            raise FlexlabError(f"gem5 has 1 to {MAX_CORES} cores, not {spec.cores}")
        if spec.memory_mb > MAX_MEMORY_MB:
            raise FlexlabError(f"gem5 has at most {MAX_MEMORY_MB} MB, not {spec.memory_mb}")
        kernel = self.guest.kernel_dir / "vmlinux"
        # Linux takes 30,000 instructions to set up each megabyte.
        client = Spec(memory_mb=spec.memory_mb // CLIENT_MEMORY_SHARE)
        return {
            "kernel": str(kernel),
            "disk": str(self.guest.disk),
            "client_disk": str(self.guest.client_disk),
            "hardware": self.hardware.model_dump(),
            "cycle_ticks": self._cycle_ticks,
            "server": self._computer(spec, SERVER),
            "client": self._computer(client, CLIENT),
            "split_modes": self.split_modes,
            "trace_functions": self.trace_functions,
            "addresses": addresses.find(kernel),
        }

    def _pair(self, session: Session, spec: Spec) -> tuple[Gem5Machine, Gem5Machine]:
        return (
            Gem5Machine(session, "server", spec, self._cycle_ticks),
            Gem5Machine(session, "client", Spec(), self._cycle_ticks),
        )

    def _booted(self, spec: Spec, settings: dict[str, Any]) -> Path:
        """A checkpoint. It holds no caches, so it serves every machine with the same clock."""

        def make(out: Path) -> None:
            ui.say(f"Booting {spec.cores} cores on gem5, once for this guest")
            with closing(Session(self._binary, settings, LIMIT_S, self._cancelled)) as session:
                session.open(None)
                session.wait_for(lambda: all(jobs.alive for jobs in session.jobs.values()), None)
                for machine in self._pair(session, spec):
                    _check_boot(machine)
                session.save(out)

        # By content: a disk that is built again from the same inputs has other blocks.
        files = [cache.large_file_hash(Path(settings[name])) for name in FILES]
        inputs = [settings[name] for name in ("cycle_ticks", "server", "client")]
        key = cache.key(
            *files,
            repr(inputs),
            self._version,
            *(GEM5_CONFIGS / name for name in ("pc.py", "cores.py")),
        )
        return cache.artefact(f"gem5-boot-{spec.cores}", key, make)

    @contextmanager
    def boot_pair(self, server: Spec, client: Spec) -> Iterator[tuple[Gem5Machine, Gem5Machine]]:
        """The client always has one core, which is as fast as the server needs."""
        settings = self._settings(server)
        with closing(Session(self._binary, settings, self._limit_s, self._cancelled)) as session:
            session.open(self._booted(server, settings))
            yield self._pair(session, server)

    @contextmanager
    def boot(self, spec: Spec) -> Iterator[Gem5Machine]:
        """A client that sleeps costs less than another boot."""
        with self.boot_pair(spec, Spec()) as (server, _):
            yield server


def _check_boot(machine: Gem5Machine) -> None:
    """Linux goes on without a core or a clock that it cannot use."""
    while machine.read("/sys/class/net/eth0/operstate") != "up\n":
        machine.sleep(0.1)
    if (cores := machine.read("/proc/cpuinfo").count("processor\t")) != machine.spec.cores:
        raise machine.error(f"{cores} of {machine.spec.cores} cores came online")
    clock = machine.read("/sys/devices/system/clocksource/clocksource0/current_clocksource")
    if not clock.startswith("tsc"):
        raise machine.error(f"Linux keeps time by {clock.strip()}, not by the time-stamp counter")
    machine.check_kernel_log()
