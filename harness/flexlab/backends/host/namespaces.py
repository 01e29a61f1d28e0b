"""Network namespaces of our own, which need no root and have no route out."""

import subprocess
from contextlib import ExitStack

from flexlab.build.commands import run, tied
from flexlab.errors import FlexlabError

# These settings belong to the namespace, so the machine's own stay as they are.
SET_UP = """
ip link set lo up
cd /proc/sys/net
echo 65535 >core/somaxconn
echo 0 >ipv4/ip_unprivileged_port_start
echo 16384 65535 >ipv4/ip_local_port_range
"""
PLUG_IN = 'ip address add "$0/24" dev eth0 && ip link set eth0 up'


class Network:
    """A network namespace that a process holds open. It shares the user namespace of `beside`."""

    address = "127.0.0.1"

    def __init__(self, stack: ExitStack, beside: "Network | None" = None) -> None:
        user = [*beside.enter, "unshare"] if beside else ["unshare", "--map-root-user"]
        command = tied([*user, "--net", "sh", "-c", "echo && exec cat"])
        pipe = subprocess.PIPE
        holder = stack.enter_context(
            subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=pipe)
        )
        stack.callback(holder.kill)
        assert holder.stdout
        if not holder.stdout.readline():
            said = holder.communicate()[1].decode(errors="replace").strip()
            raise FlexlabError(f"the host backend needs unprivileged user namespaces: {said}")
        self._pid = str(holder.pid)
        self.enter: list[str] = ["nsenter", "-t", self._pid, "-U", "-n", "--preserve-credentials"]
        run(*self.enter, "sh", "-ec", SET_UP)

    def link(self, other: "Network", addresses: tuple[str, str]) -> None:
        peer = "peer", "name", "eth0", "netns", other._pid
        run(*self.enter, "ip", "link", "add", "eth0", "type", "veth", *peer)
        for network, address in zip((self, other), addresses, strict=True):
            run(*network.enter, "sh", "-c", PLUG_IN, address)
            network.address = address
