"""Finds the machine of a run or a point, and measures this one when it is asked for as `host`."""

import functools
import json
import platform
import re
from collections.abc import Callable
from pathlib import Path
from statistics import median

import tomli_w

from flexlab import ui
from flexlab.backends import pinning
from flexlab.backends.base import Backend
from flexlab.backends.host import Host
from flexlab.build import cache, toolchain, userspace
from flexlab.errors import FlexlabError
from flexlab.model import hardware
from flexlab.model.experiment import Params
from flexlab.model.hardware import Hardware, Keys
from flexlab.workloads.micro import calibration

TRIES = 9
# The cycles that mitigations add to a trap on each machine, as osdi10-modeswitch measures them.
MITIGATION_CYCLES = {"nehalem": 355, "zen4": 120}


def _caches() -> Keys:
    found = pinning.caches(pinning.read_here)
    if missing := sorted({"l1i", "l1d", "l2", "l3"} - found.keys()):
        raise FlexlabError(f"Linux does not describe {missing[0]}. Write a machine file instead.")
    return found


def _measured(key: str, *argv: str) -> float:
    ours = userspace.build("release") / "usr"
    variables = {"PATH": f"{ours}/bin:/usr/bin", "LD_LIBRARY_PATH": f"{ours}/lib"}
    printed = [json.loads(toolchain.run(*argv, env=variables)) for _ in range(TRIES)]
    return float(median(each[key] / each.get("calls", 1) for each in printed))


def _speeds(machine: Hardware, nearest: str) -> Keys:
    """Measures the clock, latencies and trap, scaling TSC counts to the core's clock."""
    ghz = _measured("ghz", "latency", "clock")
    scale = ghz / _measured("tsc_ghz", "latency", "clock")
    found: Keys = {"ghz": round(ghz, 1)}
    for level, argv in calibration.chases(machine, flushes=True).items():
        # The areas for L3 and memory also miss the first-level TLB, so that cost is taken off.
        for_tlb = machine.costs.second_tlb * (level in ("l3", "memory"))
        cycles = round(scale * _measured("cycles", *argv)) - for_tlb
        found |= {"memory_cycles": cycles} if level == "memory" else {level: {"cycles": cycles}}
    trap = round(scale * _measured("cycles", "flexbench", "trap", "64", "0.02"))
    trap -= MITIGATION_CYCLES[nearest] * (Host.abilities.mitigations == "on")
    return found | {"trap_cycles": max(trap, machine.costs.entry_code)}


@functools.cache
def _host() -> Path:
    """Returns this machine's file. It is measured once and cached, so that a run can resume."""
    text = Path("/proc/cpuinfo").read_text()
    cpu = dict(re.findall(r"^(model name|cpu family|model|flags)\s*: (.*)", text, re.MULTILINE))
    nearest = "zen4" if "avx2" in cpu["flags"].split() else hardware.DEFAULT
    title = (
        f"{cpu['model name']} (family {cpu['cpu family']}, model {cpu['model']}){hardware.MEASURED}"
    )
    known = hardware.merged(hardware.load(nearest).model_dump(), _caches() | {"title": title})

    def make(out: Path) -> None:
        ui.say("Measuring this machine's clock, latencies and trap")
        speeds = _speeds(hardware.validated(known, "this machine's caches"), nearest)
        whole = hardware.validated(hardware.merged(known, speeds), "this machine, as measured")
        (out / "host.toml").write_text(tomli_w.dumps(whole.model_dump()))

    key = cache.key(repr(known), platform.release(), str(Host.abilities.mitigations))
    return cache.artefact("host-machine", key, make) / "host.toml"


def load(name: str, directory: Path = Path()) -> Hardware:
    return hardware.load(name, directory, _host)


def at(
    point: Params,
    usual: Hardware,
    directory: Path,
    as_modelled: Callable[[Hardware], Hardware] = Backend.as_modelled,
) -> Hardware:
    """Returns a point's machine. Its parameter `machine` is a name, or a file in `directory`."""
    base = load(str(point["machine"]), directory) if "machine" in point else usual
    data = as_modelled(base).model_dump()
    for name in (name for name in point if name.startswith("machine.")):
        *table, key = name.split(".")[1:]
        data = hardware.merged(
            data, {table[0]: {key: point[name]}} if table else {key: point[name]}
        )
    machine = hardware.validated(data, "sweeps.machine")
    for name in (name for name in point if machine.is_inert(name.partition("machine.")[2])):
        raise FlexlabError(f"sweeps.{name} has no effect on {machine.title}")
    return machine
