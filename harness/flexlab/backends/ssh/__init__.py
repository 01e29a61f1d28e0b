"""The reference: a server and a client machine that the user names."""

import re
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, Self

from flexlab import abilities
from flexlab.backends.base import Backend, Options, Spec
from flexlab.backends.guest import CONSOLE_SHOWN
from flexlab.backends.perf import Counted
from flexlab.backends.piped import PipedMachine
from flexlab.backends.ssh.hosts import Host, Hosts, describe
from flexlab.build import cache
from flexlab.build.commands import tied
from flexlab.errors import ConnectionLostError, FlexlabError, GuestError
from flexlab.model.caveats import Caveat

# Longer than session.sh waits for its lock.
CONNECT_LIMIT_S = 200.0
RETRY_PAUSES_S = (2, 5, 15, 30)
SSH_FAILED = 255
# What Ethernet adds to a packet: the preamble, the checksum and the gap.
FRAMING_BYTES = 24


def wire_busy_s(devices: str, link: str, mbps: str) -> dict[str, float]:
    """For each direction, from the text of /proc/net/dev. A virtual card has no speed."""
    found = re.search(rf"^ *{re.escape(link)}:(.*)", devices, re.MULTILINE)
    if not found or not mbps.isdigit() or not int(mbps):
        return {}
    counts = list(map(int, found[1].split()))
    return {
        direction: 8e-6 * (counts[at] + FRAMING_BYTES * counts[at + 1]) / int(mbps)
        for direction, at in (("in", 0), ("out", 8))
    }


class SshMachine(Counted, PipedMachine):
    def __init__(self, hosts: Hosts, host: Host, spec: Spec, stack: ExitStack) -> None:
        self.spec = spec
        self.address = host.facts["address"]
        self.description = f"ssh: {spec.cores} of {host.cores} cores of {host.facts['cpu']}"
        self._name = host.name
        self._link, self._link_mbps = host.facts["link"], host.facts["speed"]
        arguments = [str(spec.cores), *(["offline"] if hosts.offline_cores else [])]
        command = hosts.command(host.name, "session.sh", *arguments, sudo=host.facts["user"] != "0")
        self._spawn(tied(command, "TERM"), stack)
        self._began = 0.0

    def connect(self) -> None:
        self._agent.await_boot(CONNECT_LIMIT_S)
        self._began = float(self.read("/proc/uptime").split()[0])

    def link_busy_s(self) -> dict[str, float]:
        return wire_busy_s(self.read("/proc/net/dev"), self._link, self._link_mbps)

    def console(self) -> str:
        """What the kernel has logged since we came."""
        lines = re.finditer(r"^\[ *([\d.]+)\].*\n", self.run("dmesg").stdout, re.MULTILINE)
        return "".join(line[0] for line in lines if float(line[1]) >= self._began)

    def error(self, reason: str) -> GuestError:
        if not self._agent.lost:
            return GuestError(reason, "")
        said = super().console().strip()[-CONSOLE_SHOWN:]
        return ConnectionLostError(f"the connection to {self._name} ended\n{said}".strip(), "")


class Ssh(Backend):
    name = "ssh"
    abilities = abilities.RELEASED[name]
    not_interactive = "the ssh backend only runs experiments. Log in with ssh itself."

    def __init__(self, hosts: Hosts) -> None:
        if not hosts.server:
            raise FlexlabError("the ssh backend has no default host. Name one with --server.")
        if hosts.server == hosts.client:
            raise FlexlabError("the client must be another machine than the server")
        self._hosts = hosts
        self._server = Host.examine(hosts, hosts.server, hosts.server_address)
        self._client = Host.examine(hosts, hosts.client) if hosts.client else None

    @classmethod
    def create(cls, options: Options) -> Self:
        return cls(options.hosts or Hosts())

    def preflight(self) -> str:
        found = {"server": self._server, "client": self._client}
        return "\n".join(describe(role, host) for role, host in found.items() if host)

    def check(self, needs_client: bool) -> None:
        if not (server := self._server).facts["flexsc"]:
            kernel = server.facts["kernel"].split()[0]
            raise FlexlabError(f"{server.name} runs Linux {kernel}, not the one from `make deb`")
        if needs_client and not self._client:
            raise FlexlabError("this experiment needs a second machine. Name it with --client.")

    @property
    def setup(self) -> str:
        controls = self._server.controls()
        # One directory can hold the runs from before and after a reboot that changes these.
        del controls["mitigations"], controls["cores"]
        return cache.key(
            repr(controls), self._server.facts["build"], str(self._hosts.offline_cores)
        )

    @property
    def facts(self) -> dict[str, Any]:
        server = self._server.controls()
        return {
            "kernel_version": server["kernel"],
            "host": cache.key(self._server.name),
            "host_cpu": server["processor"],
            "host_cores": self._server.cores,
            "preflight": {"server": server, "client": self._client and self._client.controls()},
        }

    def why_not(self, spec: Spec) -> str:
        if spec.cores > self._server.cores:
            return f"the server has only {self._server.cores} cores"
        if spec.mitigations != self._server.mitigations:
            change = "without" if spec.mitigations else "with"
            return f"the server has to be booted {change} mitigations=off"
        return ""

    def caveats(self, spec: Spec) -> list[Caveat]:
        spare = spec.cores < self._server.cores and not self._hosts.offline_cores
        return [Caveat("spare_cores", "other cores could take interrupts")] * spare

    def _connect(self, stack: ExitStack, host: Host, spec: Spec) -> SshMachine:
        """The host has answered the preflight, so a failure of ssh itself may pass."""
        pauses = iter(RETRY_PAUSES_S)
        while True:
            try:
                with ExitStack() as attempt:
                    machine = SshMachine(self._hosts, host, spec, attempt)
                    machine.connect()
                    stack.enter_context(attempt.pop_all())
                    return machine
            except ConnectionLostError:
                if machine.process.returncode != SSH_FAILED or not (pause := next(pauses, 0)):
                    raise
                time.sleep(pause)

    @contextmanager
    def boot(self, spec: Spec) -> Iterator[SshMachine]:
        with ExitStack() as stack:
            yield self._connect(stack, self._server, spec)

    @contextmanager
    def boot_pair(self, server: Spec, client: Spec) -> Iterator[tuple[SshMachine, SshMachine]]:
        """The client uses all of its cores."""
        assert self._client
        with self.boot(server) as first, ExitStack() as stack:
            yield first, self._connect(stack, self._client, Spec(self._client.cores))
