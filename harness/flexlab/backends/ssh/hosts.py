"""Reaching the user's machines with their own ssh, and what a preflight finds on them."""

import shlex
import subprocess
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import groupby
from pathlib import Path

from flexlab.backends import pinning
from flexlab.backends.base import Spec
from flexlab.backends.pinning import CPUS
from flexlab.errors import FlexlabError

SCRIPTS = Path(__file__).parent
PREFLIGHT_LIMIT_S = 120
PUBLISHED_LINK_MBPS = 1000
UNKNOWN = "unknown"
# Spec.memory_mb includes about this much for the system, which on a real machine is already in use.
SYSTEM_MB = 512


def script(name: str, *arguments: str) -> list[str]:
    return ["sh", "-c", (SCRIPTS / name).read_text(), name, *arguments]


@dataclass(frozen=True)
class Hosts:
    """The user's options for the ssh backend."""

    server: str | None = None
    client: str | None = None
    server_address: str | None = None
    config: Path | None = None
    offline_cores: bool = False

    def command(self, host: str, name: str, *arguments: str, sudo: bool = False) -> list[str]:
        """Returns the ssh command that runs one of our scripts on `host`.

        BatchMode makes a prompt an error. Host keys and all else are up to the user's config.
        """
        remote = script(name, *arguments)
        return [
            *("ssh", *(["-F", str(self.config)] if self.config else [])),
            *("-T", "-o", "BatchMode=yes", "--", host),
            shlex.join(["sudo", "-n", *remote] if sudo else remote),
        ]


@dataclass(frozen=True)
class Host:
    role: str  # "server" or "client", which is all that the records call it
    name: str
    # The Debian packages whose versions count as part of the host's software.
    packages: tuple[str, ...] = ()
    # What preflight.sh printed.
    facts: dict[str, str] = field(default_factory=dict)

    def examined(self, hosts: Hosts, address: str | None = None) -> "Host":
        name = self.name
        command = hosts.command(name, "preflight.sh", address or "", *self.packages)
        try:
            result = subprocess.run(
                command,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                text=True,
                timeout=PREFLIGHT_LIMIT_S,
                check=False,
            )
        except FileNotFoundError:
            raise FlexlabError("ssh is not installed. It is in openssh-client.") from None
        except subprocess.TimeoutExpired:
            raise FlexlabError(f"{name} did not answer in {PREFLIGHT_LIMIT_S} s") from None
        if result.returncode:
            raise FlexlabError(f"cannot reach {name}: {result.stderr.strip()}")

        host = self.again(result.stdout)
        if not host.facts.get("agent"):
            raise FlexlabError(f"{name} lacks the package flexlab-workloads. `make deb` builds it.")
        if address and not host.facts["link"]:
            raise FlexlabError(f"{name} does not have the address {address}")
        return host

    def again(self, printed: str) -> "Host":
        pairs = (line.partition("=") for line in printed.splitlines())
        return replace(self, facts={key: value for key, equals, value in pairs if equals})

    def read(self, path: str) -> str:
        return self.facts.get(path, "")

    def cpus(self, path: str) -> list[int]:
        return pinning.cpu_list(self.read(path))

    @property
    def online(self) -> list[int]:
        return self.cpus(f"{CPUS}/online")

    @cached_property
    def cores(self) -> list[int]:
        return pinning.whole_cores(self.online, self.read)

    def siblings(self, cpus: Iterable[int]) -> set[int]:
        lists = (self.cpus(f"{CPUS}/cpu{cpu}/topology/thread_siblings_list") for cpu in cpus)
        return set().union(*lists)

    def socket(self, cpu: int) -> int:
        return int(self.read(f"{CPUS}/cpu{cpu}/topology/physical_package_id"))

    def caches(self) -> dict[str, dict[str, int]]:
        return pinning.caches(self.read)

    def lacking_mb(self, spec: Spec) -> int:
        """Returns how much more free memory the host would need for `spec`."""
        files_mb = spec.files_mb if self.facts["scratch"] in ("tmpfs", "ramfs") else 0
        return max(spec.memory_mb - SYSTEM_MB + files_mb - int(self.facts["free_kb"]) // 1024, 0)

    @property
    def link_mbps(self) -> str:
        return self.read(f"/sys/class/net/{self.facts['link']}/speed")

    @property
    def mitigations(self) -> bool:
        return "mitigations=off" not in self.facts["command_line"].split()

    def controls(self) -> dict[str, str]:
        """Returns the settings that affect a measurement. An unreadable one is unknown, not off."""
        facts, switch = self.facts, {"0": "off", "1": "on"}
        turbo = {"0": "on", "1": "off"}.get(self.read(f"{CPUS}/intel_pstate/no_turbo"))
        governors = {self.read(f"{CPUS}/cpu{cpu}/cpufreq/scaling_governor") for cpu in self.online}
        sockets = groupby(self.cores, self.socket)
        return {
            "processor": facts["cpu"],
            "kernel": facts["kernel"],
            "software": facts["build"].split()[0],
            "hyper-threading": switch.get(self.read(f"{CPUS}/smt/active"), UNKNOWN),
            "turbo": turbo or switch.get(self.read(f"{CPUS}/cpufreq/boost"), UNKNOWN),
            "governor": " ".join(sorted(governors - {""})) or UNKNOWN,
            "idle states": facts["idle"] or UNKNOWN,
            "cores": str(len(self.cores)),
            "CPUs by socket": " | ".join(" ".join(map(str, cpus)) for _, cpus in sockets),
            "caches": ", ".join(f"{name} {c['kib']} KB" for name, c in self.caches().items()),
            "mitigations": "on" if self.mitigations else "off",
            "link speed": f"{self.link_mbps} Mbit/s" if self.link_mbps.isdigit() else UNKNOWN,
            "queueing": facts.get("qdisc") or UNKNOWN,
            "listen backlog": self.read("/proc/sys/net/core/somaxconn"),
        }


# The papers' settings, where a machine can have them.
WANTED = {
    "hyper-threading": "off",
    "turbo": "off",
    "governor": "performance",
    "mitigations": "off",
    "link speed": f"{PUBLISHED_LINK_MBPS} Mbit/s",
}


def describe(host: Host) -> str:
    lines = [f"The {host.role}, {host.name}:"]
    for name, value in host.controls().items():
        differs = host.role == "server" and WANTED.get(name, value) != value
        note = f" (to match the papers: {WANTED[name]})" if differs else ""
        lines.append(f"  {name:16} {value}{note}")
    return "\n".join(lines)
