"""Guests under QEMU: emulated (tcg) or virtualised (kvm)."""

import math
import os
import shlex
import shutil
import signal
import socket
import struct
import subprocess
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar, Self
from weakref import WeakSet

from flexlab import abilities, ui
from flexlab.backends import pinning, taps
from flexlab.backends.agent import WENT_AWAY, Agent, Frame
from flexlab.backends.base import Backend, Job, Options, OutputSink, Spec
from flexlab.backends.guest import CLIENT, SERVER, ProcessMachine, encode
from flexlab.backends.perf import Counted
from flexlab.build import Guest, cache
from flexlab.build.commands import spawn, tied
from flexlab.errors import FlexlabError, GuestError
from flexlab.paths import cache_dir, write_atomically

QEMU = "qemu-system-x86_64"
MAX_CORES = 64  # CONFIG_NR_CPUS
EXIT_LIMIT_S = 5
BOOT_LIMIT_S = 120.0
# KASAN and lockdep make a boot take many times as long.
DEBUG_BOOT_FACTOR = 5
HANG_LIMIT_S = 30.0
KVM_DEVICE = Path("/dev/kvm")
KVM_PROBE_LIMIT_S = 30.0

KERNEL_ARGUMENTS = [
    "console=ttyS0 loglevel=5 panic=-1 oops=panic",
    "root=/dev/vda rw rootflags=noinit_itable init=/usr/sbin/flexlab-init",
    # A loaded host makes both of these boot-time checks fail at random.
    "no_timer_check tsc=reliable",
    # Interpreting ACPI routing tables takes half a second under emulation.
    "pci=noacpi",
    # The PIIX disk driver is for gem5. Here it would only probe two empty channels.
    "initcall_blacklist=piix_init",
]
# Interpreting the ACPI code for 32 empty slots takes a third of the debug kernel's boot.
NO_HOTPLUG = [
    *("-global", "PIIX4_PM.acpi-root-pci-hotplug=off"),
    *("-global", "PIIX4_PM.acpi-pci-hotplug-with-bridge-support=off"),
]

# A machine's end of the link.
End = socket.socket | taps.Tap


def _ending(status: int) -> str:
    if status < 0:
        return f"QEMU was ended by a signal ({signal.strsignal(-status)})"
    return f"QEMU exited with {status}" if status else "it reset itself, or powered off"


class QemuMachine(ProcessMachine):
    # The factor by which the time limits for answers and commands are stretched.
    slowness = 1

    def __init__(self, spec: Spec, address: str, stack: ExitStack) -> None:
        super().__init__(spec, address, stack)
        self.inherited: list[int] = []  # descriptors that QEMU's arguments name

    def _shared_file(self, name: str, size: int) -> int:
        """The descriptor of a file of zeros in memory, which QEMU will inherit."""
        self.inherited.append(descriptor := os.memfd_create(name))
        self._stack.callback(os.close, descriptor)
        os.ftruncate(descriptor, size)
        return descriptor

    def plug(self, link: End) -> list[str]:
        """Returns QEMU's arguments for the netdev "link" and the NIC. The NIC's must come last."""
        if isinstance(link, taps.Tap):
            self.inherited += link.queues
            return link.arguments()
        self.inherited.append(link.fileno())
        return ["-netdev", f"socket,fd={link.fileno()},id=link", "-device", "virtio-net-pci"]

    def launch(self, qemu: list[str]) -> None:
        ours, theirs = socket.socketpair()
        self._stack.enter_context(ours)
        command = [
            *(*qemu, "-serial", "stdio"),
            *("-chardev", f"socket,id=agent,fd={theirs.fileno()}"),
            *("-device", "virtio-serial-pci,max_ports=2"),
            *("-device", "virtserialport,chardev=agent"),
        ]
        self.description = shlex.join(command)
        with theirs:
            self.process = spawn(
                self._stack,
                tied(command),
                stdin=subprocess.DEVNULL,
                stdout=self._console,
                stderr=self._console,
                pass_fds=[theirs.fileno(), *self.inherited],
            )
        self.agent = Agent(ours, HANG_LIMIT_S, self.error, self.slowness)

    def await_boot(self, limit_s: float) -> None:
        self.agent.await_boot(limit_s)

    def error(self, reason: str) -> GuestError:
        if reason == WENT_AWAY:
            with suppress(subprocess.TimeoutExpired):
                reason += f": {_ending(self.process.wait(EXIT_LIMIT_S))}"
        return super().error(reason)

    def start_on_terminal(
        self, argv: Sequence[str], size: os.terminal_size, sink: OutputSink
    ) -> Job:
        window = struct.pack("<4H", size.lines, size.columns, 0, 0)
        return self.agent.start(Frame.SPAWN_TTY, window + encode(argv), shlex.join(argv), sink)


