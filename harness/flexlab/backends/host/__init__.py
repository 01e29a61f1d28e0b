"""Real time on this machine and its own kernel, in namespaces of our own."""

import platform
import subprocess
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, Self

from flexlab.abilities import Abilities
from flexlab.backends.base import Backend, Options, Spec
from flexlab.backends.guest import CLIENT, SERVER
from flexlab.backends.host import machine
from flexlab.backends.host.machine import HostMachine
from flexlab.backends.host.namespaces import Network
from flexlab.backends.pinning import own_cores
from flexlab.build import cache, hostroot
from flexlab.build.commands import tied
from flexlab.model.caveats import Caveat
from flexlab.variants import Variant

# A noisy neighbour: it keeps its core busy, and writes far more than the core's caches hold.
NEIGHBOUR = ["dd", "if=/dev/zero", "of=/dev/null", "bs=8M"]


class Host(Backend):
    name = "host"
    abilities = Abilities(
        "real",
        mitigations="off" if "mitigations=off" in Path("/proc/cmdline").read_text() else "on",
        caveat="These are real times, on a stock kernel and on another machine than the papers'. "
        "CPU time is that of the server's processes. The link is a pair of virtual cards, so a "
        "packet's whole way is charged to its sender.",
    )
    not_interactive = "the host backend only runs experiments. Run the command itself."
    PATH = machine.PATH

    def __init__(self, root: Path, host_files: bool = False) -> None:
        self._root = root
        self._files = partial(machine.among_host_files if host_files else machine.in_debian, root)

    @classmethod
    def create(cls, options: Options) -> Self:
        root = hostroot.ours() if options.host_files else hostroot.debian(options.packages)
        return cls(root, options.host_files)

    @property
    def setup(self) -> str:
        return cache.key(self._root.name, platform.release())

    @property
    def facts(self) -> dict[str, Any]:
        return {"kernel_version": platform.release()}

    def why_not(self, spec: Spec) -> str:
        cores = len(own_cores())
        return f"this machine has only {cores} cores" if spec.cores > cores else ""

    def caveats(self, spec: Spec) -> list[Caveat]:
        crowded = spec.has_client and spec.cores == len(own_cores()) and spec.sharing != "client"
        return [Caveat("no_core_for_client", "the client had no core of its own")] * crowded

    def lacks(self, variant: Variant) -> str:
        if variant.uses_flexsc and variant.engine == "kernel" and not Path("/proc/flexsc").exists():
            return "this kernel has no FlexSC, and only flexsc-user runs without"
        return ""

    @contextmanager
    def boot(self, spec: Spec) -> Iterator[HostMachine]:
        with ExitStack() as stack:
            yield HostMachine(stack, self._files, spec, own_cores()[-spec.cores :], Network(stack))

    @contextmanager
    def boot_pair(self, server: Spec, client: Spec) -> Iterator[tuple[HostMachine, HostMachine]]:
        """The server has the last cores, since the first take most of the machine's interrupts."""
        others, own = own_cores()[: -server.cores], own_cores()[-server.cores :]
        clients = own if server.sharing == "client" or not others else others[-client.cores :]
        client = replace(client, cores=len(clients), sharing=server.sharing)
        with ExitStack() as stack:
            first = Network(stack)
            first.link(second := Network(stack, first), (f"10.0.0.{SERVER}", f"10.0.0.{CLIENT}"))
            for cpu in own if server.sharing == "neighbour" else ():
                command = tied(["taskset", "-c", str(cpu), *NEIGHBOUR])
                stack.callback(stack.enter_context(subprocess.Popen(command)).kill)
            yield (
                HostMachine(stack, self._files, server, own, first),
                HostMachine(stack, self._files, client, clients, second),
            )
