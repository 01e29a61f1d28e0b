"""The kernel's settings for where packets are handled and when. Any server can be given them."""

from collections.abc import Iterator, Set
from contextlib import contextmanager, suppress

from flexlab.backends.base import Machine
from flexlab.errors import FlexlabError

ON_ANY_CORES = frozenset({"busy_poll", "defer_irqs"})
ON_SEVERAL_CORES = frozenset({"irq_first", "irq_last", "rps", "rps_others", "rfs"})
SWITCHES = ON_ANY_CORES | ON_SEVERAL_CORES
EXCLUSIVE = (("irq_first", "irq_last"), ("rps", "rps_others"))

BUSY_POLL_US = 50
# With interrupts masked, a timer polls the card this often, until that many polls find nothing.
DEFER_NS, DEFER_POLLS = 200_000, 2
FLOWS = 32768

# Prints the directory of the card that has an address, its receive queues, and its interrupts.
FIND_CARD = """
set -- $(ip -o address show to "$0")
cd "/sys/class/net/${2:?no card has this address}"
echo "$PWD"
echo "$PWD"/queues/rx-*
# A virtio card's interrupts belong to the PCI device above it.
if [ -e device/irq ]; then cd -P device; else cd -P device/..; fi
if [ -d msi_irqs ]; then cd msi_irqs && set -- *; else read -r irq <irq && set -- "$irq"; fi
for irq; do if [ -d "/proc/irq/$irq" ]; then echo "/proc/irq/$irq"; fi; done
"""
WRITE = 'while [ $# -gt 0 ]; do echo "$2" >"$1" || failed=1; shift 2; done; exit ${failed:-0}'


def _mask(cores: Set[int]) -> str:
    """The kernel reads at most 32 bits between commas."""
    bits = sum(1 << core for core in cores)
    return ",".join(
        f"{bits >> low & 0xFFFFFFFF:x}" for low in range(max(cores) // 32 * 32, -1, -32)
    )


def settings(machine: Machine, switches: Set[str]) -> dict[str, str]:
    """What to write to which file."""
    found = machine.run("sh", "-ec", FIND_CARD, machine.address).stdout
    card, queue_line, *interrupts = found.splitlines()
    queues, cores = queue_line.split(), set(range(machine.spec.cores))
    taker = max(cores) if "irq_last" in switches else 0

    values: dict[str, object] = {}
    if "busy_poll" in switches:
        values["/proc/sys/net/core/busy_poll"] = BUSY_POLL_US
    if "defer_irqs" in switches:
        values[f"{card}/gro_flush_timeout"] = DEFER_NS
        values[f"{card}/napi_defer_hard_irqs"] = DEFER_POLLS
    # rps_others has to know which core takes the interrupts.
    if switches & {"irq_first", "irq_last", "rps_others"}:
        values |= {f"{interrupt}/smp_affinity": _mask({taker}) for interrupt in interrupts}
    if switches & {"rps", "rps_others"}:
        handlers = cores - {taker} if "rps_others" in switches else cores
        values |= {f"{queue}/rps_cpus": _mask(handlers) for queue in queues}
    if "rfs" in switches:
        values["/proc/sys/net/core/rps_sock_flow_entries"] = FLOWS
        values |= {f"{queue}/rps_flow_cnt": FLOWS // len(queues) for queue in queues}
    return {path: str(value) for path, value in values.items()}


def _write(machine: Machine, values: dict[str, str]) -> None:
    machine.run("sh", "-c", WRITE, "sh", *(word for pair in values.items() for word in pair))


@contextmanager
def applied(machine: Machine, switches: Set[str], log: list[str]) -> Iterator[None]:
    """Puts the old values back, since the next run may have the same boot."""
    if not switches:
        yield
        return
    new = settings(machine, switches)
    old = {path: machine.read(path).strip() for path in new}
    log.extend(f"# {path}: {new[path]}, from {old[path]}\n" for path in new)
    try:
        _write(machine, new)
        yield
    except BaseException:
        # The machine may be gone, and the first error says why.
        with suppress(FlexlabError):
            _write(machine, old)
        raise
    _write(machine, old)