_running: WeakSet[QemuMachine] = WeakSet()


@dataclass(eq=False)
class Qemu(Backend):
    guest: Guest
    boot_limit_s: float = field(default=BOOT_LIMIT_S, kw_only=True)

    _cancelled = False
    accelerator: ClassVar[list[str]]
    slowing: ClassVar[list[str]] = []
    link_type: ClassVar[int] = socket.SOCK_STREAM

    def __post_init__(self) -> None:
        self.binary, self.command = self._find_qemu()

    def _find_qemu(self) -> tuple[Path, list[str]]:
        """Returns QEMU's binary, and the command that runs it."""
        if not (found := shutil.which(QEMU)):
            raise FlexlabError(f"{QEMU} is not installed. Run `make guest`, which installs it.")
        return Path(found), [QEMU]

    @property
    def setup(self) -> str:
        return cache.large_file_hash(self.binary)

    @property
    def facts(self) -> dict[str, Any]:
        version = subprocess.check_output([*self.command, "--version"], text=True)
        return {"tools": {"qemu": version.partition("\n")[0]}}

    def cancel(self) -> None:
        self._cancelled = True
        for machine in list(_running):
            machine.process.kill()

    @classmethod
    def create(cls, options: Options) -> Self:
        return cls(options.guest())

    def _machine(
        self, stack: ExitStack, spec: Spec, address: str, is_client: bool
    ) -> tuple[QemuMachine, list[str]]:
        """A machine that is yet to be launched, and the arguments for its processors."""
        slowing = self.slowing if spec.slowed else []
        return QemuMachine(spec, address, stack), [*self.accelerator, *slowing]

    def _kernel_arguments(self, spec: Spec) -> list[str]:
        return [*KERNEL_ARGUMENTS, f"mitigations={'auto' if spec.mitigations else 'off'}"]

    def _link(self, stack: ExitStack, server: Spec, client: Spec) -> Sequence[End]:
        return [stack.enter_context(end) for end in socket.socketpair(type=self.link_type)]

    def _await_boot(self, *machines: QemuMachine) -> None:
        factor = DEBUG_BOOT_FACTOR if self.guest.flavour == "debug" else 1
        for machine in machines:
            machine.await_boot(self.boot_limit_s * factor)

    def _launch(
        self, stack: ExitStack, spec: Spec, host: int = 0, link: End | None = None
    ) -> QemuMachine:
        if not 1 <= spec.cores <= MAX_CORES:
            raise FlexlabError(f"a guest has 1 to {MAX_CORES} cores, not {spec.cores}")
        address = f"10.0.0.{host}" if link else "127.0.0.1"
        machine, processors = self._machine(stack, spec, address, host == CLIENT)
        words = self._kernel_arguments(spec)
        disk = self.guest.client_disk if host == CLIENT else self.guest.disk
        network = []
        if link:
            words.append(f"flexlab_address={address}/24")
            network = machine.plug(link)
            network[-1] += f",netdev=link,romfile=,mac=52:54:00:00:00:0{host}"
        arguments = [
            *("-nodefaults", "-no-user-config", "-display", "none", "-no-reboot", *NO_HOTPLUG),
            *(*processors, "-smp", str(spec.cores), "-m", str(spec.memory_mb)),
            *("-kernel", str(self.guest.kernel), "-append", " ".join(words)),
            *("-drive", f"file={disk},format=raw,if=virtio,snapshot=on"),
            *network,
        ]
        machine.launch([*self.command, *arguments])
        _running.add(machine)
        if self._cancelled:
            machine.process.kill()
        return machine

    @contextmanager
    def boot(self, spec: Spec) -> Iterator[QemuMachine]:
        with ExitStack() as stack:
            machine = self._launch(stack, spec)
            self._await_boot(machine)
            yield machine

    @contextmanager
    def boot_pair(self, server: Spec, client: Spec) -> Iterator[tuple[QemuMachine, QemuMachine]]:
        with ExitStack() as stack:
            with ExitStack() as our_copies:
                server_end, client_end = self._link(our_copies, server, client)
                pair = (
                    self._launch(stack, server, SERVER, server_end),
                    self._launch(stack, client, CLIENT, client_end),
                )
            self._await_boot(*pair)
            yield pair


