"""What the kernel, the libraries and the machine count, which shows whether FlexSC really ran."""

import functools
import json
import re
from collections import Counter
from typing import Any

from flexlab import variants
from flexlab.backends.base import CommandError, Machine
from flexlab.build import toolchain
from flexlab.model import profiles, tallies
from flexlab.model.caveats import LIGHT_LOAD, UNUSED, Caveat
from flexlab.model.records import Metrics
from flexlab.model.tallies import Tallies
from flexlab.workloads.base import InvalidRunError, Measurement, Trial

# The file for the libraries' statistics. Any user may write it, since servers give up root.
STATS = "/tmp/flexlab-stats"
TRAPS, TRAPPED = "/proc/testbed/traps", "trapped_"
CALL_NUMBERS = "usr/include/x86_64-linux-gnu/asm/unistd_64.h"
# With these reason codes, a library says that it chose to let calls trap.
CHOICES = ("light_load", "gave_way")
BY_DESIGN = (*CHOICES, "few_calls")
# Calls that count as socket calls. Only the name is known, so a read, write or close of a file
# counts too. lighttpd reads files with pread, which does not.
SOCKET_CALLS = re.compile(
    r"(read|write)v?|close|ioctl|fcntl|splice|socket|connect|shutdown|accept4?|send(file|to|msg)"
    r"|recv(from|msg)|[gs]etsockopt|get(sock|peer)name|p?poll|p?select6?|epoll_(ctl|p?wait2?)"
    r"|flexsc_wait"
)


@functools.cache
def _call_names() -> dict[str, str]:
    defined = re.findall(r"#define __NR_(\w+) (\d+)", (toolchain.root() / CALL_NUMBERS).read_text())
    return {n: name for name, n in defined} | {"1000": "flexsc_register", "1001": "flexsc_wait"}


def watching(trial: Trial) -> list[str]:
    """The start of a command that runs as the variant says, with its calls counted."""
    count = f"echo 1 >{TRAPS} && " if trial.server.counts_calls else ""
    script = f'{count}install -m 666 /dev/null {STATS} && exec env FLEXSC_STATS={STATS} "$@"'
    return ["sh", "-c", script, "sh", *variants.get(trial.variant).environment]


def _table(machine: Machine, path: str) -> Counter[str]:
    pairs = (line.split() for line in machine.read(path).splitlines())
    return Counter({name: int(value) for name, value in pairs})


def flexsc_stats(machine: Machine) -> Counter[str]:
    return _table(machine, "/proc/flexsc/stats")


def _lines(machine: Machine) -> list[dict[str, Any]]:
    """Returns the statistics that each process wrote, the busiest last."""
    try:
        lines = [json.loads(line) for line in machine.read(STATS).splitlines() if line.strip()]
    except CommandError:
        return []
    return sorted(lines, key=lambda line: (line["posted_calls"], line["waits"]))


def read(machine: Machine) -> Counter[str]:
    """Our kernel's counts. Subtract two of these, and pass the difference to `use`."""
    if not machine.counts_calls:
        return Counter()
    traps = {_call_names().get(n, n): count for n, count in _table(machine, TRAPS).items()}
    on_sockets = sum(count for name, count in traps.items() if SOCKET_CALLS.fullmatch(name))
    each = Counter({TRAPPED + name: count for name, count in traps.items()})
    return flexsc_stats(machine) + each + Counter(traps=each.total(), socket_traps=on_sockets)


def calls(counts: Counter[str]) -> int:
    """Returns the calls that the program asked for, trapped or posted, without flexsc_wait()."""
    return counts["traps"] + counts["posted"] - counts["waits"]


def _metrics(counts: Counter[str], ops: int) -> Metrics:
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


def _check_kernel(variant: variants.Variant, counts: Counter[str]) -> None:
    if not variant.uses_flexsc or variant.engine != "kernel":
        if used := counts["posted"] + counts["sockets_exposed"]:
            raise InvalidRunError(f"{used} calls were posted to the kernel, and none should be")
    # Calls that the kernel sends back to their own thread, such as those on a file in /proc, are
    # not fallbacks.
    elif fallbacks := counts["not_executed"] - counts["sent_home"]:
        raise InvalidRunError(f"FlexSC fell back on {fallbacks} calls")
    elif counts["parked"] and not variant.parks:
        raise InvalidRunError("calls were parked, which the published design never does")


