"""Backends: each knows one kind of machine, and no workload."""

import os
from pathlib import Path
from typing import TYPE_CHECKING

from flexlab import ui
from flexlab.backends.base import Backend, Spec
from flexlab.backends.cachesim import CacheSim
from flexlab.backends.gem5 import LIMIT_S, Gem5
from flexlab.backends.qemu import QEMU, Kvm, Qemu, Tcg
from flexlab.backends.ssh import Ssh
from flexlab.build import Guest, cache
from flexlab.errors import FlexlabError, GuestError, unknown
from flexlab.paths import cache_dir, write_atomically

if TYPE_CHECKING:
    from flexlab.hardware import Hardware

BACKENDS: dict[str, type[Backend]] = {
    Tcg.name: Tcg,
    Kvm.name: Kvm,
    CacheSim.name: CacheSim,
    Gem5.name: Gem5,
    Ssh.name: Ssh,
}

KVM_PROBE_LIMIT_S = 8.0


def kvm_problem(guest: Guest, *, probe_again: bool = False) -> str:
    """Why KVM cannot be used, or "" if it can.

    /dev/kvm can exist, open and still never run a guest, so only a boot will tell. The answer is
    kept until the host reboots.
    """
    if not Path("/dev/kvm").exists():
        return "/dev/kvm does not exist"
    if not os.access("/dev/kvm", os.R_OK | os.W_OK):
        return "/dev/kvm is not accessible; join the group that owns it"

    boot_id = Path("/proc/sys/kernel/random/boot_id").read_text()
    answer = cache_dir() / "kvm" / cache.key(boot_id, QEMU)
    if probe_again or not answer.exists():
        ui.say("Checking whether KVM boots a guest")
        problem = ""
        try:
            with Kvm(guest, boot_limit_s=KVM_PROBE_LIMIT_S).boot(Spec()):
                pass
        except GuestError as error:
            problem = f"/dev/kvm opens, but {error.reason}"
        write_atomically(answer, problem.encode())
    return answer.read_text()


def check_name(name: str) -> str:
    if name.lower() not in (*BACKENDS, "auto"):
        raise FlexlabError(unknown("backend", name, [*BACKENDS, "auto"]))
    return name.lower()


def choose(name: str, guest: Guest, hardware: "Hardware | None" = None) -> Qemu:
    """`hardware` is what a simulator models, if not the papers' machine."""
    name = check_name(name)
    if name == "gem5":
        raise FlexlabError("gem5 is not interactive. Use an experiment with the command workload.")
    if name == "ssh":
        raise FlexlabError("the ssh backend only runs experiments. Log in with ssh itself.")
    if name == "cachesim":
        # Only now, since importing pydantic would slow `flexlab exec` down.
        from flexlab.hardware import load

        return CacheSim(guest, hardware or load())
    if name == "tcg":
        return Tcg(guest)
    problem = kvm_problem(guest)
    if not problem:
        return Kvm(guest)
    if name == "kvm":
        raise FlexlabError(f"the kvm backend does not work here: {problem}. Use --backend tcg.")
    return Tcg(guest)


def for_measuring(
    name: str,
    guest: Guest,
    hardware: "Hardware",
    limit_s: float = LIMIT_S,
    trace_functions: bool = False,
) -> Backend:
    """Also gives the backends that `exec` and `shell` cannot use."""
    if check_name(name) == "gem5":
        return Gem5(guest, hardware, limit_s, trace_functions)
    return choose(name, guest, hardware)
