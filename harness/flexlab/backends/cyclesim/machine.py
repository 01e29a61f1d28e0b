"""A guest whose time is kept by the cyclesim plugin."""

import ctypes
import mmap
import socket
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import ClassVar

from flexlab.backends import symbols
from flexlab.backends.base import MARKS, Job, Mark, Spec
from flexlab.backends.cachesim import Simulator
from flexlab.backends.cyclesim.control import SLOTS_PER_CYCLE, ControlBlock
from flexlab.backends.qemu import End, QemuMachine
from flexlab.backends.simulated import Simulated, Traffic
from flexlab.model.profiles import Profile
from flexlab.model.tallies import Tallies, Timeline

CARD = "/sys/class/net/eth0"
POLL_S = 0.005
# An instruction's time during boot. It is long, so that Linux's delay and calibration loops take
# few instructions.
BOOT_INSTRUCTION_NS = 16


class CycleMachine(Simulated, QemuMachine):
    windows: ClassVar[int] = 3
    growth: ClassVar[int] = 3
    flushes_lines = False
    copies_faster = True
    slowness = 20
    peer: "CycleMachine"

    def __init__(self, spec: Spec, address: str, stack: ExitStack, backend: Simulator) -> None:
        super().__init__(spec, address, stack)
        self._guest, self._ghz, self._limit_s = backend.guest, backend.hardware.ghz, backend.limit_s
        self.has_queue_per_core = backend.hardware.nic == "virtio"
        shared = self._shared_file("cyclesim", size := ctypes.sizeof(ControlBlock))
        self.control = ControlBlock.from_buffer(mmap.mmap(shared, size))
        self.plugin_options: dict[str, object] = {"fd": shared}
        self.set_pace(BOOT_INSTRUCTION_NS)

    def plug(self, link: End) -> list[str]:
        """Returns the NIC's arguments. The plugin makes the netdev.

        The NIC must do no work in QEMU's own time, which is not the model's.
        """
        assert isinstance(link, socket.socket)
        self.plugin_options["peer"] = link.fileno()
        self.inherited.append(link.fileno())
        if not self.has_queue_per_core:
            return ["-device", f"e1000-82545em,mitigation={'on' if self.spec.throttled else 'off'}"]
        queues = f"mq=on,vectors={2 * self.spec.cores + 2}"
        return ["-device", f"virtio-net-pci,{queues},ioeventfd=off,tx=timer,x-txtimer=1"]

    def launch(self, qemu: list[str]) -> None:
        options = ",".join(f"{name}={value}" for name, value in self.plugin_options.items())
        plugin = self._guest.simulator / "libcyclesim.so"
        super().launch([*qemu, "-plugin", f"{plugin},{options}"])

    def await_boot(self, limit_s: float) -> None:
        super().await_boot(limit_s)
        self.set_pace(1 / self._ghz)
        self.control.booted = True

    def join(self, peer: "CycleMachine") -> None:
        self.peer = peer
        while self.read(f"{CARD}/operstate") != "up\n":
            self.sleep(0.1)
        # A virtio NIC is a child of its PCI device, whose second and fifth address ranges we need.
        ranges = self.read(f"{CARD}/device/{'../' * self.has_queue_per_core}resource").splitlines()
        starts = [int(line.split()[0], 16) for line in ranges]
        self.control.nic_vectors, self.control.nic = starts[1], starts[4 * self.has_queue_per_core]

    def set_pace(self, instruction_ns: float) -> None:
        """Sets how long an instruction takes while the timing model is off."""
        self.control.pace_fs = round(instruction_ns * 1e6)

    @contextmanager
    def hurried(self) -> Iterator[None]:
        usual = self.control.pace_fs
        self.set_pace(BOOT_INSTRUCTION_NS)
        try:
            yield
        finally:
            self.control.pace_fs = usual

    def _await(self, condition: Callable[[], bool]) -> None:
        deadline = self.now() + self._limit_s
        while not self.agent.wait_for(condition, POLL_S):
            if self.now() > deadline:
                raise self.error(f"the run reached its limit of {self._limit_s:g} simulated s")

    def now(self) -> float:
        return float(self.control.now_ns / 1e9)

    def sleep(self, seconds: float) -> None:
        end = self.now() + seconds
        self._await(lambda: self.now() >= end)

    def mark(self, mark: Mark) -> None:
        self.control.mark = MARKS[mark] + 1
        self._await(lambda: not self.control.mark)
        if mark == "off":
            self.control.hold_at = 0

    def take_tallies(self, region: int = 0) -> Tallies:
        return self.control.take_tallies(region, self.spec.cores)

    def sample_every(self, cycles: int) -> None:
        self.control.sample_slots = cycles * SLOTS_PER_CYCLE

    def take_timeline(self) -> Timeline:
        return self.control.take_timeline()

    def take_profile(self) -> Profile:
        return symbols.profile(self.control.take_sites(), self, self._guest)

    def traffic(self) -> Traffic:
        return Traffic(self.control.peer_writes, self.control.writes, self.control.faults)

    def skip(self, requests: int, load: Job) -> None:
        self.control.hold_at = requests
        self._await(lambda: self.control.held_at == requests or load.finished())

    def warm(self, requests: int, load: Job) -> None:
        self.mark("warm")
        self.skip(requests, load)

    def count(self, requests: int, load: Job) -> list[Tallies]:
        client, began = self.peer.control.unmodelled, time.monotonic()
        self.mark("count")
        self.skip(requests, load)
        self.mark("warm")
        cores = self.take_tallies()
        cores[0]["client_cycles"] = (self.peer.control.unmodelled - client) // SLOTS_PER_CYCLE
        cores[0]["host_us"] = round(1e6 * (time.monotonic() - began))
        return [cores]
