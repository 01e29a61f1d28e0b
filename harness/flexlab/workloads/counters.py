"""The guest kernel's own counts, which show whether FlexSC really ran."""

import functools
import json
import re
from collections import Counter
from typing import Any

from flexlab.backends.base import Machine
from flexlab.build import toolchain
from flexlab.records import Metrics
from flexlab.variants import CHOICES, SOCKETS, TOO_LIGHT
from flexlab.workloads.base import STATS, InvalidRunError, Trial

# Put before a command, to have its traps counted.
COUNT_TRAPS = ["sh", "-c", 'echo 1 >/proc/testbed/traps && exec "$@"', "sh"]
TRAPPED = "trapped_"
CALL_NUMBERS = "usr/include/x86_64-linux-gnu/asm/unistd_64.h"
FEW_CALLS = "its threads made too few calls through libc"
ONE_THREAD = "it has one thread"
# By number alone, so a read, write or close of a file counts too. lighttpd reads files with pread.
SOCKET_CALLS = {
    **{"read": 0, "write": 1, "close": 3, "poll": 7, "ioctl": 16, "readv": 19, "writev": 20},
    **{"select": 23, "sendfile": 40, "socket": 41, "connect": 42, "accept": 43, "sendto": 44},
    **{"recvfrom": 45, "sendmsg": 46, "recvmsg": 47, "shutdown": 48, "getsockname": 51},
    **{"getpeername": 52, "setsockopt": 54, "getsockopt": 55, "fcntl": 72, "epoll_wait": 232},
    **{"epoll_ctl": 233, "pselect6": 270, "ppoll": 271, "splice": 275, "epoll_pwait": 281},
    **{"accept4": 288, "epoll_pwait2": 441, "flexsc_wait": 1001},
}


def _table(machine: Machine, path: str) -> Counter[str]:
    pairs = (line.split() for line in machine.read(path).splitlines())
    return Counter({name: int(value) for name, value in pairs})


def flexsc_stats(machine: Machine) -> Counter[str]:
    return _table(machine, "/proc/flexsc/stats")


def read(machine: Machine) -> Counter[str]:
    """Subtract two of these, and pass the difference to `to_metrics`."""
    traps = _table(machine, "/proc/testbed/traps")
    on_sockets = sum(traps[str(number)] for number in SOCKET_CALLS.values())
    each = Counter({f"{TRAPPED}{number}": count for number, count in traps.items()})
    return flexsc_stats(machine) + each + Counter(traps=traps.total(), socket_traps=on_sockets)


@functools.cache
def _call_names() -> dict[str, str]:
    defined = re.findall(r"#define __NR_(\w+) (\d+)", (toolchain.root() / CALL_NUMBERS).read_text())
    return {number: name for name, number in defined} | {
        "1000": "flexsc_register",
        "1001": "flexsc_wait",
    }


def trapped_by_name(counts: Counter[str], ops: int) -> dict[str, float]:
    """For each operation, the commonest first."""
    numbers = (
        (name.removeprefix(TRAPPED), n) for name, n in counts.most_common() if TRAPPED in name
    )
    return {_call_names().get(number, number): round(n / ops, 4) for number, n in numbers}


def calls(counts: Counter[str]) -> int:
    """Those that the program asked for, which leaves out flexsc_wait()."""
    return counts["traps"] + counts["posted"] - counts["waits"]


def to_metrics(counts: Counter[str], ops: int) -> Metrics:
    metrics: Metrics = {
        "posted_calls": counts["posted"],
        "trapped_calls": counts["traps"],
        "traps_per_op": counts["traps"] / ops,
        "socket_traps": counts["socket_traps"] / ops,
    }
    if counts["sockets_exposed"]:
        metrics |= {name: counts[name] for name in ("ring_sends", "ring_receives")}
    if counts["executed"]:
        batches = sum(count for name, count in counts.items() if name.startswith("batches_of_"))
        metrics |= {
            "mean_batch": counts["posted"] / max(batches, 1),
            "parked_calls": counts["parked"],
            "handoffs": counts["handoffs"],
            "off_owner_share": counts["executed_off_owner"] / counts["executed"],
        }
    return metrics


def launcher_lines(trial: Trial) -> list[dict[str, Any]]:
    """What each process under a launcher says of itself."""
    text = trial.server.read(STATS) if trial.keeps_stats else ""
    return [json.loads(line) for line in text.splitlines() if line.strip()]


def check_flexsc_use(trial: Trial, counts: Counter[str], at_least: int) -> None:
    """A launcher may leave a load to trap, if it says that this was its choice."""
    if not trial.uses_flexsc:
        if counts["posted"] or counts["sockets_exposed"]:
            used = counts["posted"] + counts["sockets_exposed"]
            raise InvalidRunError(f"the baseline posted {used} calls")
        return
    # FlexSC-Threads makes a call on a file such as one in /proc at home, by design.
    if fallbacks := counts["not_executed"] - counts["sent_home"]:
        raise InvalidRunError(f"FlexSC fell back on {fallbacks} calls")
    if trial.variant == "flexsc-paper" and counts["parked"]:
        raise InvalidRunError("calls were parked, which the published design never does")

    if trial.variant.startswith(SOCKETS):
        # A connection's first request is often read before any epoll has reported it.
        enough = counts["sockets_exposed"] > 0 and counts["ring_receives"] >= at_least // 2
        lack = f"loans served {counts['ring_receives']} of {at_least} requests"
    else:
        enough = counts["executed"] >= at_least
        lack = f"FlexSC ran {counts['executed']} calls, not {at_least} or more"
    if enough:
        return
    reasons = sorted({line["reason"] for line in launcher_lines(trial)} - {""})
    if not (chosen := [reason for reason in CHOICES if reason in reasons]):
        raise InvalidRunError("; ".join([lack, *reasons]))
    trial.flags.append(f"{lack}, since {chosen[0]}")


def explain_use(trial: Trial, counts: Counter[str], ops: int) -> None:
    """For a program of the user's own, in which a launcher may find nothing to do."""
    trial.trapped = trapped_by_name(counts, ops)
    if not trial.uses_flexsc:
        return
    # A script that starts the server has lines too, so the busiest process speaks.
    lines = sorted(launcher_lines(trial), key=lambda line: (line["posted_calls"], line["waits"]))
    if not lines:
        raise InvalidRunError("the launcher's library was not loaded")
    used = counts["executed"] + counts["ring_receives"] + counts["ring_sends"]
    # A launcher posts some calls to learn that the load is light.
    rested = lines[-1]["reason"] == TOO_LIGHT and used < counts["traps"]
    if used < ops / 2 or not used or rested:
        idle = all(line["reason"] == ONE_THREAD for line in lines)
        told = [line["reason"] for line in lines if line["reason"] not in ("", ONE_THREAD)]
        several = "each of its processes has one thread" if len(lines) > 1 else ONE_THREAD
        trial.why_not = (
            several if idle else told[-1] if told else "few of its calls could be posted"
        )
        trial.flags.append(f"FlexSC served {used} calls of {ops} operations: {trial.why_not}")
