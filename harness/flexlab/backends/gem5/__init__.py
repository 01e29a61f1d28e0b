"""The user's own gem5, running the machine in gem5-configs."""

import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, closing, contextmanager
from dataclasses import dataclass
from operator import floordiv
from pathlib import Path
from typing import Any, Self

from flexlab import abilities, ui
from flexlab.backends.base import SIMULATED_LIMIT_S, Backend, Options, Spec
from flexlab.backends.gem5 import addresses, process, trace
from flexlab.backends.gem5.machines import Gem5Machine, Gem5Server
from flexlab.backends.gem5.sampling import Plan
from flexlab.backends.gem5.session import TICKS_PER_S, Session
from flexlab.backends.guest import CLIENT, SERVER
from flexlab.build import Guest, cache
from flexlab.errors import FlexlabError
from flexlab.model.caveats import Caveat
from flexlab.model.hardware import Hardware, on_gem5
from flexlab.paths import GEM5_CONFIGS

MAX_CORES = 8  # what one logical APIC cluster holds
MAX_MEMORY_MB = 3072
CLIENT_MEMORY_SHARE = 2
FILES = ("kernel", "disk", "client_disk")

KERNEL_ARGUMENTS = [
    # A boot takes minutes, so one that fails should leave all that there is to read.
    "console=ttyS1 earlycon=uart8250,io,0x2f8,115200 loglevel=8 oops=panic",
    "root=/dev/sda rw rootwait rootflags=noinit_itable init=/usr/sbin/flexlab-init",
    "no_timer_check tsc=reliable flexlab_uart=/dev/ttyS0",
    # gem5 does not load a segment's base from the LDT in 64-bit mode.
    "FLEXSC_TLS=arch_prctl",
]

Computers = tuple[Gem5Server, Gem5Machine]


@dataclass(eq=False)
class Gem5(Backend):
    guest: Guest
    hardware: Hardware
    limit_s: float = SIMULATED_LIMIT_S
    trace_functions: bool = False

    name = "gem5"
    abilities = abilities.RELEASED[name]
    ignores = (
        r"cpu|nic|pcid|trap_cycles|tls_traps|tlb_levels|(large_)?[id]tlb\.|tlb\.ways|costs\."
        r"|core\.(micro_op|fetch_ahead|string|early)|predictor\.target_ways|prefetchers\.instr"
    )
    not_interactive = "gem5 is not interactive. Use an experiment with the command workload."

    def __post_init__(self) -> None:
        for level in ("l1i", "l1d", "l2", "l3"):
            if (sets := floordiv(*self.hardware.shape(level))).bit_count() != 1:
                raise FlexlabError(f"{level} has {sets} sets, and gem5 needs a power of two")
        self._binary, self._version = process.find()
        self._cycle_ticks = round(TICKS_PER_S / 1e9 / self.hardware.ghz)
        self._cancelled = threading.Event()
        self._scripts_key = cache.key(*sorted(GEM5_CONFIGS.glob("*.py")))

    @classmethod
    def create(cls, options: Options) -> Self:
        process.find()  # so that a missing gem5 is reported before the guest is built
        return cls(options.guest(), options.hardware, options.limit_s, options.functions)

    @staticmethod
    def as_modelled(machine: Hardware) -> Hardware:
        return on_gem5(machine)

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickles only the arguments, so that a Slurm job finds its own gem5."""
        return Gem5, (self.guest, self.hardware, self.limit_s, self.trace_functions)

    def preflight(self) -> str:
        return process.doubt(self._version)

    def caveats(self, spec: Spec) -> list[Caveat]:
        return [Caveat("untried_gem5", text) for text in filter(None, [self.preflight()])]

    @property
    def setup(self) -> str:
        tools = cache.large_file_hash(self._binary), self._scripts_key
        return cache.key(*tools, self.hardware.model_dump_json(), repr(Plan()))

    @property
    def facts(self) -> dict[str, Any]:
        return {"tools": {"gem5": self._version}}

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
        # The client gets less memory, since Linux takes 30,000 instructions to set up a megabyte.
        client = Spec(memory_mb=spec.memory_mb // CLIENT_MEMORY_SHARE)
        return {
            "kernel": str(self.guest.vmlinux),
            "disk": str(self.guest.disk),
            "client_disk": str(self.guest.client_disk),
            "hardware": self.hardware.model_dump(),
            "cycle_ticks": self._cycle_ticks,
            "server": self._computer(spec, SERVER),
            "client": self._computer(client, CLIENT),
            "trace_functions": self.trace_functions,
            "readings": trace.READINGS,
            "reading_ticks": trace.READ_EVERY_CYCLES * self._cycle_ticks,
            "addresses": addresses.find(self.guest.vmlinux),
        }

    @contextmanager
    def _running(self, spec: Spec, limit_s: float, checkpoint: Path | None) -> Iterator[Computers]:
        settings = self._settings(spec)
        with closing(Session(self._binary, settings, limit_s, self._cancelled)) as session:
            session.open(checkpoint)
            yield Gem5Server(session, spec, self.guest), Gem5Machine(session, "client", Spec())

    def _booted(self, spec: Spec) -> Path:
        """Returns a checkpoint after boot. It holds no caches, so only the clock must match."""

        def make(out: Path) -> None:
            ui.say(f"Booting {spec.cores} cores on gem5, once for this guest")
            with self._running(spec, SIMULATED_LIMIT_S, None) as (server, client):
                server.session.wait_for(lambda: server.agent.alive and client.agent.alive, None)
                _check_boot(server)
                _check_boot(client)
                server.session.save(out)

        settings = self._settings(spec)
        # The files are hashed, since a disk that is rebuilt from the same inputs has other blocks.
        files = [cache.large_file_hash(Path(settings[name])) for name in FILES]
        inputs = [settings[name] for name in ("cycle_ticks", "server", "client")]
        scripts = [GEM5_CONFIGS / name for name in ("pc.py", "cores.py")]
        key = cache.key(*files, repr(inputs), self._version, *scripts)
        return cache.artefact(f"gem5-boot-{spec.cores}", key, make)

    def boot_pair(self, server: Spec, client: Spec) -> AbstractContextManager[Computers]:
        """The client always has one core, which is as fast as the server needs."""
        return self._running(server, self.limit_s, self._booted(server))

    @contextmanager
    def boot(self, spec: Spec) -> Iterator[Gem5Machine]:
        """Starts a pair and yields its server. An idle client costs less than another boot."""
        with self.boot_pair(spec, Spec()) as (server, _):
            yield server


def _check_boot(machine: Gem5Machine) -> None:
    """Checks that all cores and the TSC work, since Linux would boot on without them."""
    while machine.read("/sys/class/net/eth0/operstate") != "up\n":
        machine.sleep(0.1)
    if (cores := machine.read("/proc/cpuinfo").count("processor\t")) != machine.spec.cores:
        raise machine.error(f"{cores} of {machine.spec.cores} cores came online")
    clock = machine.read("/sys/devices/system/clocksource/clocksource0/current_clocksource")
    if not clock.startswith("tsc"):
        raise machine.error(f"Linux keeps time by {clock.strip()}, not by the time-stamp counter")
    machine.check_kernel_log()
