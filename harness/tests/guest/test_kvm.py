"""The kvm backend. Most of it needs no KVM, and for the rest an emulated guest can have one."""

import json
import os
import re
import shlex
import socket
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest
from debian import unpacked

from flexlab import backends
from flexlab.backends import pinning, qemu, taps
from flexlab.backends.base import Spec
from flexlab.backends.cachesim import own_qemu
from flexlab.backends.ssh.machine import wire_busy_s
from flexlab.build import commands, kernel_source, mirrors, simulators, toolchain
from flexlab.build.kernel import build as build_kernel
from flexlab.errors import FlexlabError, GuestError
from flexlab.paths import PROJECT, cache_dir
from flexlab.run import catalogue, provenance, runner
from flexlab.run.plan import runs_of
from flexlab.workloads.server import await_listening

BIN = Path(sys.executable).parent
# The emulator does not tell KVM of a guest's XSETBV, so a guest would find XSAVE inconsistent.
WITH_KVM = "EPYC,+svm,+npt,-xsave"
# QEMU 7.2 translates libc anew for each address that it is mapped at, and searches a page's
# translations at each store. With its usual 1 GB of them, clearing a dead guest's pages takes long.
EMULATOR = "tcg,thread=multi,tb-size=64"
MODULES = ["virtio_pci", "9pnet_virtio", "9p", "overlay", "kvm-amd", "vhost-net", "bridge"]
EXPERIMENT = """
workload = "memcached"
variants = ["epoll", "flexsc"]
sweeps = { concurrency = 16 }
profiles.quick = { repeats = 1, seconds = 2 }
"""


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


class NamedThreads(qemu.Kvm):
    accelerator = qemu.Tcg.accelerator


def test_virtual_cpus_are_pinned_where_the_record_says(guest):
    if len(pinning.own_cores()) < 2:
        pytest.skip("this host has one core")
    places = []
    with NamedThreads(guest).boot_pair(Spec(), Spec()) as pair:
        for machine in pair:
            names = Path(f"/proc/{machine.process.pid}/task").glob("*/comm")
            (task,) = (name.parent for name in names if name.read_text().startswith("CPU "))
            (place,) = os.sched_getaffinity(int(task.name))
            assert machine.description.endswith(f"on the host's CPUs {place}")
            places.append(place)
    assert places[0] != places[1]
    with NamedThreads(guest).boot(Spec()) as alone:
        assert alone.description.endswith(f"on the host's CPUs {places[1]}")


def test_the_link_has_a_queue_for_each_core_and_leads_nowhere_else(guest, monkeypatch):
    with ExitStack() as stack:
        try:
            taps.make(stack, [1])
        except FlexlabError as error:
            pytest.skip(f"this user can have no tap device: {error}")
    # vhost needs KVM's interrupts.
    monkeypatch.setattr(taps, "VHOST", Path("/absent"))
    devices = socket.if_nameindex()
    with NamedThreads(guest).boot_pair(Spec(2), Spec()) as (server, client):
        assert server.run("ls", "/sys/class/net/eth0/queues").stdout.count("rx-") == 2
        before = server.link_busy_s()
        sink = server.start(["sh", "-c", "nc -dl 9 | wc -c"])
        assert await_listening(server, sink, 9)
        client.run("sh", "-c", f"head -c 10000000 /dev/zero | nc -N {server.address} 9")
        assert sink.wait().stdout == "10000000\n"
        main_thread = str(server.process.pid)
        assert server.link_busy_s()[main_thread] > before[main_thread]
        assert socket.if_nameindex() == devices


def test_without_taps_the_slow_link_is_used_and_named(guest, monkeypatch, capsys):
    monkeypatch.setattr(taps, "IN_NAMESPACE", ["sh", "-c", "echo not permitted >&2; exit 1"])
    with NamedThreads(guest).boot_pair(Spec(), Spec()) as (server, _):
        assert "-netdev socket," in server.description
    assert "slow link, since no tap device can be had: not permitted" in capsys.readouterr().err


def test_a_run_that_the_link_held_back_is_flagged(guest, tmp_path, monkeypatch):
    monkeypatch.setattr(qemu.KvmMachine, "link_busy_s", lambda self: {"out": time.monotonic()})
    monkeypatch.setattr(taps, "VHOST", Path("/absent"))
    (tmp_path / "mine.toml").write_text(EXPERIMENT.replace(', "flexsc"', ""))
    plan = runner.Plan(catalogue.resolve([str(tmp_path / "mine.toml")]), "quick", tmp_path)
    assert runner.run(plan, lambda _: NamedThreads(guest)) == 0
    assert "link saturated" in json.loads((tmp_path / "samples.jsonl").read_text())["flags"]


def test_at_full_speed_memcached_has_room_for_the_keys_in_use(guest, tmp_path):
    (tmp_path / "mine.toml").write_text(EXPERIMENT.replace("16", "1024"))
    run = runs_of(*catalogue.resolve([str(tmp_path / "mine.toml")]), "quick", qemu.Kvm)[0]
    server = run.specs[0]
    assert server.memory_mb * 0.75 > 2.5 * 1024 * 1.1


def test_a_wire_is_busy_for_its_bytes_and_their_framing():
    devices = "  lo: 9 9 0 0 0 0 0 0 9 9\neth0: 76000000 1000000 0 0 0 0 0 0 0 0 0 0\n"
    assert wire_busy_s(devices, "eth0", "1000") == pytest.approx({"in": 0.8, "out": 0})
    assert wire_busy_s(devices, "eth0", "-1") == {}


