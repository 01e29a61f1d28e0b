"""The cyclesim backend, on real guests. Its cycles are counts of a model, and no host's times."""

import csv
import json
import os
import re

import pytest

from flexlab import workloads
from flexlab.backends.base import Spec
from flexlab.backends.cyclesim import CycleSim
from flexlab.backends.simulated import THROTTLE_US
from flexlab.model import hardware, tallies
from flexlab.run import catalogue
from flexlab.workloads.base import Trial
from flexlab.workloads.micro.calls import ModeSwitch, NullCall

NEHALEM = hardware.load()
L1D_BYTES = 188  # _SC_LEVEL1_DCACHE_SIZE
HTTP = """
workload = "http"
variants = ["epoll", "flexsc"]
sweeps = { concurrency = 16 }
profiles.quick = { repeats = 1, seconds = 1, windows = 2 }
figure.metrics = ["cycles_per_op"]
"""
OPEN_LOOP = """
workload = "nginx-httperf"
variants = "flexsc"
sweeps = { rate = 20000 }
profiles.quick = { repeats = 1, seconds = 1, windows = 2 }
"""


@pytest.fixture(scope="module")
def modelled(guest, patterns):
    with CycleSim(guest, NEHALEM).boot(Spec(cores=2)) as machine:
        machine.put("patterns", patterns.read_bytes(), 0o755)
        yield machine
        machine.check_kernel_log()


def test_a_loop_takes_a_cycle_for_each_turn(modelled):
    modelled.run("taskset", "-c", "1", "./patterns", "count")
    idle, busy = modelled.take_tallies()
    assert 2_000_001 <= busy["user_instructions"] < 2_000_020
    assert 1_000_000 < busy["user_cycles"] < 2_100_000
    assert busy["elapsed_cycles"] == idle["elapsed_cycles"]
    assert busy["user_cycles"] + busy["kernel_cycles"] == pytest.approx(
        busy["elapsed_cycles"], rel=0.01
    )
    assert idle["user_cycles"] + idle["kernel_cycles"] < busy["elapsed_cycles"] / 10


def test_cores_take_turns_far_shorter_than_a_tick(modelled):
    modelled.run("./patterns", "share")
    cores = modelled.take_tallies()
    assert all(core["user_invalidations"] >= 200 for core in cores)
    # The line goes there and back 200 times.
    assert cores[0]["elapsed_cycles"] / 200 < 5000 * NEHALEM.ghz


def test_the_guests_clock_is_the_models(modelled):
    trial = Trial("flexsc", {"batch": 32}, 0.3, modelled, modelled)
    metrics = NullCall({}).measure_once(trial).metrics
    assert metrics["posted_calls"] >= metrics["ops"]
    assert metrics["ns_per_call"] * NEHALEM.ghz == pytest.approx(metrics["cycles_per_op"], rel=0.02)
    assert metrics["elapsed_cycles"] / 2 / metrics["ops"] == pytest.approx(
        metrics["cycles_per_op"], rel=0.02
    )


def test_a_microbenchmarks_functions_add_up_to_its_cycles(guest):
    with CycleSim(guest, NEHALEM, trace_functions=True).boot(Spec()) as machine:
        trial = Trial("flexsc", {"batch": 32}, 0.3, machine, machine)
        found = NullCall({}).measure(trial)
    cycles = sum(row["cycles"] for row in found.profile.values())
    assert len(found.windows) == 3
    assert cycles / found.metrics["ops"] == pytest.approx(
        found.windows[-1]["cycles_per_op"], rel=0.05
    )


def test_a_trap_costs_what_the_machine_file_says(guest, modelled):
    def trap(machine):
        """A tick or another task falls into about one window in six, and can only add."""
        trial = Trial("sync", {}, 0.3, machine, machine)
        return min(ModeSwitch({}).measure_once(trial).metrics["cycles_per_op"] for _ in range(5))

    assert trap(modelled) == pytest.approx(150, rel=0.05)
    for machine in map(hardware.load, (hardware.GEM5S, "zen4")):
        with CycleSim(guest, machine).boot(Spec()) as booted:
            assert trap(booted) == pytest.approx(machine.trap_cycles, rel=0.05)
            assert ("avx2" in booted.read("/proc/cpuinfo")) == ("Zen" in machine.title)
            booted.check_kernel_log()


