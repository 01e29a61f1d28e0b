"""QEMU with our timing model, which gives cycles and keeps the guests' clocks by them."""

import functools
import socket
import subprocess
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from typing import TYPE_CHECKING, ClassVar, Self

from flexlab.abilities import GEM5_TRAP_CYCLES, Abilities
from flexlab.backends import symbols
from flexlab.backends.base import SIMULATED_LIMIT_S, Options, Spec
from flexlab.backends.cachesim import LIMIT_S
from flexlab.backends.cyclesim.machine import CycleMachine
from flexlab.backends.cyclesim.panel import MAX_CORES
from flexlab.backends.qemu import QEMU, Qemu, QemuMachine
from flexlab.build import Guest, cache
from flexlab.errors import FlexlabError
from flexlab.model.caveats import Caveat

if TYPE_CHECKING:
    from flexlab.model.hardware import Hardware

# In the order of `enum watched` in harness/simulators/cyclesim/plugin.c.
WATCHED = ("tcp_sendmsg_locked", "udp_sendmsg", "handle_mm_fault", "__x64_sys_arch_prctl")
# Instructions a cycle for each of the server's cores, as on gem5, so that the client keeps ahead.
CLIENT_IPC = 4
TLB_WAYS = 16
CARD = "e1000-82545em"
# QEMU's card takes no packet for a second after its driver has set it up.
DEAF_S = 1.1
# Room for all that a card can send in one turn.
WIRE_BYTES = 4 << 20


@functools.cache
def throttle_has_switch() -> bool:
    """QEMU 7.2's has, and QEMU 10's has not."""
    return "mitigation=" in subprocess.check_output([QEMU, "-device", f"{CARD},help"], text=True)


def geometry(hardware: "Hardware") -> list[int]:
    """As on gem5, the TLBs have one level, of the size of the machine's last."""
    tlb = hardware.tlb
    ways = tlb.ways * min(max(TLB_WAYS // tlb.ways, 1), tlb.entries // tlb.ways)
    wide = tlb.model_copy(update={"ways": ways}) if (ways // tlb.ways).bit_count() == 1 else tlb
    first_levels = ("itlb", "dtlb", "large_itlb", "large_dtlb")
    return hardware.model_copy(update=dict.fromkeys(first_levels, wide)).geometry()


def speeds(hardware: "Hardware") -> list[int]:
    """As in `struct speeds`."""
    caches = (hardware.l1i, hardware.l1d, hardware.l2, hardware.l3)
    trap = hardware.trap_cycles or GEM5_TRAP_CYCLES
    return [*(c.cycles for c in caches), hardware.memory_cycles, trap, int(hardware.prefetch)]


class CycleSim(Qemu):
    name = "cyclesim"
    abilities = Abilities(
        "modelled",
        counts_cycles=True,
        simulates=True,
        runs_once=True,
        caveat="These are the cycles of a fast model of gem5's machine. It fetches down a "
        "mispredicted path but loads nothing there, and ignores a program's own prefetches.",
    )
    # The plugin replaces the clock that this sets up.
    accelerator: ClassVar[list[str]] = ["-icount", "shift=0,sleep=off", "-cpu", "Nehalem"]
    ignores = r"(large_)?[id]tlb\."
    link_type = socket.SOCK_SEQPACKET

    def __init__(
        self,
        guest: Guest,
        hardware: "Hardware",
        limit_s: float = SIMULATED_LIMIT_S,
        trace_functions: bool = False,
    ) -> None:
        super().__init__(guest, boot_limit_s=LIMIT_S)
        self.hardware = hardware
        self.trace_functions = trace_functions
        self._limit_s = limit_s

    @classmethod
    def create(cls, options: Options) -> Self:
        return cls(options.guest(), options.hardware, options.limit_s, options.functions)

    @property
    def setup(self) -> str:
        return cache.key(self.guest.simulator.name, self.hardware.model_dump_json())

    def why_not(self, spec: Spec) -> str:
        return f"cyclesim has at most {MAX_CORES} cores" if spec.cores > MAX_CORES else ""

    def caveats(self, spec: Spec) -> list[Caveat]:
        stuck = not spec.throttled and not throttle_has_switch()
        return [Caveat("throttled", "this QEMU's card always spaces its interrupts")] * stuck

    def _kernel_arguments(self, spec: Spec) -> list[str]:
        return [
            *super()._kernel_arguments(spec),
            f"tsc_early_khz={round(self.hardware.ghz * 1e6)}",
            *(["FLEXSC_TLS=arch_prctl"] if self.hardware.tls_traps else []),
        ]

    def _machine(
        self, stack: ExitStack, spec: Spec, address: str, is_client: bool
    ) -> tuple[QemuMachine, list[str]]:
        if reason := self.why_not(spec):
            raise FlexlabError(reason)
        machine = CycleMachine(spec, address, stack, self.guest, self._limit_s)
        functions = symbols.of_kernel(self.guest.kernel_dir / "vmlinux").addresses
        machine.plugin_options |= {
            "mhz": round(self.hardware.ghz * 1000),
            "speeds": ":".join(map(str, speeds(self.hardware))),
            "geometry": ":".join(map(str, geometry(self.hardware))),
            "isolated": int(spec.mitigations),
            "profile": int(self.trace_functions),
            "watch": ":".join(str(functions[name]) for name in WATCHED),
        }
        return machine, self.accelerator

    def _network(self, machine: QemuMachine, link: socket.socket) -> tuple[socket.socket, str]:
        """gem5's card, with the plugin between it and the link."""
        assert isinstance(machine, CycleMachine)
        card_end, plugin_end = map(machine.keep, socket.socketpair(type=socket.SOCK_DGRAM))
        card_end.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, WIRE_BYTES)
        machine.give_plugin("wire", plugin_end.fileno())
        machine.give_plugin("peer", link.fileno())
        switch = f",mitigation={'on' if machine.spec.throttled else 'off'}"
        return card_end, CARD + (switch if throttle_has_switch() else "")

    def _await_boot(self, machine: QemuMachine) -> None:
        assert isinstance(machine, CycleMachine)
        super()._await_boot(machine)
        machine.set_pace(1 / self.hardware.ghz)
        machine.panel.booted = True

    @contextmanager
    def boot_pair(self, server: Spec, client: Spec) -> Iterator[tuple[QemuMachine, QemuMachine]]:
        """The client always has one core, which is as fast as the server needs."""
        client = replace(client, cores=1, throttled=server.throttled)
        with super().boot_pair(server, client) as pair:
            first, second = pair
            assert isinstance(first, CycleMachine)
            assert isinstance(second, CycleMachine)
            first.join(second)
            second.join(first)
            first.sleep(DEAF_S)
            second.set_pace(1 / self.hardware.ghz / CLIENT_IPC / server.cores)
            yield pair
