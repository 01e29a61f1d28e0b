"""Runs the C suites in userspace/tests on the real kernel."""

import json
import os
import re
from dataclasses import dataclass
from typing import ClassVar

import pytest
from suites import find

from flexlab.backends.base import Spec
from flexlab.backends.qemu import Tcg
from flexlab.build import build_guest


@dataclass(frozen=True)
class Setting:
    cores: int
    remote: bool
    park: bool

    def __str__(self):
        return f"{self.cores}cores-{'remote' if self.remote else 'local'}-park{int(self.park)}"

    @property
    def environment(self):
        remote = [f"FLEXSC_CORES={self.cores - 1}-1"] if self.remote else []
        return [f"FLEXSC_PARK={int(self.park)}", *remote]


PLACES = [(1, False), (2, True), (4, True), (4, False)]
SETTINGS = [Setting(cores, remote, park) for cores, remote in PLACES for park in (True, False)]
# By guest. `make test-long` runs the settings that these leave out.
QUICK_SETTINGS = {
    "release": [*SETTINGS[:2], Setting(2, True, False), Setting(4, True, True)],
    "debug": [Setting(1, False, True), Setting(2, True, False)],
    "sanitized": [Setting(2, True, True)],
}
# These suites take minutes on the debug kernel, so they have fewer settings there.
SLOW_ON_DEBUG = {
    "calls": [],
    "fuzz": QUICK_SETTINGS["debug"][:1],
    "sockets": QUICK_SETTINGS["debug"][1:],
}
# On the debug kernel, the other tests of offers take the same paths as these.
REPEATS_ON_DEBUG = (
    "sockets/a_second_entry_",
    "sockets/an_event_of_another_kind_",
    "sockets/the_end_of_a_stream_is_at_most_",
)
SLOW_ONCE_ON_DEBUG = ("calls/", "kernel/idle_connections_")
DEBUG_SIZES = ["CONNECTIONS=1000", "CYCLES=20", "OFFERS=3", "ROUNDS=1000", "SEEDS=8", "SENDERS=1"]
# ASan trips over its own stale marks when it takes the signal stack from a cancelled thread.
ASAN_OPTIONS = "ASAN_OPTIONS=use_sigaltstack=0"
ON_LOANS = [ASAN_OPTIONS, "FLEXSC_MIN_BATCH=0", "FLEXSC_SOCKETS=64", "flexsc-sockets"]
ONCE = Setting(4, False, True)
# Linux reports it when a new thread's stack is the allocation that a test has made to fail.
FAILED_STACK = re.compile(r"vmalloc error: .*\n(.*\n){1,3}?.*Call Trace:")


def pytest_generate_tests(metafunc):
    if metafunc.function is not test_suite:
        return
    flavour = metafunc.config.getoption("--guest")
    debug, quick = flavour == "debug", QUICK_SETTINGS[flavour]
    cases = []
    for setting in SETTINGS:
        for name in find("TEST") + find("TEST_KERNEL") + (find("TEST_DEBUG") if debug else []):
            suite = name.partition("/")[0]
            # Loans use no syscall thread, so these settings would only repeat others.
            if suite == "sockets" and not setting.park and not setting.remote:
                continue
            chosen = SLOW_ON_DEBUG.get(suite, quick) if debug else quick
            repeats = debug and name.startswith(REPEATS_ON_DEBUG)
            marks = [] if setting in chosen and not repeats else [pytest.mark.long]
            cases.append(pytest.param(setting, name, id=f"{setting}-{name}", marks=marks))
    for name in find("TEST_ONCE"):
        marks = [pytest.mark.long] if debug and name.startswith(SLOW_ONCE_ON_DEBUG) else []
        cases.append(pytest.param(ONCE, name, id=name, marks=marks))
    metafunc.parametrize(("setting", "name"), cases)


def run(machine, name, *environment, timeout=120):
    suite, test = name.split("/")
    launcher = ON_LOANS if suite == "sockets" else []
    argv = ["env", "FLEXSC_ENGINE=kernel", *environment, *launcher, f"test-{suite}", test]
    result = machine.run(*argv, check=False, timeout=timeout)
    print(result.stdout, result.stderr)
    return result


@pytest.mark.kernel
@pytest.mark.sanitized
def test_suite(pool, debug_kernel, setting, name):
    (machine,) = pool.get(Spec(setting.cores))
    sizes = DEBUG_SIZES if debug_kernel else []
    if name in find("TEST_DEBUG"):
        machine.console = lambda: FAILED_STACK.sub("", type(machine).console(machine))
    result = run(machine, name, *setting.environment, *sizes, timeout=600 if debug_kernel else 60)
    assert result.status == 0, result.stderr