class Tcg(Qemu):
    name = "tcg"
    abilities = abilities.RELEASED[name]
    accelerator: ClassVar[list[str]] = ["-accel", "tcg,thread=multi", "-cpu", "Nehalem"]
    # Returning to QEMU's main loop after each block slows all guest code about threefold.
    slowing: ClassVar[list[str]] = ["-d", "nochain"]


class KvmMachine(Counted, QemuMachine):
    """A guest under KVM, which has hardware counters if the host passes them on."""

    def link_busy_s(self) -> dict[str, float]:
        return taps.carriers_busy_s(self.process.pid)


class Kvm(Qemu):
    name = "kvm"
    abilities = abilities.RELEASED[name]
    accelerator: ClassVar[list[str]] = ["-accel", "kvm", "-cpu", "host"]
    _told_of_slow_link = False

    @classmethod
    def create(cls, options: Options) -> Self:
        if problem := kvm_problem(guest := options.guest(), failure_kept_s=0):
            raise FlexlabError(f"the kvm backend does not work here: {problem}. Use --backend tcg.")
        return cls(guest)

    def _machine(
        self, stack: ExitStack, spec: Spec, address: str, is_client: bool
    ) -> tuple[QemuMachine, list[str]]:
        return KvmMachine(spec, address, stack), [*pinning.NAMED_THREADS, *self.accelerator]

    def _link(self, stack: ExitStack, server: Spec, client: Spec) -> Sequence[End]:
        try:
            return taps.make(stack, [server.cores, client.cores])
        except FlexlabError as error:
            if not self._told_of_slow_link:
                ui.say(f"Using QEMU's slow link, since no tap device can be had: {error}")
            self._told_of_slow_link = True
            return super()._link(stack, server, client)

    def _await_boot(self, *machines: QemuMachine) -> None:
        """Waits for the guests, and pins their CPUs, since placement affects real time."""
        super()._await_boot(*machines)
        shares = pinning.share_out(pinning.own_cores(), [each.spec.cores for each in machines])
        for machine, share in zip(machines, shares, strict=False):
            pinning.pin(machine.process.pid, share)
            machine.description += f"  # on the host's CPUs {','.join(map(str, share))}"


def kvm_problem(guest: Guest, failure_kept_s: float = math.inf) -> str:
    """Why KVM cannot be used, or "" if it can.

    /dev/kvm can exist, open and still never run a guest, so only a boot will tell. The answer is
    kept until the host reboots.
    """
    if not KVM_DEVICE.exists():
        return "/dev/kvm does not exist"
    if not os.access(KVM_DEVICE, os.R_OK | os.W_OK):
        return "/dev/kvm is not accessible; join the group that owns it"

    boot_id = Path("/proc/sys/kernel/random/boot_id").read_text()
    answer = cache_dir() / "kvm" / cache.key(boot_id, QEMU)
    known = answer.stat() if answer.exists() else None
    if not known or (known.st_size and time.time() - known.st_mtime >= failure_kept_s):
        ui.say("Checking whether KVM boots a guest")
        problem = ""
        try:
            with Kvm(guest, boot_limit_s=KVM_PROBE_LIMIT_S).boot(Spec()):
                pass
        except GuestError as error:
            problem = f"/dev/kvm opens, but {error.reason}"
        write_atomically(answer, problem.encode())
    return answer.read_text()
