"""`flexlab doctor`: what this host can do. It changes nothing but the record of the KVM probe."""

import platform
import shutil
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from flexlab import backends, provenance
from flexlab.backends.gem5 import process as gem5
from flexlab.build import build_guest, cache, host, kernel_source
from flexlab.errors import FlexlabError
from flexlab.paths import cache_dir

NEEDED_GB = 8
CORES_FOR_FAIR_SWEEPS = 8


@dataclass(frozen=True)
class Finding:
    topic: str
    text: str
    mend: str = ""  # empty if all is well
    fatal: bool = False


def _system() -> Finding:
    release = platform.freedesktop_os_release()
    text = f"{release.get('PRETTY_NAME', 'unknown')} on {platform.machine()}"
    if platform.machine() != "x86_64" or release.get("ID") != "debian":
        return Finding("system", text, "Use Debian 12 on x86-64. A container will do.", True)
    untested = release.get("VERSION_ID") != "12"
    return Finding("system", text, "The memcached patch is for Debian 12's." if untested else "")


def _packages() -> Finding:
    if missing := host.missing_packages():
        mend = f"Run `make guest`, or: {host.install_command(missing)}"
        return Finding("packages", f"missing {' '.join(missing)}", mend, True)
    return Finding("packages", "all installed")


def _space() -> Finding:
    free_gb = shutil.disk_usage(cache_dir()).free / 1e9
    mend = f"Free {NEEDED_GB} GB, or set FLEXLAB_CACHE to a larger disk."
    return Finding(
        "cache", f"{cache_dir()}, {free_gb:.0f} GB free", mend if free_gb < NEEDED_GB else ""
    )


def _cores() -> Finding:
    cores = provenance.host_cores()
    mend = f"Larger guests run, but are flagged. A full sweep wants {CORES_FOR_FAIR_SWEEPS} cores."
    return Finding("cores", str(cores), mend if cores < CORES_FOR_FAIR_SWEEPS else "")


def _guest() -> Iterator[Finding]:
    try:
        with cache.without_building():
            guest = build_guest()
    except FlexlabError as error:
        yield Finding("guest", str(error), "Run `make guest`.")
        exists = "exists" if Path("/dev/kvm").exists() else "does not exist"
        yield Finding("kvm", f"/dev/kvm {exists}", "Only a boot will tell. Ask again once built.")
        return

    yield Finding("guest", f"Linux {guest.release} from {kernel_source.chosen()}")
    yield Finding("tcg", "exact counts, emulated time")
    yield Finding("cachesim", "instructions, misses and evictions")
    yield Finding("cyclesim", "modelled cycles")
    if problem := backends.kvm_problem(guest, probe_again=True):
        mend = "For real time, use a host with hardware or nested virtualisation switched on."
        yield Finding("kvm", problem, mend)
    else:
        yield Finding("kvm", "boots a guest")


def _gem5() -> Finding:
    try:
        binary, version = gem5.find()
    except FlexlabError as error:
        return Finding("gem5", "not available", str(error).removeprefix("not run: "))
    return Finding("gem5", f"version {version} at {binary}")


def _findings() -> Iterator[Finding]:
    yield (system := _system())
    if not system.fatal:
        yield from (_packages(), _space(), _cores())
        yield from _guest()
        yield _gem5()


def examine() -> bool:
    """Prints the findings. Returns false if this host cannot run guests as it is."""
    usable = True
    for finding in _findings():
        mark = "FAIL" if finding.fatal else "note" if finding.mend else "ok"
        print(f"{mark:5} {finding.topic:9} {finding.text}")
        if finding.mend:
            print(f"{'':15} {finding.mend}")
        usable &= not finding.fatal
    return usable