def test_a_programs_prefetches_take_its_misses(guest, modelled, patterns):
    def misses(machine):
        machine.put("patterns", patterns.read_bytes(), 0o755)
        machine.run("./patterns", "prefetch")
        return tallies.total(machine.take_tallies())["user_l1d_misses"] / (1 << 16)

    assert misses(modelled) < 0.01
    with CycleSim(guest, NEHALEM).boot(Spec(memory_mb=6144)) as large:
        assert misses(large) < 0.01
    deaf = hardware.merged(NEHALEM.model_dump(), {"prefetchers": {"instructions": False}})
    with CycleSim(guest, hardware.validated(deaf, "")).boot(Spec()) as machine:
        assert misses(machine) > 0.95


def test_each_core_takes_the_interrupts_of_its_own_queue(guest):
    with CycleSim(guest, NEHALEM).boot_pair(Spec(cores=4), Spec()) as (server, client):
        client.run("nc", "-z", server.address, "1-200", check=False)
        rows = re.findall(r":((?: +\d+){4}) .*input", server.read("/proc/interrupts"))
    # Linux may take one as it sets a queue up, before it has chosen the core.
    busy = [[int(count) > 10 for count in row.split()] for row in rows]
    assert busy == [[core == queue for core in range(4)] for queue in range(4)]


@pytest.mark.parametrize("name", ["nehalem", hardware.GEM5S])
def test_a_throttled_nic_spaces_its_interrupts(guest, name):
    def round_trip_us(throttled):
        backend, spec = CycleSim(guest, hardware.load(name)), Spec(throttled=throttled)
        with backend.boot_pair(spec, Spec()) as (server, client):
            server.start(["memcached", "-u", "nobody"])
            while client.run("nc", "-z", server.address, "11211", check=False).status:
                client.sleep(0.05)
            load = client.run("pipeload", server.address, "11211", "1", "1", "500", "99")
            return 1e6 / json.loads(load.stdout)["ops_per_s"]

    assert round_trip_us(False) < THROTTLE_US / 2
    assert round_trip_us(True) > 0.95 * THROTTLE_US


def test_this_machine_is_modelled_without_its_qemu_and_stored(flexlab, guest, tmp_path):
    (fake := tmp_path / "qemu-system-x86_64").write_text("#!/bin/sh\nexit 1\n")
    fake.chmod(0o755)
    argv = ["gem5-calibration", "--backend", "cyclesim", "--machine", "host", "--out", "out"]
    result = flexlab("run", *argv, env=os.environ | {"PATH": f"{tmp_path}:{os.environ['PATH']}"})
    assert result.returncode == 0, result.stderr
    machine = hardware.load(str(tmp_path / "out/machines/00001.toml"))
    assert machine.l1d.kib << 10 == os.sysconf(L1D_BYTES)
    sample = json.loads((tmp_path / "out/samples.jsonl").read_text())
    assert sample["metrics"]["l1d_cycles"] == pytest.approx(machine.l1d.cycles, rel=0.05)
    assert "1 of 1 runs are in out already" in flexlab("run", *argv).stderr


def test_eight_cores_all_count(guest):
    with CycleSim(guest, NEHALEM).boot(Spec(cores=8)) as machine:
        machine.mark("count")
        machine.run("sh", "-c", "for i in 0 1 2 3 4 5 6 7; do taskset -c $i true & done; wait")
        machine.mark("off")
        cores = machine.take_tallies()
    assert [core["user_instructions"] > 10_000 for core in cores] == [True] * 8
    assert 0.1 < tallies.to_metrics(cores)["kernel_ipc"] < 2