def debians_kernel(work):
    """Ours has no KVM. Returns the kernel, and an initramfs for it."""
    link = unpacked(mirrors.RELEASE, "linux-image-amd64") / "usr/share/doc/linux-image-amd64"
    files = unpacked(mirrors.RELEASE, package := link.readlink().name)
    release = package.removeprefix("linux-image-")
    commands.run("depmod", "-b", files, release)
    needed = commands.run("modprobe", "-d", files, "-S", release, "--show-depends", "-a", *MODULES)
    (tree := work / "initramfs").mkdir()
    for number, module in enumerate(dict.fromkeys(re.findall(r"insmod (\S+)", needed))):
        commands.run("install", "-D", module, tree / f"modules/{number:02}.ko")
    busybox = next(unpacked(mirrors.RELEASE, "busybox-static").glob("**/bin/busybox"))
    commands.run("install", "-D", busybox, tree / "bin/busybox")
    (tree / "bin/sh").symlink_to("busybox")
    commands.run("install", Path(__file__).parents[1] / "programs/nested_init.sh", tree / "init")
    toolchain.as_root("find . | cpio --quiet -o -H newc >../initrd", cwd=tree)
    return files / f"boot/vmlinuz-{release}", work / "initrd"


def emulator_workaround(work):
    source, plugin = Path(__file__).parents[1] / "programs/inject_once.c", work / "inject_once.so"
    headers = "-idirafter", simulators.qemu_headers()
    toolchain.run("gcc", *simulators.FLAGS, *headers, source, "-o", plugin)
    return plugin


def nested(guest, directory, script):
    """Runs on the host's files, in an emulated machine with KVM and no network."""
    # The machine would take long to hash the disk.
    provenance.collect(guest)
    # The first boot reads and translates QEMU itself, which can outlast the probe's patience.
    first = "flexlab exec --backend kvm -- true || flexlab exec --backend kvm -- true"
    kernel, initrd = debians_kernel(directory)
    settings = ["export", f"FLEXLAB_CACHE={cache_dir()}", f"PATH={BIN}:/usr/sbin:/usr/bin"]
    (directory / "script").write_text(f"{shlex.join(settings)}\n{first}\n{script}\n")
    words = f"console=ttyS0 loglevel=5 panic=-1 mitigations=off no_timer_check shared={directory}"
    export = "local,security_model=none,multidevs=remap"
    command = [
        *("setpriv", "--pdeathsig", "KILL", *own_qemu(), "-nodefaults", "-display", "none"),
        *("-accel", EMULATOR, "-cpu", WITH_KVM, "-smp", "2", "-m", "6G"),
        *("-kernel", kernel, "-initrd", initrd, "-append", f"{words} tsc=reliable TERM=dumb"),
        *("-virtfs", f"{export},path=/,mount_tag=host,readonly=on", "-no-reboot"),
        *("-virtfs", f"{export},path={directory},mount_tag=shared"),
        *("-serial", f"file:{directory}/log", "-plugin", emulator_workaround(directory)),
    ]
    subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, check=True, timeout=3600)
    log = (directory / "log").read_text(errors="replace")
    assert "status 0\n" in log, log
    return log


@pytest.mark.long
def test_nested_kvm(guest, tmp_path):
    (tmp_path / "mine.toml").write_text(EXPERIMENT)
    suites = [str(Path(__file__).with_name(f"test_{n}.py")) for n in ("guest_suites", "threads")]
    choice = [
        *("-v", "--tb=short"),
        "--color=no",
        "-p",
        "no:cacheprovider",
        "-k",
        "test_suite and (1cores or 2cores)",
        *suites,
    ]
    log = nested(guest, tmp_path, f"flexlab run mine.toml --out .; pytest {shlex.join(choice)}")

    assert "Backend: kvm" in log
    assert re.search(r"= \d{3} passed, \d+ deselected", log)
    samples = list(map(json.loads, (tmp_path / "samples.jsonl").read_text().splitlines()))
    assert [(sample["backend"], sample["valid"]) for sample in samples] == [("kvm", True)] * 2
    assert samples[1]["metrics"]["posted_calls"] > samples[1]["metrics"]["ops"] > 0
    assert samples[1]["metrics"]["link_load"] > 0
    raw = (tmp_path / samples[1]["raw"]).read_text()
    assert "vhost=on" in raw
    assert "on the host's CPUs" in raw


@pytest.mark.long
def test_nested_kvm_runs_the_first_experiment_of_make_figures(guest, tmp_path):
    first = re.search(r"^FIGURES := (\S+)", (PROJECT / "Makefile").read_text(), re.MULTILINE)[1]
    nested(guest, tmp_path, f"flexlab run {first} --backend kvm --out .")

    samples = list(map(json.loads, (tmp_path / "samples.jsonl").read_text().splitlines()))
    assert len(samples) == len(runs_of(*catalogue.resolve([first]), "quick", qemu.Kvm))
    assert {(sample["backend"], sample["valid"]) for sample in samples} == {("kvm", True)}


@pytest.mark.long
def test_nested_kvm_runs_make_vng(guest, tmp_path):
    build_kernel(kernel_source.KernelSource.at(kernel_source.chosen()), "vng")
    script = "test-kernel the_counters_count && dmesg | grep 'Hypervisor detected'"
    (tmp_path / "inner").write_text(script)
    words = ["make", "-C", str(PROJECT), "vng", f"CMD=sh {tmp_path}/inner"]
    assert "Hypervisor detected: KVM" in nested(guest, tmp_path, f"{shlex.join(words)} </dev/null")
