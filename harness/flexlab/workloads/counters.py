"""The guest kernel's own counts, which show whether FlexSC really ran."""

from collections import Counter

from flexlab.backends.base import Machine
from flexlab.records import Metrics
from flexlab.workloads.base import InvalidRunError, Trial

# Put before a command, to have its traps counted.
COUNT_TRAPS = ["sh", "-c", 'echo 1 >/proc/testbed/traps && exec "$@"', "sh"]


def _table(machine: Machine, path: str) -> Counter[str]:
    pairs = (line.split() for line in machine.read(path).splitlines())
    return Counter({name: int(value) for name, value in pairs})


def flexsc_stats(machine: Machine) -> Counter[str]:
    return _table(machine, "/proc/flexsc/stats")


def read(machine: Machine) -> Counter[str]:
    """Subtract two of these, and pass the difference to `to_metrics`."""
    return flexsc_stats(machine) + Counter(traps=_table(machine, "/proc/testbed/traps").total())


def calls(counts: Counter[str]) -> int:
    """Those that the program asked for, which leaves out flexsc_wait()."""
    return counts["traps"] + counts["posted"] - counts["waits"]


def to_metrics(counts: Counter[str], ops: int) -> Metrics:
    metrics: Metrics = {
        "posted_calls": counts["posted"],
        "trapped_calls": counts["traps"],
        "traps_per_op": counts["traps"] / ops,
    }
    if counts["executed"]:
        batches = sum(count for name, count in counts.items() if name.startswith("batches_of_"))
        metrics |= {
            "mean_batch": counts["posted"] / max(batches, 1),
            "parked_calls": counts["parked"],
            "handoffs": counts["handoffs"],
            "off_owner_share": counts["executed_off_owner"] / counts["executed"],
        }
    return metrics


def check_flexsc_use(trial: Trial, counts: Counter[str], at_least: int) -> None:
    if not trial.uses_flexsc:
        if counts["posted"]:
            raise InvalidRunError(f"the baseline posted {counts['posted']} calls")
    elif counts["not_executed"]:
        raise InvalidRunError(f"FlexSC fell back on {counts['not_executed']} calls")
    elif counts["executed"] < at_least:
        raise InvalidRunError(f"FlexSC ran {counts['executed']} calls, not {at_least} or more")
    elif trial.variant == "flexsc-paper" and counts["parked"]:
        raise InvalidRunError("calls were parked, which the published design never does")
