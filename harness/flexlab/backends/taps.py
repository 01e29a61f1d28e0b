"""A fast link between two guests: bridged tap devices, in a network namespace of their own.

The namespace has no address and no other device, and lasts for as long as the taps are open.
"""

import fcntl
import os
import socket
import struct
import subprocess
import sys
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from flexlab.build.commands import run
from flexlab.errors import FlexlabError

VHOST = Path("/dev/vhost-net")
# From linux/if_tun.h. The flags are IFF_TAP, IFF_MULTI_QUEUE, IFF_NO_PI and IFF_VNET_HDR.
TUNSETIFF, FLAGS = 0x400454CA, 0x0002 | 0x0100 | 0x1000 | 0x4000
# The default of 1,000 would drop packets in a round of the largest experiments.
QUEUED_PACKETS = 16384
IN_NAMESPACE = [
    *("unshare", "--map-root-user", "--net", sys.executable, "-c"),
    f"import {__name__} as taps; taps.serve()",
]


@dataclass(frozen=True)
class Tap:
    queues: list[int]  # descriptors

    @property
    def in_kernel(self) -> bool:
        return os.access(VHOST, os.R_OK | os.W_OK)

    def arguments(self) -> list[str]:
        """Returns QEMU's arguments. Each queue has two interrupts, and the NIC two more."""
        fds, vhost = ":".join(map(str, self.queues)), "on" if self.in_kernel else "off"
        card = f"virtio-net-pci,mq=on,vectors={2 * len(self.queues) + 2},rx_queue_size=1024"
        return ["-netdev", f"tap,fds={fds},vhost={vhost},id=link", "-device", card]


def _open_queue(name: str) -> int:
    descriptor = os.open("/dev/net/tun", os.O_RDWR)
    fcntl.ioctl(descriptor, TUNSETIFF, struct.pack("16sH22x", name.encode(), FLAGS))
    return descriptor


def serve() -> None:
    """Makes a tap for each queue count in argv, and sends the descriptors over stdin's socket."""
    descriptors = []
    run("ip", "link", "add", "wire", "up", "type", "bridge")
    for index, queues in enumerate(sys.argv[1:]):
        descriptors += [_open_queue(name := f"tap{index}") for _ in range(int(queues))]
        run("ip", "link", "set", name, "up", "master", "wire", "txqueuelen", str(QUEUED_PACKETS))
    socket.send_fds(socket.socket(fileno=0), [b"."], descriptors)


def make(stack: ExitStack, queues: Sequence[int]) -> list[Tap]:
    """Returns a bridged tap for each count of queues. Raises FlexlabError if not allowed."""
    ours, theirs = socket.socketpair()
    with ours, theirs:
        command = [*IN_NAMESPACE, *map(str, queues)]
        result = subprocess.run(
            command, stdin=theirs.fileno(), capture_output=True, text=True, check=False
        )
        if result.returncode:
            raise FlexlabError(result.stderr.strip().rpartition("\n")[2])
        descriptors = socket.recv_fds(ours, 1, sum(queues))[1]
    for descriptor in descriptors:
        stack.callback(os.close, descriptor)
    return [Tap([descriptors.pop(0) for _ in range(count)]) for count in queues]


def carriers_busy_s(qemu: int) -> dict[str, float]:
    """Returns the CPU time of each host thread that moves packets: QEMU's main one, and vhost's."""
    busy = {}
    # Before Linux 6.4, vhost's workers are kernel threads, and not threads of QEMU.
    for path in {*Path(f"/proc/{qemu}/task").glob("*/stat"), *_kernel_threads()}:
        try:
            head, _, fields = path.read_text().rpartition(") ")
        except OSError:
            continue
        thread, _, name = head.partition(" (")
        if thread == str(qemu) or name == f"vhost-{qemu}":
            busy[thread] = sum(map(int, fields.split()[11:13])) / os.sysconf("SC_CLK_TCK")
    return busy


def _kernel_threads() -> list[Path]:
    listed = (path.read_text().split() for path in Path("/proc/2/task/2").glob("children"))
    return [Path(f"/proc/{pid}/stat") for pids in listed for pid in pids]
