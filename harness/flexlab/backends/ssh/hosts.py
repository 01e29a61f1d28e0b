"""Reaching the user's machines with their own ssh, and what a preflight finds on them."""

import shlex
import subprocess
from dataclasses import dataclass
from pathlib import Path

from flexlab.errors import FlexlabError

SCRIPTS = Path(__file__).parent
PREFLIGHT_LIMIT_S = 120
PUBLISHED_LINK_MBPS = 1000
UNKNOWN = "unknown"


@dataclass(frozen=True)
class Hosts:
    """What the user asked for."""

    server: str | None = None
    client: str | None = None
    server_address: str | None = None
    config: Path | None = None
    offline_cores: bool = False

    def command(self, host: str, script: str, *arguments: str, sudo: bool = False) -> list[str]:
        """BatchMode makes a prompt an error. Host keys and all else are up to the user's config."""
        remote = ["sh", "-c", (SCRIPTS / script).read_text(), script, *arguments]
        return [
            *("ssh", *(["-F", str(self.config)] if self.config else [])),
            *("-T", "-o", "BatchMode=yes", "--", host),
            shlex.join(["sudo", "-n", *remote] if sudo else remote),
        ]


@dataclass(frozen=True)
class Host:
    name: str
    facts: dict[str, str]

    @classmethod
    def examine(cls, hosts: Hosts, name: str, address: str | None = None) -> "Host":
        command = hosts.command(name, "preflight.sh", address or "")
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

        pairs = (line.partition("=") for line in result.stdout.splitlines())
        host = cls(name, {key: value for key, equals, value in pairs if equals})
        if not host.facts.get("agent"):
            raise FlexlabError(f"{name} lacks the package flexlab-workloads. `make deb` builds it.")
        if address and not host.facts["link"]:
            raise FlexlabError(f"{name} does not have the address {address}")
        return host

    @property
    def cores(self) -> int:
        return int(self.facts["cores"])

    @property
    def mitigations(self) -> bool:
        return "mitigations=off" not in self.facts["command_line"].split()

    def controls(self) -> dict[str, str]:
        """What cannot be read is unknown, not off."""
        facts, switch = self.facts, {"0": "off", "1": "on"}
        turbo = {"0": "on", "1": "off"}.get(facts["no_turbo"]) or switch.get(facts["boost"])
        speed = facts["speed"]
        return {
            "processor": facts["cpu"],
            "kernel": facts["kernel"],
            "hyper-threading": switch.get(facts["smt"], UNKNOWN),
            "turbo": turbo or UNKNOWN,
            "governor": facts["governor"] or UNKNOWN,
            "cores": str(self.cores),
            "mitigations": "on" if self.mitigations else "off",
            "link speed": f"{speed} Mbit/s" if speed.isdigit() else UNKNOWN,
            "listen backlog": facts["somaxconn"],
        }


# The papers' settings, where a machine can have them.
WANTED = {
    "hyper-threading": "off",
    "turbo": "off",
    "governor": "performance",
    "mitigations": "off",
    "link speed": f"{PUBLISHED_LINK_MBPS} Mbit/s",
}


def describe(role: str, host: Host) -> str:
    lines = [f"The {role}, {host.name}:"]
    for name, value in host.controls().items():
        differs = role == "server" and WANTED.get(name, value) != value
        note = f" (to match the papers: {WANTED[name]})" if differs else ""
        lines.append(f"  {name:16} {value}{note}")
    return "\n".join(lines)