def test_an_open_loop_keeps_its_rate_and_times_its_windows(flexlab, guest, tmp_path):
    (tmp_path / "open.toml").write_text(
        'workload = "memcached"\nvariants = ["flexsc"]\n'
        "sweeps = { concurrency = 64, rate = 120000 }\n"
        "profiles.quick = { repeats = 1, seconds = 8, windows = 2 }"
    )
    result = flexlab("run", "open.toml", "--backend", "cyclesim", "--out", "out")
    assert result.returncode == 0, result.stderr
    metrics = json.loads((tmp_path / "out/samples.jsonl").read_text())["metrics"]
    assert metrics["ops_per_s"] == pytest.approx(120000, rel=0.1)
    assert metrics["posted_calls"] > metrics["ops"]
    assert 0 < metrics["open_loop_p50_us"] < metrics["open_loop_p99_us"]
    assert metrics["server_memory_kb"] > 0


@pytest.mark.long
def test_a_port_that_batches_only_at_times_has_each_reply_counted_once(flexlab, guest, tmp_path):
    (tmp_path / "mine.toml").write_text(
        'workload = "nginx"\nvariants = ["flexsc"]\nsettings.keep_alive = false\n'
        "sweeps = { cores = 2, concurrency = 64 }\nprofiles.quick = { repeats = 1, seconds = 1 }"
    )
    result = flexlab("run", "mine.toml", "--backend", "cyclesim", "--out", "out")
    assert result.returncode == 0, result.stderr
    metrics = json.loads((tmp_path / "out/samples.jsonl").read_text())["metrics"]
    assert metrics["posted_calls"] > metrics["ops"]
    assert metrics["server_replies"] == pytest.approx(metrics["ops"], rel=0.02)


def test_a_server_is_measured_profiled_and_compared(flexlab, guest, tmp_path):
    (tmp_path / "mine.toml").write_text(HTTP)
    for label in ("before", "after"):
        options = ["--backend", "cyclesim", "--functions", "--label", label, "--out", "out"]
        result = flexlab("run", "mine.toml", *options)
        assert result.returncode == 0, result.stderr

    for sample in map(json.loads, (tmp_path / "out/samples.jsonl").read_text().splitlines()):
        metrics = sample["metrics"]
        assert len(sample["windows"]) == 2
        assert metrics["ops"] >= 2 * 8 * 16
        assert metrics["server_replies"] == pytest.approx(metrics["ops"], rel=0.02)
        assert 5000 < metrics["busy_cycles_per_op"] <= 1.01 * metrics["cycles_per_op"]
        assert (metrics["posted_calls"] > metrics["ops"]) == (sample["variant"] == "flexsc")
        assert {"user_ipc", "kernel_ipc", "server_idle", "latency_mean_us"} <= metrics.keys()

    assert flexlab("report", "out").returncode == 0
    assert "modelled" in (tmp_path / "out/report.md").read_text()
    stacks = "".join(path.read_text() for path in tmp_path.glob("out/stacks/*/*.folded"))
    assert "kernel;vmlinux;tcp_sendmsg_locked " in stacks
    assert "user;httpd-epoll;" in stacks
    compared = flexlab("compare", "out@before", "out@after")
    assert compared.returncode == 0, compared.stderr
    assert "flexsc" in compared.stdout


@pytest.mark.long
def test_one_file_gives_the_gain_against_the_traps_cost(flexlab, guest, tmp_path):
    (tmp_path / "mine.toml").write_text(
        'workload = "null-call"\nvariants = ["sync", "flexsc"]\nfigure.x = "machine.trap_cycles"\n'
        "profiles.quick = { repeats = 1, seconds = 0.1 }\n"
        "[sweeps]\nbatch = 32\nmachine.trap_cycles = [150, 2000]\n"
    )
    result = flexlab("run", "mine.toml", "--backend", "cyclesim", "--out", "out")
    assert result.returncode == flexlab("report", "out").returncode == 0, result.stderr
    with (tmp_path / "out/results.csv").open() as file:
        gains = {row["machine.trap_cycles"]: float(row["speed_up"]) for row in csv.DictReader(file)}
    assert gains["2000"] > 3 * gains["150"]


