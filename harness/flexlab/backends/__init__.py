"""Backends: each knows one kind of machine, and no workload."""

from flexlab import ui
from flexlab.abilities import Abilities
from flexlab.backends.base import Backend, Options
from flexlab.backends.cachesim import CacheSim
from flexlab.backends.cyclesim import CycleSim
from flexlab.backends.gem5 import Gem5
from flexlab.backends.host import Host
from flexlab.backends.qemu import Kvm, Qemu, Tcg
from flexlab.backends.qemu import kvm_problem as kvm_problem
from flexlab.backends.ssh import Ssh
from flexlab.build import Guest
from flexlab.errors import FlexlabError, unknown

BACKENDS: dict[str, type[Backend]] = {
    kind.name: kind for kind in (Tcg, Kvm, CacheSim, CycleSim, Gem5, Ssh, Host)
}
# KVM where it works, and else emulation.
AUTO = "auto"
# How long a failed check of KVM is remembered. It may have come from one busy moment.
KVM_FAILURE_KEPT_S = 3600


def check_name(name: str) -> str:
    if name.lower() not in (*BACKENDS, AUTO):
        raise FlexlabError(unknown("backend", name, [*BACKENDS, AUTO]))
    return name.lower()


def kind_of(name: str) -> type[Backend]:
    """Returns a backend's class for planning. `auto` gives Tcg, which plans the same as Kvm."""
    return BACKENDS.get(check_name(name), Tcg)


def offered() -> dict[str, Abilities]:
    return {name: kind.abilities for name, kind in BACKENDS.items()}


def kvm_or(otherwise: str, guest: Guest) -> str:
    """Returns "kvm" if it works. Otherwise tells the user why not, and returns `otherwise`."""
    if not (problem := kvm_problem(guest, failure_kept_s=KVM_FAILURE_KEPT_S)):
        return Kvm.name
    ui.say(f"Using {otherwise}, not KVM: {problem}. `flexlab doctor` checks again.")
    return otherwise


def create(name: str, options: Options) -> Backend:
    if check_name(name) == AUTO:
        name = kvm_or(Tcg.name, options.guest())
    return kind_of(name).create(options)


def choose(name: str, guest: Guest) -> Qemu:
    """Returns the QEMU backend for `flexlab exec` and `flexlab shell`."""
    if not issubclass(kind_of(name), Qemu):
        raise FlexlabError(kind_of(name).not_interactive)
    if check_name(name) == AUTO:
        name = Tcg.name if kvm_problem(guest) else Kvm.name
    backend = create(name, Options(lambda: guest))
    assert isinstance(backend, Qemu)
    return backend
