"""The cachesim backend, on real guests."""

import json
import re
import subprocess
from pathlib import Path

import pytest

from flexlab.backends.base import Spec
from flexlab.backends.cachesim import CacheSim
from flexlab.model import hardware, tallies
from flexlab.run.measure import by_its_method
from flexlab.workloads.base import Trial
from flexlab.workloads.micro.footprint import Footprint
from flexlab.workloads.micro.injection import Injection
from flexlab.workloads.servers.nginx import NginxUnderApacheBench

NEHALEM = hardware.load()
# Cachegrind indexes by virtual address, so a way must not be larger than a page.
EIGHT_WAYS = NEHALEM.model_copy(update={"l1i": NEHALEM.l1d})


@pytest.fixture(scope="module")
def simulated(guest, patterns):
    with CacheSim(guest, EIGHT_WAYS).boot(Spec()) as machine:
        machine.put("patterns", patterns.read_bytes(), 0o755)
        yield machine
        machine.check_kernel_log()


def counts_of(machine, *argv):
    machine.run(*argv)
    return tallies.total(machine.take_tallies())


def test_it_counts_the_marked_instructions(simulated):
    counts = counts_of(simulated, "./patterns", "count")
    assert 2_000_001 <= counts["user_instructions"] < 2_000_020
    assert counts["user_l1d_misses"] == pytest.approx(1024, abs=16)
    assert not counts_of(simulated, "true")


def test_its_l1_misses_are_cachegrinds(simulated, patterns, tmp_path):
    geometry = [f"--{level}=32768,8,64" for level in ("I1", "D1")] + ["--LL=8388608,16,64"]
    command = ["valgrind", "--tool=cachegrind", "--cache-sim=yes", *geometry, patterns, "roam"]
    report = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)
    counts = counts_of(simulated, "./patterns", "roam")
    for theirs, ours in (("I1", "user_l1i_misses"), ("D1", "user_l1d_misses")):
        expected = int(
            re.search(rf"{theirs}  misses: +([\d,]+)", report.stderr)[1].replace(",", "")
        )
        print(theirs, expected, counts[ours])
        assert expected > 50_000
        assert counts[ours] == pytest.approx(expected, rel=0.05)
    # 250 ticks a second, at an instruction a nanosecond.
    assert 0.2 < tallies.to_metrics([counts])["interrupts_per_million"] < 0.5


def test_probing_finds_what_the_model_evicted(simulated):
    trial = Trial("sync", {"call": "pwrite"}, 1, simulated, simulated, hardware=EIGHT_WAYS)
    metrics = Footprint({"rounds": 3}).measure(trial).metrics
    print(metrics)
    # A page of data is 64 lines at each end of the copy.
    assert metrics["l1d_evicted"] > 128
    assert metrics["l1d_probed"] == pytest.approx(metrics["l1d_evicted"], rel=0.15)


@pytest.mark.parametrize("program", ["xalan", "warehouse"])
def test_injected_calls_pollute_the_program(simulated, program):
    metrics = {}
    for variant in ("undisturbed", "pwrite"):
        trial = Trial(variant, {"interval": 5000}, 1, simulated, simulated)
        injection = Injection({"program": program, "million_instructions": 4})
        metrics[variant] = injection.measure(trial).metrics
    calm, disturbed = metrics.values()
    assert disturbed["user_instructions"] == pytest.approx(calm["user_instructions"], rel=0.05)
    assert 2500 < disturbed["user_instructions_per_call"] < 10_000
    assert disturbed["kernel_instructions_per_call"] > 1000 > calm["kernel_instructions_per_call"]
    assert disturbed["user_l1d_mpki"] > 1.2 * calm["user_l1d_mpki"]


def resident_kb(machine):
    status = Path(f"/proc/{machine.process.pid}/status").read_text()
    return int(re.search(r"RssAnon:\s+(\d+)", status)[1])


def test_its_memory_does_not_grow_with_the_run(simulated):
    spin = ["flexmark", "run", "flexbench", "sync", "64"]
    counts_of(simulated, *spin, "0.01")
    before = resident_kb(simulated)
    assert counts_of(simulated, *spin, "0.1")["kernel_instructions"] > 50_000_000
    assert resident_kb(simulated) - before < 8192


def test_two_cores_take_a_line_from_each_other(guest, patterns):
    with CacheSim(guest, NEHALEM).boot(Spec(cores=2)) as machine:
        machine.put("patterns", patterns.read_bytes(), 0o755)
        machine.run("./patterns", "share")
        cores = machine.take_tallies()
    for counts in cores:
        assert 199 <= counts["user_invalidations"] < 300
        assert counts["user_l2_misses"] >= 200


def test_a_server_is_measured_and_its_client_is_not(guest):
    with CacheSim(guest, NEHALEM).boot_pair(Spec(), Spec()) as (server, client):
        trial = Trial("flexsc", {"concurrency": 32}, 2, server, client)
        metrics = by_its_method(NginxUnderApacheBench({}), trial).metrics
        assert client.take_tallies() == []
    assert metrics["posted_calls"] > 5 * metrics["ops"]
    assert 2000 < metrics["user_instructions_per_op"] < 50_000
    assert metrics["kernel_l1i_mpki"] > 0


def test_a_users_program_on_their_machine(flexlab, guest, tmp_path):
    (tmp_path / "work").mkdir()
    (tmp_path / "work/run.sh").write_text("exec threadbench yield 2000\n")
    (tmp_path / "work/mine.toml").write_text(
        'workload = "command"\nvariants = ["sync", "flexsc"]\nbackends = "cachesim"\n'
        'settings = { command = ["sh", "run.sh"], files = ["run.sh"] }\n'
        "profiles.quick = { repeats = 1, seconds = 1 }\n"
        'figure.metrics = ["kernel_instructions_per_op"]\n'
    )
    (tmp_path / "small.toml").write_text(
        'like = "nehalem"\nl1d = { kib = 4, ways = 2, cycles = 3 }'
    )

    refused = flexlab("run", "work/mine.toml", "--backend", "tcg")
    assert "mine runs on cachesim, not on tcg" in refused.stderr
    result = flexlab("run", "work/mine.toml", "--machine", "small.toml", "--out", "out")
    assert result.returncode == 0, result.stderr
    lines = (tmp_path / "out/samples.jsonl").read_text().splitlines()
    native, preloaded = (json.loads(line)["metrics"] for line in lines)
    assert native["trapped_calls"] > 4000 > preloaded["trapped_calls"]
    # Its yields are answered in user space, and it makes hardly another call.
    assert json.loads(lines[1])["why_not"] == "its threads made too few calls through libc"
    assert not [name for name in native if re.search("cycles|ipc|per_s", name)]

    assert flexlab("report", "out").returncode == 0
    assert "cachesim backend, modelling small" in (tmp_path / "out/report.md").read_text()
