"""What no guest can show: real processors' topologies, clocks and counters, and a cluster."""

import os
import pickle
import sys
from types import SimpleNamespace

import pytest

from flexlab.backends import perf, pinning, settings
from flexlab.backends.base import Result, Spec
from flexlab.backends.pinning import CPUS
from flexlab.backends.ssh import Ssh
from flexlab.backends.ssh.hosts import Host
from flexlab.backends.ssh.machine import intruding, unlike
from flexlab.model.records import Sample
from flexlab.run import catalogue, provenance, schedule, timed
from flexlab.run.plan import runs_of


def computer(cpus, more=()):
    """Each CPU is given as its socket, its siblings and its highest clock."""
    facts = dict.fromkeys(("cpu", "kernel", "command_line", "idle", "link", "scratch"), "")
    facts |= {"build": "1 1", f"{CPUS}/online": ",".join(map(str, cpus))}
    files = "topology/physical_package_id topology/thread_siblings_list cpufreq/cpuinfo_max_freq"
    for cpu, values in cpus.items():
        for file, value in zip(files.split(), values, strict=True):
            facts[f"{CPUS}/cpu{cpu}/{file}"] = str(value)
    return Host("server", "name", (), facts | dict(more))


ADJACENT = {cpu: (0, f"{cpu & ~1}-{cpu | 1}", 3000) for cpu in range(6)}
ALTERNATING = {cpu: (cpu % 2, f"{cpu % 6},{cpu % 6 + 6}", 3000) for cpu in range(12)}
BASE_CLOCK = {"ghz": 2.66, "tsc_ghz": 2.667}


@pytest.mark.parametrize(
    ("host", "cores"),
    [
        (computer(ADJACENT), [0, 2, 4]),
        (computer({cpu: (0, cpu, "") for cpu in (0, 2, 4)}), [0, 2, 4]),
        (computer(ALTERNATING), [0, 2, 4, 1, 3, 5]),
        (computer(ADJACENT, {pinning.EFFICIENCY_CORES: "4-5"}), [0, 2]),
        (computer({0: (0, 0, 5100), 1: (0, 1, 3300), 2: (0, 2, 4900)}), [0, 2]),
    ],
    ids=["adjacent", "nosmt", "two-sockets", "hybrid-intel", "compact-zen"],
)
def test_cores_are_whole_fast_and_of_one_socket_first(host, cores):
    assert host.cores == cores


def test_guests_get_the_last_cores_or_none():
    cores = computer(ALTERNATING).cores
    assert pinning.share_out(cores, [2, 3]) == [[2, 4], [1, 3, 5]]
    assert pinning.share_out(cores, [4, 3]) == []
    assert pinning.whole_cores({0, 6, 8}, computer(ALTERNATING).read) == [0, 8]


def test_turbo_is_found_by_the_clock_whatever_the_driver_says():
    host = computer(ADJACENT, {f"{CPUS}/cpufreq/boost": "0"})
    assert not unlike(host, host, [0], BASE_CLOCK)
    assert "turbo should be off" in unlike(host, host, [0], BASE_CLOCK | {"ghz": 2.8})


@pytest.mark.parametrize(
    ("change", "complaint"),
    [
        ({f"{CPUS}/cpu2/cpufreq/scaling_governor": "powersave"}, "governor changed"),
        ({"idle": "POLL C1 C6"}, "idle states changed"),
        ({"build": "2 1"}, "software changed"),
        ({f"{CPUS}/online": "0"}, "CPU 2 went offline"),
    ],
)
def test_a_change_since_the_preflight_is_found(change, complaint):
    assert complaint in unlike(computer(ADJACENT), computer(ADJACENT, change), [0, 2], BASE_CLOCK)


def test_a_cpu_that_cannot_go_offline_has_to_stay_out_of_the_way():
    def found(online, allowed, interrupts=("irq",)):
        facts = {f"{CPUS}/online": online, "irq/smp_affinity_list": allowed}
        return intruding(computer(ADJACENT, facts), [0], list(interrupts))

    assert not found("0", "0-5")
    assert not found("0,4", "0")
    assert "can take the card's interrupts" in found("0,4", "0-5")
    assert "interrupts are unknown" in found("0,4", "0", ())
    assert "shares a core" in found("0-1", "0")


def printing(*outputs):
    """A machine of two cores, whose commands print these."""
    left = iter(outputs)
    return SimpleNamespace(spec=Spec(2), address="", run=lambda *_, **__: Result(0, next(left), ""))


def test_an_interrupt_is_known_by_its_queue():
    names = ["eth0", "eth0-TxRx-3", "virtio1-output.2", "mlx5_comp1@pci:0000:01:00.0"]
    lines = [f"/proc/irq/{irq}/{name}/" for irq, name in enumerate(names)]
    card = settings.card(printing("\n".join(["eth0", "rx-0 rx-1", *lines])))
    assert card.interrupts == {f"/proc/irq/{irq}": n for irq, n in enumerate([0, 3, 2, 1])}