def _why_little(lines: list[dict[str, Any]]) -> Caveat:
    """Returns why FlexSC ran few calls, as the busiest process that has a reason gives it.

    There may be several processes, since a script that starts the server writes statistics too.
    """
    told = [line for line in lines if line.get("reason_code") not in (None, "", "one_thread")]
    if told:
        return Caveat(UNUSED + told[-1]["reason_code"], told[-1]["reason"])
    if all(line.get("reason_code") for line in lines):
        each = "each of its processes" if len(lines) > 1 else "it"
        return Caveat(f"{UNUSED}one_thread", f"{each} has one thread")
    return Caveat(UNUSED, "few of its calls could be posted")


def use(trial: Trial, counts: Counter[str], ops: int, least: int | None) -> Measurement:
    """Raises InvalidRunError unless the variant's engine ran `least` calls, or chose not to.

    With `least` None, FlexSC may find nothing to do, and the result's caveat then says why.
    """
    variant, in_kernel = variants.get(trial.variant), trial.server.counts_calls
    _check_kernel(variant, counts)
    metrics = _metrics(counts, ops) if in_kernel else {}
    trapped = {
        name.removeprefix(TRAPPED): round(count / ops, 4)
        for name, count in counts.most_common()
        if name.startswith(TRAPPED) and least is None
    }
    if not variant.uses_flexsc:
        return Measurement(metrics, trapped=trapped)

    lines = _lines(trial.server)
    served = counts["executed"] + counts["ring_receives"] + counts["ring_sends"]
    if variant.engine != "kernel" or not in_kernel:
        # These counts run from the program's start, so they include its warm-up.
        own = [line for line in lines if line["engine"] == variant.engine]
        served = metrics["posted_calls"] = sum(line["posted_calls"] for line in own)
        metrics["mean_batch"] = served / max(sum(line["waits"] for line in own), 1)
    elif variant.launcher == variants.SOCKETS and least:
        # Half of `least` will do, since a connection's first request is often read before any epoll
        # has reported it.
        served = 2 * counts["ring_receives"] + 1

    why = _why_little(lines)
    # A launcher posts some calls to learn that the load is light.
    rested = least is None and why.code == LIGHT_LOAD and served < counts["traps"]
    if served >= (max(ops / 2, 1) if least is None else least) and not rested:
        return Measurement(metrics, trapped=trapped)
    if least is None and not lines:
        raise InvalidRunError("the launcher's library was not loaded")
    if least is not None and not why.code.endswith(CHOICES):
        reasons = sorted({line.get("reason", "") for line in lines} - {""})
        lack = f"FlexSC ran {served} calls on the {variant.engine} engine, not {least} or more"
        raise InvalidRunError("; ".join([lack, *reasons]))
    return Measurement(metrics, caveats=[why], trapped=trapped)


def of_functions(machine: Machine) -> Measurement:
    """Returns the counts by function. Call it before the programs exit, or they get no names."""
    profile = machine.take_profile()
    return Measurement(dict(profiles.overheads(profile)) if profile else {}, profile=profile)


def of_region(trial: Trial, cores: Tallies, ops: float, calls: int | None) -> Measurement:
    """What the machine counted between two marks, in `ops` operations and `calls` system calls."""
    trial.log.extend(filter(None, [trial.server.counter_output]))
    noted = Measurement(caveats=list(trial.server.counter_caveats))
    if not cores:
        return noted
    trial.log.append(tallies.as_text(cores))
    if not (metrics := tallies.to_metrics(cores)).get("user_instructions"):
        raise InvalidRunError("no mark began a region to measure")
    for mode in tallies.MODES:
        for unit, count in (("op", ops), ("call", calls)):
            if count and (instructions := metrics.get(f"{mode}_instructions")) is not None:
                metrics[f"{mode}_instructions_per_{unit}"] = instructions / count
    return noted | of_functions(trial.server) | Measurement(metrics)
