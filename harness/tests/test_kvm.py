"""What of the kvm backend needs no KVM: the probe, and pinning."""

import os
from contextlib import contextmanager
from pathlib import Path

import pytest

from flexlab import backends
from flexlab.backends import pinning, qemu
from flexlab.backends.base import Spec
from flexlab.errors import GuestError


@pytest.fixture
def boots(monkeypatch, tmp_path):
    """Whether each probe to come will succeed."""
    outcomes = []

    @contextmanager
    def boot(self, spec):
        if not outcomes.pop(0):
            raise GuestError("the guest did not boot", "")
        yield

    (tmp_path / "device").touch()
    monkeypatch.setattr(qemu, "KVM_DEVICE", tmp_path / "device")
    monkeypatch.setattr(qemu, "cache_dir", lambda: tmp_path)
    monkeypatch.setattr(qemu.Kvm, "boot", boot)
    return outcomes


def test_a_failed_probe_is_told_and_then_forgotten(guest, boots, tmp_path, capsys):
    def an_hour_passes():
        (answer,) = tmp_path.glob("kvm/*")
        os.utime(answer, (0, answer.stat().st_mtime - backends.KVM_FAILURE_KEPT_S))

    boots += [False, True]
    for _ in range(2):
        assert backends.kvm_or("tcg", guest) == "tcg"
        assert "not KVM: /dev/kvm opens, but the guest did not boot" in capsys.readouterr().err
    for _ in range(2):
        an_hour_passes()
        assert backends.kvm_or("tcg", guest) == "kvm"


def test_guests_get_whole_cores_of_their_own(tmp_path):
    # Two packages whose CPUs alternate, with the sibling threads numbered last.
    for cpu in range(12):
        (topology := tmp_path / f"cpu{cpu}/topology").mkdir(parents=True)
        (topology / "physical_package_id").write_text(f"{cpu % 2}\n")
        (topology / "thread_siblings_list").write_text(f"{cpu % 6},{cpu % 6 + 6}\n")
    cores = pinning.whole_cores(range(12), tmp_path)
    assert pinning.share_out(cores, [2, 3]) == [[2, 4], [1, 3, 5]]
    assert pinning.share_out(cores, [4, 3]) == []
    assert pinning.whole_cores({0, 6, 8}, tmp_path) == [0, 8]


class NamedThreads(qemu.Kvm):
    accelerator = qemu.Tcg.accelerator


def test_virtual_cpus_are_pinned_where_the_record_says(guest):
    if len(pinning.whole_cores(os.sched_getaffinity(0))) < 2:
        pytest.skip("this host has one core")
    places = []
    with NamedThreads(guest).boot_pair(Spec(), Spec()) as pair:
        for machine in pair:
            names = Path(f"/proc/{machine.pid}/task").glob("*/comm")
            (task,) = (name.parent for name in names if name.read_text().startswith("CPU "))
            (place,) = os.sched_getaffinity(int(task.name))
            assert machine.description.endswith(f"on the host's CPUs {place}")
            places.append(place)
    assert places[0] != places[1]
