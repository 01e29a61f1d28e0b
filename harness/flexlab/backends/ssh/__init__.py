"""The reference backend: a real server and a real client machine, which the user names."""

import math
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, Self

from flexlab import abilities
from flexlab.backends.base import Backend, Options, Spec
from flexlab.backends.ssh.hosts import Host, Hosts, describe
from flexlab.backends.ssh.machine import SshMachine
from flexlab.build import bootstrap, cache
from flexlab.errors import ConnectionLostError, FlexlabError
from flexlab.paths import GUEST_ROOTFS

RETRY_PAUSES_S = (2, 5, 15, 30)
SSH_FAILED = 255


class Ssh(Backend):
    name = "ssh"
    abilities = abilities.RELEASED[name]
    not_interactive = "the ssh backend only runs experiments. Log in with ssh itself."

    def __init__(self, hosts: Hosts, packages: tuple[str, ...] = ()) -> None:
        if not hosts.server:
            raise FlexlabError("the ssh backend has no default host. Name one with --server.")
        if hosts.server == hosts.client:
            raise FlexlabError("the client must be another machine than the server")
        self._hosts = hosts
        used = ("libc6", *bootstrap.listed(GUEST_ROOTFS / "debian/packages.txt"), *packages)
        self._server = Host("server", hosts.server, used).examined(hosts, hosts.server_address)
        self._client = Host("client", hosts.client, used).examined(hosts) if hosts.client else None

    @classmethod
    def create(cls, options: Options) -> Self:
        return cls(options.hosts or Hosts(), options.packages)

    def preflight(self) -> str:
        return "\n".join(describe(host) for host in (self._server, self._client) if host)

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
        del controls["mitigations"], controls["cores"], controls["CPUs by socket"]
        return cache.key(repr(controls), str(self._hosts.offline_cores))

    @property
    def client_setup(self) -> str:
        return cache.key(repr(self._client and self._client.controls()))

    @property
    def facts(self) -> dict[str, Any]:
        server = self._server.controls()
        return {
            "kernel_version": server["kernel"],
            "host": cache.key(self._server.name),
            "host_cpu": server["processor"],
            "host_cores": len(self._server.cores),
            "preflight": {"server": server, "client": self._client and self._client.controls()},
        }

    def why_not(self, spec: Spec) -> str:
        if spec.cores > (cores := len(self._server.cores)):
            return f"the server has only {cores} cores"
        if lacking := self._server.lacking_mb(spec):
            return f"the server needs {math.ceil(lacking / 1024)} GB more memory"
        if spec.mitigations != self._server.mitigations:
            change = "without" if spec.mitigations else "with"
            return f"the server has to be booted {change} mitigations=off"
        return ""

    def _connect(self, stack: ExitStack, host: Host, spec: Spec) -> SshMachine:
        """Connects, and retries if ssh itself fails, since the host did answer the preflight."""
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
            yield first, self._connect(stack, self._client, Spec(len(self._client.online)))
