"""`flexlab doctor`: what this host can do. It changes nothing but the record of the KVM probe."""

import os
import platform
import pwd
import re
import shutil
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from flexlab import backends
from flexlab.backends import taps
from flexlab.backends.base import Spec
from flexlab.backends.gem5 import process as gem5
from flexlab.build import Guest, build_guest, cache, host, kernel_source, mirrors, toolchain
from flexlab.errors import FlexlabError, GuestError
from flexlab.paths import cache_dir
from flexlab.run import provenance

NEEDED_GB = 8
CORES_FOR_FAIR_SWEEPS = 8
SUBUID = Path("/etc/subuid")


@dataclass(frozen=True)
class Finding:
    topic: str
    text: str
    remedy: str = ""  # how to fix it, or empty if all is well
    fatal: bool = False


def _system() -> Finding:
    release = platform.freedesktop_os_release()
    text = f"{release.get('PRETTY_NAME', 'unknown')} on {platform.machine()}"
    if platform.machine() != "x86_64":
        return Finding("system", text, "Use an x86-64 machine.", True)
    if not shutil.which("apt-get"):
        return Finding("system", text, host.WITHOUT_APT, True)
    tried = mirrors.host_release() in ("bookworm", "trixie")
    return Finding("system", text, "" if tried else "Only Debian 12 and 13 have been tried.")


def _toolchain() -> Finding:
    try:
        toolchain.check()
    except FlexlabError as error:
        return Finding("compilers", "no Debian root can be entered", str(error), True)
    if toolchain.is_the_host():
        return Finding("compilers", "the host's own, since it allows no namespaces")
    user = pwd.getpwuid(os.getuid())
    ranges = SUBUID.read_text() if SUBUID.exists() else ""
    if user.pw_uid and not re.search(rf"(?m)^({re.escape(user.pw_name)}|{user.pw_uid}):", ranges):
        ids = "100000-165535"
        remedy = f"sudo usermod --add-subuids {ids} --add-subgids {ids} {user.pw_name}"
        return Finding("compilers", f"{user.pw_name} has no range in {SUBUID}", remedy, True)
    return Finding("compilers", "Debian 12's, in a root of their own")


def _simulator(name: str, gives: str, guest: Guest) -> Finding:
    """Checks a simulator by booting it, since its plugin relies on QEMU's internals."""
    try:
        with backends.choose(name, guest).boot(Spec()):
            return Finding(name, gives)
    except GuestError as error:
        return Finding(name, error.reason, "The other backends do not need it.")


def _link() -> Finding:
    try:
        with ExitStack() as stack:
            (tap,) = taps.make(stack, [1])
    except FlexlabError as error:
        return Finding("link", "QEMU's own, which is slow", f"No tap device can be had: {error}")
    if not tap.in_kernel:
        return Finding("link", "tap devices", f"For a faster one, get access to {taps.VHOST}.")
    return Finding("link", "tap devices and vhost-net")


def _packages() -> Finding:
    if missing := host.missing_packages():
        remedy = f"Run `make guest`, or: {host.install_command(missing)}"
        return Finding("packages", f"missing {' '.join(missing)}", remedy, True)
    return Finding("packages", "all installed")


def _space() -> Finding:
    free_gb = shutil.disk_usage(cache_dir()).free / 1e9
    remedy = f"Free {NEEDED_GB} GB, or set FLEXLAB_CACHE to a larger disk."
    return Finding("cache", f"{cache_dir()}, {free_gb:.0f} GB free", remedy * (free_gb < NEEDED_GB))


def _cores() -> Finding:
    cores = provenance.host_cores()
    remedy = (
        f"Larger guests run, but are flagged. A full sweep wants {CORES_FOR_FAIR_SWEEPS} cores."
    )
    return Finding("cores", str(cores), remedy if cores < CORES_FOR_FAIR_SWEEPS else "")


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
    yield _simulator("cachesim", "instructions, misses and evictions", guest)
    yield _simulator("cyclesim", "modelled cycles", guest)
    if problem := backends.kvm_problem(guest, failure_kept_s=0):
        remedy = "For real time, use a host with hardware or nested virtualisation switched on."
        yield Finding("kvm", problem, remedy)
    else:
        yield Finding("kvm", "boots a guest")
        yield _link()


def _gem5() -> Finding:
    try:
        binary, version = gem5.find()
    except FlexlabError as error:
        return Finding("gem5", "not available", str(error).removeprefix("not run: "))
    return Finding("gem5", f"version {version} at {binary}", gem5.doubt(version))


def _findings() -> Iterator[Finding]:
    """Yields the findings. A fatal one about the system or its packages ends the checks."""
    for needed in (_system, _packages):
        yield (finding := needed())
        if finding.fatal:
            return
    yield from (_toolchain(), _space(), _cores())
    yield from _guest()
    yield _gem5()


def examine() -> bool:
    """Prints the findings. Returns false if this host cannot run guests as it is."""
    usable = True
    for finding in _findings():
        mark = "FAIL" if finding.fatal else "note" if finding.remedy else "ok"
        print(f"{mark:5} {finding.topic:9} {finding.text}")
        if finding.remedy:
            print(f"{'':15} {finding.remedy}")
        usable &= not finding.fatal
    return usable
