"""Changes a machine's kernel settings, and finds those of its NIC."""

import re
from collections.abc import Collection, Mapping
from typing import NamedTuple

from flexlab.backends.base import CommandError, Machine

# Prints the directory of the NIC that has an address, its receive queues, and for each of its
# interrupts the directory that is named after the handler.
FIND_CARD = """
set -- $(ip -o address show to "$0")
cd "/sys/class/net/${2:?no card has this address}"
echo "$PWD"
echo "$PWD"/queues/rx-*
# A virtio card's interrupts belong to the PCI device above it.
if [ -e device/irq ]; then cd -P device; else cd -P device/..; fi
if [ -d msi_irqs ]; then cd msi_irqs && set -- *; else read -r irq <irq && set -- "$irq"; fi
for irq; do if [ -d "/proc/irq/$irq" ]; then echo "/proc/irq/$irq"/*/; fi; done
"""
# Finds the queue in an interrupt's name: eth0-TxRx-3, virtio1-input.3, mlx5_comp3@pci:0000:01:00.0.
QUEUE_NUMBER = re.compile(r"(?:[-.]|comp)(\d+)[@/]")
# Writes each value to its file, and logs the old one in $FLEXLAB_UNDO. On a real machine,
# session.sh restores the old values from there, even if the connection is lost.
WRITE = """
while [ $# -gt 0 ]; do
    old=$(cat "$1") && echo "$1 $old" >>"${FLEXLAB_UNDO:-/dev/null}" && echo "$2" >"$1"
    new=$(cat "$1") && echo "$1 $new"
    shift 2
done
"""


class Card(NamedTuple):
    directory: str
    queues: list[str]
    # Each interrupt's directory, and the number of the queue that it serves.
    interrupts: dict[str, int]


def card(machine: Machine) -> Card:
    """Returns the NIC that has the machine's address."""
    found = machine.run("sh", "-ec", FIND_CARD, machine.address).stdout
    directory, queues, *lines = found.splitlines()
    numbers = {"/".join(line.split("/")[:4]): QUEUE_NUMBER.search(line) for line in lines}
    return Card(directory, queues.split(), {i: int(n[1]) if n else 0 for i, n in numbers.items()})


def mask(cpus: Collection[int]) -> str:
    """Formats a CPU mask for the kernel, which reads at most 32 bits between commas."""
    bits = sum(1 << cpu for cpu in cpus)
    return ",".join(f"{bits >> low & 0xFFFFFFFF:x}" for low in range(max(cpus) // 32 * 32, -1, -32))


def _unpadded(value: str) -> str:
    """Strips the commas and the zeros with which the kernel pads a mask, for comparison."""
    return "".join(part.zfill(8) for part in value.split(",")).lstrip("0")


def write(machine: Machine, values: Mapping[str, str]) -> None:
    """Tries every file, and then raises CommandError if one does not read back as it should."""
    words = (word for pair in values.items() for word in pair)
    result = machine.run("sh", "-c", WRITE, "sh", *words, check=False)
    found = dict(line.partition(" ")[::2] for line in result.stdout.splitlines())
    for path, value in values.items():
        if _unpadded(now := found.get(path, "missing")) != _unpadded(value):
            raise CommandError(f"{path} is {now}, and not {value} as asked:\n{result.stderr}")
