"""The gem5 backend. Its readers are tested on captured output, and the rest needs GEM5."""

import json
import os
from pathlib import Path

import pytest

from flexlab.backends.base import Spec
from flexlab.backends.gem5 import Gem5, statistics
from flexlab.errors import FlexlabError, GuestError
from flexlab.model import hardware, profiles, tallies
from flexlab.workloads.base import Trial
from flexlab.workloads.micro.calibration import Calibration
from flexlab.workloads.micro.calls import NullCall

# From gem5 24.0.0.1, with a loop of getppid in its region.
CAPTURED = json.loads((Path(__file__).parents[1] / "captured/gem5.json").read_text())
CYCLE_TICKS = 435


def test_the_statistics_agree_with_what_the_guest_saw():
    metrics = tallies.to_metrics(statistics.to_tallies(CAPTURED["region"], CYCLE_TICKS))
    seen = CAPTURED["output"]
    assert metrics["traps"] == seen["calls"]
    assert metrics["elapsed_cycles"] == pytest.approx(seen["cycles"], rel=0.01)
    in_modes = metrics["user_cycles"] + metrics["kernel_cycles"]
    assert in_modes == pytest.approx(metrics["elapsed_cycles"], abs=5)
    # QEMU counts 220 for the call and the loop together.
    assert 200 < metrics["kernel_instructions"] / seen["calls"] < 220
    assert metrics["user_instructions"] / seen["calls"] < 20
    assert metrics["kernel_ipc"] == metrics["kernel_instructions"] / metrics["kernel_cycles"]


def test_a_statistic_that_is_missing_is_an_error():
    region = json.loads(json.dumps(CAPTURED["region"]).replace("numInsts", "renamed"))
    with pytest.raises(FlexlabError, match=r"no statistic .*numInsts"):
        statistics.to_tallies(region, CYCLE_TICKS)


def test_only_a_skipped_instruction_that_matters_is_reported():
    log = "\n".join(CAPTURED["warnings"])
    assert "fwait" in log
    assert statistics.skipped_instructions(log) == []
    assert statistics.skipped_instructions(log.replace("fwait", "pshufb")) == ["pshufb"]


@pytest.mark.parametrize(
    ("binary", "complaint"),
    [
        ("", "not run: there is no gem5"),
        ("absent", "not an executable"),
        ("true", "no gem5 version"),
    ],
)
def test_without_a_gem5_nothing_runs(flexlab, tmp_path, binary, complaint):
    result = flexlab("run", "osdi10-fig1", env=os.environ | {"GEM5": binary})
    assert result.returncode == 1
    assert complaint in result.stderr
    assert "Set GEM5 to an unmodified gem5" in result.stderr
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("version", ["24.0.0.1", "25.1.0.0"])
def test_a_gem5_that_was_not_tried_gets_a_warning(guest, monkeypatch, version):
    monkeypatch.setattr("flexlab.backends.gem5.process.find", lambda: ("gem5", version))
    backend = Gem5(guest, hardware.load(hardware.GEM5S))
    for warning in (backend.preflight(), str(backend.caveats(Spec()))):
        assert (f"{version} may fail" in warning) == (version != "24.0.0.1")


@pytest.fixture
def gem5(guest):
    if not os.environ.get("GEM5"):
        pytest.skip("not run: set GEM5 to an unmodified gem5 24.0 or later, built for x86")
    return Gem5(guest, hardware.load(hardware.GEM5S))


def measure(gem5, workload, variant, **params):
    with gem5.boot(Spec()) as machine:
        found = workload({}).measure(Trial(variant, params, 0.1, machine, machine))
        machine.check_kernel_log()
    return found


@pytest.mark.long
def test_the_latencies_are_the_machine_files(gem5):
    metrics, machine = measure(gem5, Calibration, "sync").metrics, gem5.hardware
    for level in ("l1d", "l2", "l3"):
        assert metrics[f"{level}_cycles"] == pytest.approx(getattr(machine, level).cycles, abs=1)
    assert metrics["memory_cycles"] == pytest.approx(machine.memory_cycles, rel=0.1)


@pytest.mark.long
def test_the_core_is_the_machine_files(gem5):
    def cycles(machine):
        backend = Gem5(gem5.guest, machine)
        return measure(backend, NullCall, "io_uring", batch=64).metrics["cycles_per_op"]

    # With the same clock, one boot serves all three.
    zen4 = hardware.load("zen4").model_copy(update={"ghz": gem5.hardware.ghz})
    narrow = hardware.merged(gem5.hardware.model_dump(), {"core": {"width": 1}})
    usual = cycles(gem5.hardware)
    assert cycles(hardware.on_gem5(zen4)) < usual < cycles(hardware.validated(narrow, "")) / 2


@pytest.mark.long
def test_a_fetch_that_misses_the_tlb_is_counted(gem5):
    with gem5.boot(Spec()) as machine:
        machine.mark("count")
        machine.run("true")
        machine.mark("off")
        (counts,) = machine.take_tallies()
    assert min(counts["user_itlb_misses"], counts["user_dtlb_misses"]) > 10


@pytest.mark.long
def test_a_profile_has_all_cycles_and_costs_the_guest_nothing(gem5):
    plain = measure(gem5, NullCall, "sync", batch=8).metrics
    gem5.trace_functions = True
    found = measure(gem5, NullCall, "sync", batch=8)
    assert found.metrics["cycles_per_op"] == plain["cycles_per_op"]
    profile = found.profile
    for column in ("cycles", "instructions"):
        counted = plain[f"user_{column}"] + plain[f"kernel_{column}"]
        assert sum(row[column] for row in profile.values()) == pytest.approx(counted, rel=0.01)
    assert profile["__x64_sys_getppid"]["instructions"] % plain["traps"] == 0
    # The mode changes once the kernel's first instruction has retired.
    assert profile[profiles.USER]["instructions"] == plain["user_instructions"] - plain["traps"]


@pytest.mark.long
def test_a_panic_or_the_limit_ends_a_run(gem5):
    with pytest.raises(GuestError, match="the server panicked"), gem5.boot(Spec()) as machine:
        machine.run("sh", "-c", "echo '<0>Kernel panic - in a test' >/dev/kmsg; sleep 50")
    limited = Gem5(gem5.guest, gem5.hardware, limit_s=0.05)
    with pytest.raises(GuestError, match=r"limit of 0\.05"), limited.boot(Spec()) as machine:
        machine.run("sleep", "1")
