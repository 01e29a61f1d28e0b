"""QEMU with our plugin, which runs the server's fetches and accesses through a model of caches."""

import os
import struct
from collections import Counter
from contextlib import ExitStack
from typing import TYPE_CHECKING, ClassVar, Self

from flexlab import abilities
from flexlab.backends.base import Mark, Options, Spec
from flexlab.backends.qemu import Qemu, QemuMachine, Tcg
from flexlab.build import Guest, cache
from flexlab.model import tallies

if TYPE_CHECKING:
    from flexlab.model.hardware import Hardware

REGIONS = 4  # FLEXMARK_REGIONS
NAMES = [f"{mode}_{field}" for mode in tallies.MODES for field in tallies.FIELDS]
CORE = struct.Struct(f"={len(NAMES)}Q")
# Booting and loading a database take many times as long as without the plugin.
LIMIT_S = 600.0


class SimulatedMachine(QemuMachine):
    def __init__(self, spec: Spec, address: str, stack: ExitStack) -> None:
        super().__init__(spec, address, stack)
        self.counts = os.memfd_create("cachesim")
        stack.callback(os.close, self.counts)
        self.inherited.append(self.counts)
        self._region_size = CORE.size * spec.cores
        os.ftruncate(self.counts, REGIONS * self._region_size)

    def mark(self, mark: Mark) -> None:
        self.run("flexmark", mark)

    def take_tallies(self, region: int = 0) -> tallies.Tallies:
        offset = region * self._region_size
        data = os.pread(self.counts, self._region_size, offset)
        os.pwrite(self.counts, bytes(self._region_size), offset)
        return [Counter(dict(zip(NAMES, core, strict=True))) for core in CORE.iter_unpack(data)]


class CacheSim(Qemu):
    name = "cachesim"
    abilities = abilities.RELEASED[name]
    ignores = r"ghz|prefetch|tls_traps|.*cycles"
    # An instruction takes a nanosecond, which is about what the papers' servers managed.
    accelerator: ClassVar[list[str]] = ["-icount", "shift=0", "-cpu", "Nehalem"]

    def __init__(self, guest: Guest, hardware: "Hardware") -> None:
        super().__init__(guest, boot_limit_s=LIMIT_S)
        self.hardware: Hardware = hardware

    @classmethod
    def create(cls, options: Options) -> Self:
        return cls(options.guest(), options.hardware)

    @property
    def setup(self) -> str:
        return cache.key(self.guest.simulator.name, self.hardware.model_dump_json())

    def _machine(
        self, stack: ExitStack, spec: Spec, address: str, is_client: bool
    ) -> tuple[QemuMachine, list[str]]:
        if is_client:
            return QemuMachine(spec, address, stack), Tcg.accelerator

        machine = SimulatedMachine(spec, address, stack)
        geometry = ":".join(map(str, self.hardware.geometry()))
        plugin = self.guest.simulator / "libcachesim.so"
        options = f"fd={machine.counts},isolated={int(spec.mitigations)},geometry={geometry}"
        return machine, [*self.accelerator, "-plugin", f"{plugin},{options}"]