def test_a_generator_with_one_thread_can_be_saturated():
    def stat(tid, user, kernel):
        return f"{tid} (a b) c) R 1 1 1 0 -1 4194304 90 0 0 0 {user} {kernel} 7 7 20 0 1\n"

    before, after = stat(1, 900, 0) + stat(9, 10, 10), stat(1, 901, 0) + stat(9, 60, 158)
    machine = printing(f"10.00 5.00\n{before}", f"12.00 7.00\n{after}")
    earlier, later = timed._Threads(machine), timed._Threads(machine)
    assert later.busiest(earlier) == pytest.approx(0.99)


def test_a_large_table_needs_more_memory_where_files_are_in_memory():
    (experiment,) = catalogue.resolve(["osdi10-fig14"])

    def fits(profile, free_gb, scratch):
        host = computer(ADJACENT, {"free_kb": str(free_gb << 20), "scratch": scratch})
        return not host.lacking_mb(runs_of(experiment, profile, Ssh)[0].specs[0])

    assert fits("quick", 1, "tmpfs")
    assert fits("full", 3, "ext2/ext3")
    assert not fits("full", 3, "tmpfs")
    assert fits("full", 6, "tmpfs")


def events(vendor, family, model):
    return perf.events_for(f"vendor_id\t: {vendor}\ncpu family\t: {family}\nmodel\t\t: {model}\n")


def test_each_processor_gets_events_that_mean_what_they_are_called():
    nehalem, westmere, skylake = (events("GenuineIntel", 6, model) for model in (26, 44, 85))
    zen = events("AuthenticAMD", 25, 97)
    assert nehalem == westmere
    assert (nehalem["kernel_l2_misses"], zen["kernel_l2_misses"]) == ("raa24:k", "cache-misses:k")
    assert skylake["kernel_l3_misses"] == "cache-misses:k"
    assert "kernel_l2_misses" not in skylake
    assert "kernel_l3_misses" not in zen


@pytest.mark.parametrize("form", ["{}:{}", "cpu_core/{}:{}/", "cpu_core/{}/{}"])
def test_perf_is_read_in_each_of_its_forms(form):
    asked, lines = events("GenuineIntel", 6, 151), []
    for event in asked.values():
        name = form.format(*event.split(":"))
        count = "<not supported>" if event == "dTLB-store-misses:k" else "7"
        lines += [f"{count},,{name},1000,{100 if 'D' in event[-1] else 25:.2f},,"]
        lines += [f"1,,{name.replace('core', 'atom')},9,0.01,,"] * ("core" in form)
    counts, share = perf.parse("\n".join(lines), asked)
    # Page walks are what a simulator calls `tlb`, and a part of them does not pass for all.
    expected = dict.fromkeys(asked.keys() - {"kernel_dtlb_store_walks"}, 7)
    assert (counts, share) == (expected | {"user_tlb_misses": 21}, 0.25)


def test_the_recorded_command_names_no_host(monkeypatch):
    words = ["run", "--server", "me@secret", "--client=secret2", "--server-address", "10.1.1.1"]
    monkeypatch.setattr(sys, "argv", ["flexlab", *words, "--out", "a b"])
    assert provenance.collect(None)["command"] == (
        "flexlab run --server SERVER --client=CLIENT --server-address SERVER-ADDRESS --out 'a b'"
    )


def test_slurm_gets_small_arrays_and_a_killed_job_is_noticed(tmp_path, monkeypatch):
    programs = {
        "sbatch": 'grep -o "array=[0-9-]*" "$1" >>arrays; echo "job $(wc -l <arrays)"',
        # It fails at first, and then has one job for a while, which leaves a result.
        "squeue": """echo >>polls; case $(wc -l <polls) in
            [1-4]) exit 1 ;; [5-9]) echo 2_1 ;; 10) mv result 2_1_0_result.pkl ;; esac""",
        "srun": "",
    }
    for name, text in programs.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{text}\n")
        (tmp_path / name).chmod(0o755)
    (tmp_path / "result").write_bytes(pickle.dumps(("success", SimpleNamespace(sample=None))))
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    for name, value in {"SLURM_ARRAY": 3, "SLURM_POLL_S": 0, "SLURM_GRACE": 2}.items():
        monkeypatch.setattr(schedule, name, value)

    blank = Sample(experiment="e", backend="b", variant="v", valid=False)
    task = SimpleNamespace(run=SimpleNamespace(specs=[Spec()]), backend=Ssh, blank=blank)
    finished = schedule.on_slurm([task] * 5, schedule.Slurm("p", 1), tmp_path)
    reasons = [outcome.sample and outcome.sample.reason for _, outcome in finished]
    assert (tmp_path / "arrays").read_text().split() == ["array=0-2", "array=0-1"]
    assert reasons == [*(f"Slurm job {job} failed" for job in ("1_0", "1_1", "1_2", "2_0")), None]
