"""The kernel's settings for where packets are handled and when. Any server can be given them."""

from collections.abc import Iterator, Set
from contextlib import contextmanager, suppress

from flexlab.backends.base import Machine
from flexlab.backends.settings import card, mask, write
from flexlab.errors import FlexlabError

ON_ANY_CORES = frozenset({"busy_poll", "defer_irqs"})
ON_SEVERAL_CORES = frozenset({"irq_first", "irq_last", "rps", "rps_others", "rfs"})
# A default has these switches only to make up for a NIC with one queue.
FOR_ONE_QUEUE = frozenset({"irq_last", "rps", "rps_others"})
SWITCHES = ON_ANY_CORES | ON_SEVERAL_CORES
EXCLUSIVE = (("irq_first", "irq_last"), ("rps", "rps_others"))

BUSY_POLL_US = 50
# With interrupts masked, a timer polls the NIC this often, until that many polls find nothing.
DEFER_NS, DEFER_POLLS = 200_000, 2
FLOWS = 32768


def settings(machine: Machine, switches: Set[str]) -> dict[str, str]:
    """Returns the value to write to each kernel file for these switches."""
    directory, queues, interrupts = card(machine)
    cores, taker = set(machine.cpus), machine.cpus[-1 if "irq_last" in switches else 0]

    values: dict[str, object] = {}
    if "busy_poll" in switches:
        values["/proc/sys/net/core/busy_poll"] = BUSY_POLL_US
    if "defer_irqs" in switches:
        values[f"{directory}/gro_flush_timeout"] = DEFER_NS
        values[f"{directory}/napi_defer_hard_irqs"] = DEFER_POLLS
    # rps_others has to know which core takes the interrupts.
    if switches & {"irq_first", "irq_last", "rps_others"}:
        values |= {f"{interrupt}/smp_affinity": mask({taker}) for interrupt in interrupts}
    if switches & {"rps", "rps_others"}:
        handlers = cores - {taker} if "rps_others" in switches else cores
        values |= {f"{queue}/rps_cpus": mask(handlers) for queue in queues}
    if "rfs" in switches:
        values["/proc/sys/net/core/rps_sock_flow_entries"] = FLOWS
        # The kernel would round each queue's share up to a power of two.
        share = FLOWS >> (len(queues).bit_length() - 1)
        values |= {f"{queue}/rps_flow_cnt": share for queue in queues}
    return {path: str(value) for path, value in values.items()}


@contextmanager
def applied(machine: Machine, switches: Set[str], log: list[str]) -> Iterator[None]:
    """Applies the switches, and restores the old values since the next run may share the boot."""
    if not switches:
        yield
        return
    new = settings(machine, switches)
    old = {path: machine.read(path).strip() for path in new}
    log.extend(f"# {path}: {new[path]}, from {old[path]}\n" for path in new)
    try:
        write(machine, new)
        yield
    except BaseException:
        # The machine may be gone, and the first error says why.
        with suppress(FlexlabError):
            write(machine, old)
        raise
    write(machine, old)
