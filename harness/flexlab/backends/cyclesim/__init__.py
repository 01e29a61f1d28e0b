"""QEMU with our timing model, which gives cycles and keeps the guests' clocks by them."""

import socket
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace

from flexlab.abilities import Abilities
from flexlab.backends import symbols
from flexlab.backends.base import Spec
from flexlab.backends.cachesim import Simulator
from flexlab.backends.cyclesim.control import MAX_CORES
from flexlab.backends.cyclesim.machine import CycleMachine
from flexlab.backends.qemu import QemuMachine
from flexlab.backends.simulated import THROTTLE_US
from flexlab.errors import FlexlabError
from flexlab.model.hardware import Hardware

# The kernel functions to watch, in the order of `enum watched` in simulators/cyclesim/plugin.c.
WATCHED = ("tcp_sendmsg_locked", "udp_sendmsg", "handle_mm_fault", "__x64_sys_arch_prctl")
TLB_WAYS = 16
# QEMU's e1000 takes no packet for a second after its driver has set it up.
DEAF_S = 1.1


def geometry(hardware: Hardware) -> list[int]:
    """Returns the plugin's geometry. One-level TLBs get the size of `tlb`, as on gem5."""
    if hardware.tlb_levels > 1:
        return hardware.geometry()
    tlb = hardware.tlb
    ways = tlb.ways * min(max(TLB_WAYS // tlb.ways, 1), tlb.entries // tlb.ways)
    wide = tlb.model_copy(update={"ways": ways}) if tlb.entries % ways == 0 else tlb
    arrays = dict.fromkeys(("itlb", "dtlb", "large_itlb", "large_dtlb"), wide)
    arrays["tlb"] = tlb.model_copy(update={"entries": 1, "ways": 1})
    return hardware.model_copy(update=arrays).geometry()


def keys(hardware: Hardware) -> dict[str, object]:
    """Flattens a machine into the plugin's options, with keys such as core.width."""
    found: dict[str, object] = {}
    for name, part in hardware.model_dump(exclude={"title", "cpu"}).items():
        found |= {f"{name}.{k}": part[k] for k in part} if isinstance(part, dict) else {name: part}
    return {key: int(value) if isinstance(value, bool) else value for key, value in found.items()}


class CycleSim(Simulator):
    name = "cyclesim"
    abilities = Abilities(
        "modelled",
        counts_cycles=True,
        simulates=True,
        runs_once=True,
        caveat="These are the cycles of a fast model. It fetches down a mispredicted path, but "
        "loads nothing there.",
    )
    ignores = r"core\.(issue_|load_)|l1i\.cycles"
    link_type = socket.SOCK_SEQPACKET

    def why_not(self, spec: Spec) -> str:
        return f"cyclesim has at most {MAX_CORES} cores" if spec.cores > MAX_CORES else ""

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
        machine = CycleMachine(spec, address, stack, self)
        functions = symbols.of_kernel(self.guest.vmlinux).addresses
        watched = ("tcp_send_fin", *WATCHED[1:]) if spec.counts_closes else WATCHED
        machine.plugin_options |= keys(self.hardware) | {
            "mhz": round(self.hardware.ghz * 1000),
            "throttle_ns": 1000 * THROTTLE_US * spec.throttled,
            "geometry": ":".join(map(str, geometry(self.hardware))),
            "isolated": int(spec.mitigations),
            "profile": int(self.trace_functions),
            "watch": ":".join(str(functions[name]) for name in watched),
        }
        # The plugin replaces the clock that -icount sets up.
        return machine, ["-icount", "shift=0,sleep=off", "-cpu", self.hardware.cpu]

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
            first.sleep(0 if first.has_queue_per_core else DEAF_S)
            second.set_pace(1 / self.hardware.ghz / self.hardware.core.width / server.cores)
            yield pair