def test_the_suites_meet_what_newer_processors_have(pool, backend):
    (machine,) = pool.get(Spec(2))
    wanted = {"fsgsbase", "avx2", "smap"} | ({"ospke"} if backend.name == "tcg" else set())
    assert wanted <= set(machine.read("/proc/cpuinfo").split())


class TcgWithKeys(Tcg):
    accelerator: ClassVar[list[str]] = ["-accel", "tcg", "-cpu", "Nehalem,+xsave,+xsaveopt,+pku"]


@pytest.mark.parametrize("name", find("TEST_PKEYS"))
def test_with_protection_keys(guest, name):
    with TcgWithKeys(guest).boot(Spec()) as machine:
        result = run(machine, name)
        machine.check_kernel_log()
    assert result.status == 0, result.stderr


def test_the_suites_fail_when_flexsc_is_off(machine):
    sysctl = "/proc/sys/kernel/flexsc_disabled"
    machine.put("/tmp/off", f"echo 2 >{sysctl}; $@; s=$?; echo 0 >{sysctl}; exit $s".encode())
    for name in (find("TEST")[0], find("TEST")[-1]):
        suite, test = name.split("/")
        argv = ["env", "FLEXSC_ENGINE=kernel", f"test-{suite}", test]
        assert machine.run("sh", "/tmp/off", *argv, check=False).status == 1


@pytest.mark.long
@pytest.mark.kernel
def test_ten_thousand_cycles(pool):
    (machine,) = pool.get(Spec(2))
    name = "kernel/registering_and_exiting_leaks_nothing"
    assert run(machine, name, "CYCLES=10000", timeout=3600).status == 0


@pytest.mark.fuzz
@pytest.mark.long
def test_long_fuzz(pool):
    """FUZZ_SECONDS and FUZZ_SEED come from `make fuzz`."""
    seconds = int(os.environ.get("FUZZ_SECONDS", "60"))
    settings = [f"FUZZ_SECONDS={seconds}", f"FUZZ_SEED={os.environ.get('FUZZ_SEED', '1000')}"]
    (machine,) = pool.get(Spec(2))
    assert run(machine, "fuzz/fuzz", *settings, timeout=seconds + 600).status == 0


@pytest.mark.long
@pytest.mark.parametrize("cores", [1, 2])
def test_exposed_sockets_behave_as_plain_ones_for_many_seeds(pool, cores):
    (machine,) = pool.get(Spec(cores))
    name = "sockets/random_calls_give_the_same_streams_and_errors"
    assert run(machine, name, "SEED=100", "SEEDS=1000", timeout=1800).status == 0


@pytest.mark.long
@pytest.mark.parametrize("setting", [Setting(1, False, True), Setting(2, True, True)], ids=str)
def test_posted_calls_behave_as_trapping_ones_for_many_seeds(pool, setting):
    (machine,) = pool.get(Spec(setting.cores))
    name = "calls/random_calls_on_any_kind_of_file_are_the_same_as_trapping"
    sizes = ["SEED=100", "SEEDS=1000"]
    assert run(machine, name, *setting.environment, *sizes, timeout=1800).status == 0


class InstructionClock(Tcg):
    """A nanosecond of guest time is one instruction."""

    accelerator: ClassVar[list[str]] = ["-icount", "shift=0,sleep=off", "-cpu", "Nehalem"]


@pytest.mark.kernel
@pytest.mark.sanitized
def test_on_a_clock_that_the_host_cannot_stall(guest):
    with InstructionClock(guest).boot(Spec()) as machine:
        results = {name: run(machine, name) for name in find("TEST_STEADY")}
        machine.check_kernel_log()
    assert {result.status for result in results.values()} == {0}, results


def instructions(guest):
    counts = {}
    with InstructionClock(guest).boot(Spec()) as machine:
        for mode in ("sync", "switch"):
            result = json.loads(machine.run("flexbench", mode, "64", "0.2").stdout)
            counts[mode] = 1e9 * result["seconds"] / result["calls"]
    print(guest.flavour, counts)
    return counts


@pytest.mark.long
def test_unused_flexsc_costs_under_one_percent(guest):
    with_flexsc, without = instructions(guest), instructions(build_guest("off"))
    for mode, count in with_flexsc.items():
        assert count <= 1.01 * without[mode]