def test_an_open_loop_has_its_rate_in_every_window(flexlab, guest, tmp_path):
    (tmp_path / "mine.toml").write_text(OPEN_LOOP)
    result = flexlab("run", "mine.toml", "--backend", "cyclesim", "--out", "out")
    assert result.returncode == 0, result.stderr
    sample = json.loads((tmp_path / "out/samples.jsonl").read_text())
    assert sample["metrics"]["posted_calls"] > 0
    assert [each["ops_per_s"] for each in sample["windows"]] == [pytest.approx(20000, rel=0.15)] * 2
    # A link that is not yet up would let every session in at once.
    report = (tmp_path / "out" / sample["raw"]).read_text()
    assert int(re.search(r"<=(\d+) concurrent", report)[1]) < 100


# By workload: its variants, one point, and settings that make it short.
SMALL = {
    "modeswitch": ("sync", "", ""),
    "null-call": ("io_uring flexsc-paper", "batch = 8", ""),
    "failed-recv": ("flexsc-sockets", "cores = 2", ""),
    "memcached": ("flexsc-paper", "concurrency = 16, cores = 4", ""),
    "http": ("io_uring", "concurrency = 1", ""),
    "http-threads": ("flexsc flexsc-user", "concurrency = 64", ""),
    "memcached-pipelined": ("flexsc-user", "concurrency = 16, batch = 4", ""),
    "nginx-tls-proxy": ("flexsc", "concurrency = 4", ""),
    "apache": ("flexsc", "concurrency = 16, threads = 16, cores = 2", ""),
    "mariadb": ("flexsc", "concurrency = 1", "rows = 50000"),
    "bind": ("flexsc", "concurrency = 16", ""),
    "nginx": ("flexsc", 'concurrency = 16, mitigations = "on"', ""),
    "nginx-httperf": ("flexsc", "rate = 20000", ""),
    "lighttpd": ("flexsc-sockets", "concurrency = 16, cores = 2", ""),
    "redis": ("sync flexsc-sockets", 'concurrency = 64, cores = 2, tuning = "second_core"', ""),
    "port-size": ("nginx", "", ""),
    "several": ("epoll", 'concurrency = 16, server = "memcached"', ""),
    "footprint": ("sync", 'call = "pwrite"', "rounds = 2"),
    "injection": ("pwrite", "interval = 5000", "million_instructions = 2"),
    "call-cost": ("sync", 'interval = 500000, call = "stat"', "million_instructions = 2"),
    "recovery": ("pwrite", "interval = 100000", "million_instructions = 2"),
    "calibration": ("sync", "", ""),
    "command": ("flexsc", "", 'command = ["threadbench", "yield", "2000"]'),
    "server": (
        "flexsc-sockets",
        "",
        'port = 11211, command = "memcached -u nobody", '
        'load = "pipeload {address} 11211 16 1 3000 99"',
    ),
}


@pytest.mark.long
@pytest.mark.parametrize("workload", workloads.WORKLOADS)
def test_every_workload_runs(flexlab, guest, tmp_path, workload):
    variants, point, settings = SMALL[workload]
    (tmp_path / "mine.toml").write_text(
        f'workload = "{workload}"\nvariants = {json.dumps(variants.split())}\n'
        f"sweeps = {{ {point} }}\nsettings = {{ {settings} }}\n"
        "profiles.quick = { repeats = 1, seconds = 1, windows = 2 }\n"
    )
    catalogue.resolve([str(tmp_path / "mine.toml")])
    result = flexlab("run", "mine.toml", "--backend", "cyclesim", "--out", "out")
    assert result.returncode == 0, result.stderr
    assert f"{len(variants.split())} valid and 0 invalid" in result.stderr
