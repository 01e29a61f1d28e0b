"""QEMU with our plugin, which runs the server's fetches and accesses through a model of caches."""

import os
import struct
from collections import Counter
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from flexlab import abilities
from flexlab.backends.base import SIMULATED_LIMIT_S, Mark, Options, Spec
from flexlab.backends.qemu import QEMU, Qemu, QemuMachine, Tcg
from flexlab.build import cache, toolchain
from flexlab.model import tallies
from flexlab.model.hardware import Hardware

REGIONS = 4  # FLEXMARK_REGIONS
NAMES = [f"{mode}_{name}" for mode in tallies.MODES for name in tallies.FIELDS]
CORE = struct.Struct(f"={len(NAMES)}Q")
# Booting and loading a database take many times as long as without the plugin.
LIMIT_S = 600.0


class SimulatedMachine(QemuMachine):
    def __init__(self, spec: Spec, address: str, stack: ExitStack) -> None:
        super().__init__(spec, address, stack)
        self._region_size = CORE.size * spec.cores
        self.counts = self._shared_file("cachesim", REGIONS * self._region_size)

    def mark(self, mark: Mark) -> None:
        self.run("flexmark", mark)

    def take_tallies(self, region: int = 0) -> tallies.Tallies:
        offset = region * self._region_size
        data = os.pread(self.counts, self._region_size, offset)
        os.pwrite(self.counts, bytes(self._region_size), offset)
        return [Counter(dict(zip(NAMES, core, strict=True))) for core in CORE.iter_unpack(data)]


def own_qemu() -> list[str]:
    """Returns the command for our Debian root's QEMU, since the plugins rely on its internals."""
    command = toolchain.on_the_host(QEMU)
    root = Path(command[-1]).parents[2]
    return [
        *("env", f"QEMU_MODULE_DIR={root / toolchain.LIBRARIES}/qemu"),
        *(*command, "-name", "process=qemu"),
        *("-L", f"{root}/usr/share/qemu", "-L", f"{root}/usr/share/seabios"),
    ]


@dataclass(eq=False)
class Simulator(Qemu):
    hardware: Hardware
    limit_s: float = SIMULATED_LIMIT_S
    trace_functions: bool = False
    boot_limit_s: float = field(default=LIMIT_S, kw_only=True)

    @classmethod
    def create(cls, options: Options) -> Self:
        return cls(options.guest(), options.hardware, options.limit_s, options.functions)

    def _find_qemu(self) -> tuple[Path, list[str]]:
        return Path(toolchain.on_the_host(QEMU)[-1]), own_qemu()

    @property
    def setup(self) -> str:
        return cache.key(super().setup, self.guest.simulator.name, self.hardware.model_dump_json())


class CacheSim(Simulator):
    name = "cachesim"
    abilities = abilities.RELEASED[name]
    ignores = r"(?!cpu|line_bytes|\w+\.(kib|ways)|\w*tlb\.entries)"

    def _machine(
        self, stack: ExitStack, spec: Spec, address: str, is_client: bool
    ) -> tuple[QemuMachine, list[str]]:
        if is_client:
            return QemuMachine(spec, address, stack), Tcg.accelerator

        machine = SimulatedMachine(spec, address, stack)
        geometry = ":".join(map(str, self.hardware.geometry()))
        plugin = self.guest.simulator / "libcachesim.so"
        options = f"fd={machine.counts},isolated={int(spec.mitigations)},geometry={geometry}"
        # An instruction takes a nanosecond, which is about what the papers' servers managed.
        processors = ["-icount", "shift=0", "-cpu", self.hardware.cpu]
        return machine, [*processors, "-plugin", f"{plugin},{options}"]
