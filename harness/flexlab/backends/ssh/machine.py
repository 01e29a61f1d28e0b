"""One connection to a real machine: it sets the machine up for a point, and reads that back."""

import json
import re
from contextlib import ExitStack, suppress

from flexlab import ui
from flexlab.backends import settings
from flexlab.backends.base import CommandError, Spec, State
from flexlab.backends.guest import CONSOLE_SHOWN, PipedMachine
from flexlab.backends.perf import Counted
from flexlab.backends.ssh.hosts import Host, Hosts, script
from flexlab.build.commands import tied
from flexlab.errors import ConnectionLostError, GuestError
from flexlab.model.caveats import Caveat
from flexlab.model.hardware import Hardware

# This must be longer than session.sh waits for its lock.
CONNECT_LIMIT_S = 200.0
# What Ethernet adds to a packet: the preamble, the checksum and the gap.
FRAMING_BYTES = 24
# Above this ratio of clock to time-stamp counter, turbo is on. The counter runs at the base clock
# or above, and Nehalem's lowest turbo adds 4% or more.
TURBO_FROM = 1.03
# The settings that must not change between the preflight and the end of a run.
STEADY = ("kernel", "software", "mitigations", "turbo", "governor", "idle states", "link speed")


def wire_busy_s(devices: str, link: str, mbps: str) -> dict[str, float]:
    """Returns each direction's busy seconds, from /proc/net/dev. Empty if the NIC has no speed."""
    found = re.search(rf"^ *{re.escape(link)}:(.*)", devices, re.MULTILINE)
    if not found or not mbps.isdigit() or not int(mbps):
        return {}
    counts = list(map(int, found[1].split()))
    return {
        direction: 8e-6 * (counts[at] + FRAMING_BYTES * counts[at + 1]) / int(mbps)
        for direction, at in (("in", 0), ("out", 8))
    }


def unlike(before: Host, now: Host, cpus: list[int], clock: dict[str, float]) -> str:
    """How the machine has come to differ from what the provenance says, or ""."""
    was, controls = before.controls(), now.controls()
    if name := next((name for name in STEADY if controls[name] != was[name]), None):
        return f"the server's {name} changed from {was[name]} to {controls[name]}"
    if gone := set(cpus) - set(now.online):
        return f"CPU {min(gone)} went offline"
    if was["turbo"] == "off" and clock["ghz"] > TURBO_FROM * clock["tsc_ghz"]:
        return f"turbo should be off, but the clock is {clock['ghz']} GHz, not {clock['tsc_ghz']}"
    return ""


def intruding(now: Host, cpus: list[int], interrupts: list[str]) -> str:
    """How a CPU that should be offline can take part in the server's work, or ""."""
    spare = set(now.online) - set(cpus)
    if shared := spare & now.siblings(cpus):
        return f"CPU {min(shared)} stayed online, and shares a core with the server"
    if spare and not interrupts:
        return f"CPU {min(spare)} stayed online, and the card's interrupts are unknown"
    if taking := spare & {cpu for i in interrupts for cpu in now.cpus(f"{i}/smp_affinity_list")}:
        return f"CPU {min(taking)} stayed online, and can take the card's interrupts"
    return ""


class SshMachine(Counted, PipedMachine):
    def __init__(self, hosts: Hosts, host: Host, spec: Spec, stack: ExitStack) -> None:
        super().__init__(spec, host.facts["address"], stack)
        self._host, self.is_disposable = host, bool(host.facts["live"])
        listed = ",".join(map(str, self.cpus))
        self.description = f"ssh: on CPUs {listed} of {host.facts['cpu']}"
        self._alone = hosts.offline_cores and host.role == "server"
        # Siblings go offline first, since the kernel may refuse the last few CPUs.
        siblings = host.siblings(self.cpus)
        spare = sorted(set(host.online) - set(self.cpus), key=lambda n: (n not in siblings, n))
        arguments = [listed, *map(str, spare * self._alone)]
        command = hosts.command(host.name, "session.sh", *arguments, sudo=host.facts["user"] != "0")
        self._spawn(tied(command, "TERM"))
        self._began, self._has_told = 0.0, False
        self._interrupts: dict[str, int] = {}

    @property
    def cpus(self) -> list[int]:
        """The server's first `spec.cores` physical cores, or all of a client's CPUs."""
        host = self._host
        return host.cores[: self.spec.cores] if host.role == "server" else host.online

    def connect(self) -> None:
        self.agent.await_boot(CONNECT_LIMIT_S)
        self._began = float(self.read("/proc/uptime").split()[0])
        # A bond has no interrupts of its own, and the kernel lets nobody move those of some NICs.
        # So errors are ignored here, and `read_back` checks where the interrupts ended up.
        with suppress(CommandError):
            _, queues, self._interrupts = settings.card(self)
            self.has_queue_per_core = len(queues) >= self.spec.cores
            if self._alone:
                places = {
                    f"{interrupt}/smp_affinity": settings.mask([self.cpus[n % self.spec.cores]])
                    for interrupt, n in self._interrupts.items()
                }
                settings.write(self, places)

    def as_built(self, hardware: Hardware) -> Hardware:
        caches = self._host.caches().items()
        sized = {name: getattr(hardware, name).model_copy(update=size) for name, size in caches}
        return hardware.model_copy(update=sized)

    def read_back(self) -> tuple[State, list[Caveat]]:
        host, cpus, interrupts = self._host, self.cpus, list(self._interrupts)
        now = host.again(self.run(*script("preflight.sh", self.address, *host.packages)).stdout)
        clock = json.loads(self.run("taskset", "-c", str(cpus[0]), "latency", "clock").stdout)
        wrong = unlike(host, now, cpus, clock) or (self._alone and intruding(now, cpus, interrupts))
        if wrong:
            raise CommandError(wrong)
        state: State = {
            "cpus": cpus,
            "sockets": [now.socket(cpu) for cpu in cpus],
            "online": now.online,
            "interrupts": [c for i in interrupts for c in now.cpus(f"{i}/effective_affinity_list")],
            "ghz": clock["ghz"],
        }
        if not (spare := len(now.online) - len(cpus)):
            return state, []
        if self._alone:
            return state, [Caveat("idle_cores", f"{spare} idle CPUs stayed online", spoils=False)]
        return state, [Caveat("spare_cores", "other cores could take interrupts")]

    def link_busy_s(self) -> dict[str, float]:
        host = self._host
        return wire_busy_s(self.read("/proc/net/dev"), host.facts["link"], host.link_mbps)

    def console(self) -> str:
        """Returns what the kernel has logged since we connected."""
        lines = re.finditer(r"^\[ *([\d.]+)\].*\n", self.run("dmesg").stdout, re.MULTILINE)
        return "".join(line[0] for line in lines if float(line[1]) >= self._began)

    def error(self, reason: str) -> GuestError:
        if not self.agent.lost:
            return GuestError(reason, "")
        # What ssh says can name the host, so it is shown and not recorded.
        if not self._has_told and (said := super().console().strip()[-CONSOLE_SHOWN:]):
            ui.say(f"{self._host.name}: {said}")
        self._has_told = True
        return ConnectionLostError(f"the connection to the {self._host.role} ended", "")
