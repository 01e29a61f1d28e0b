"""The C suites and the randomised twins, on the user engine and this machine's own kernel."""

import os
import re

import pytest
from stock import AS_NOBODY, IN_A_CONTAINER, IS_ROOT, PROGRAMS, needs_root
from suites import for_user_engine, on_user_engine

from flexlab.build import toolchain

ONE_CORE = ["taskset", "-c", str(min(os.sched_getaffinity(0)))]
# These change the machine's cgroups, or take real-time priority. test_user_engine.py has them.
ONLY_IN_A_GUEST = re.compile(r"cgroup|real_time")
# These change their user, their mounts or a priority, or set filters or options as only root may.
NEED_ROOT = re.compile(
    r"calls/(file|socket|system|random)_calls|filter|setuid|setgid|right|give_way_to_(threads|fork)"
    r"|lack_of_threads|differs_from|clones_differ|through_a_change|only_a_call_that"
)
# A container's filter refuses calls that these make for themselves, such as unshare() and mount().
NOT_IN_A_CONTAINER = re.compile(
    r"calls/(file|socket|system)_calls|raw_call_gave_up|only_a_call_that"
)
SETTINGS = {
    "plain": [],
    "one_core": ONE_CORE,
    "container": IN_A_CONTAINER,
    "nobody": [*(AS_NOBODY if IS_ROOT else []), *IN_A_CONTAINER],
}


def suite_cases():
    for name in for_user_engine():
        for setting in SETTINGS:
            if (
                ONLY_IN_A_GUEST.search(name)
                or (setting == "nobody" and NEED_ROOT.search(name))
                or (setting in ("container", "nobody") and NOT_IN_A_CONTAINER.search(name))
            ):
                continue
            marks = [needs_root] if NEED_ROOT.search(name) else []
            # As root, the container adds only the tests that an ordinary user cannot run.
            if setting == "one_core" or (setting == "container" and not marks):
                marks.append(pytest.mark.long)
            yield pytest.param(setting, name, id=f"{setting}-{name}", marks=marks)


@pytest.mark.parametrize(("setting", "name"), list(suite_cases()))
def test_suite(stock, setting, name):
    stock.run(*SETTINGS[setting], *on_user_engine(name), timeout=60)


def test_the_suites_fail_when_the_engine_runs_nothing(stock):
    argv = [word for word in on_user_engine(for_user_engine()[-1]) if word != "flexsc-threads"]
    assert stock.run(*argv, check=False).returncode == 1


@needs_root
@pytest.mark.long
def test_posted_calls_behave_as_trapping_ones_for_many_seeds(stock):
    name = "calls/random_calls_on_any_kind_of_file_are_the_same_as_trapping"
    stock.run("env", "SEED=100", "SEEDS=1000", *on_user_engine(name), timeout=1800)


@needs_root
@pytest.mark.parametrize("setting", ["plain", "one_core", "container"])
@pytest.mark.parametrize(
    ("first", "seeds"), [(1, 10), pytest.param(1000, 1000, marks=pytest.mark.long)]
)
def test_random_steps_give_the_same_results_as_on_nptl(stock, setting, first, seeds):
    program = stock.scratch / "mix"
    toolchain.run(
        "gcc", "-O2", "-D_GNU_SOURCE", "-pthread", PROGRAMS / "thread_mix.c", "-o", program
    )

    def play(*launcher):
        argv = [*SETTINGS[setting], *launcher, "/var/tmp/mix", first, seeds]
        return stock.run(*argv, timeout=120 + seeds).stdout.splitlines()

    on_nptl = play()
    assert [line for line in on_nptl if "status" not in line] == on_nptl
    assert len(on_nptl) == seeds
    assert play("env", "FLEXSC_ENGINE=user", "flexsc-threads") == on_nptl
    posting = ["FLEXSC_ENGINE=user", "FLEXSC_MIN_BATCH=0", stock.recording()]
    assert play("env", *posting, "flexsc-threads") == on_nptl
    assert stock.posted() >= 10 * seeds


@pytest.mark.parametrize("server", ["nginx", "memcached"])
@pytest.mark.parametrize(
    ("setting", "min_batch", "first", "seeds"),
    [
        ("plain", "0", 1, 3),
        ("nobody", "1", 4, 3),
        pytest.param("plain", "0", 100, 100, marks=pytest.mark.long),
        pytest.param("plain", "1", 200, 100, marks=pytest.mark.long),
    ],
)
def test_replies_logs_and_counters_are_the_twins(stock, server, setting, min_batch, first, seeds):
    # Statistics would take a descriptor from the port, and the twins are held to one limit.
    counters = stock.scratch / "counters"
    counters.touch()
    counters.chmod(0o666)
    variables = ["FLEXSC_ENGINE=user", f"FLEXSC_MIN_BATCH={min_batch}"]
    variables += ["FLEXSC_COUNTERS=/var/tmp/counters"]
    argv = ["env", *variables, "python3.11", "/opt/port_twins.py", server, first, seeds]
    result = stock.run(*SETTINGS[setting], *argv, timeout=120 * seeds)
    assert len(result.stdout.splitlines()) == seeds
    posted = int.from_bytes(counters.read_bytes()[:8], "little")
    assert posted > (30 if min_batch == "0" else 3) * seeds


def test_a_worker_that_is_nearly_full_drops_nobody_that_epoll_serves(stock):
    variables = ["FLEXSC_ENGINE=user", "FLEXSC_MIN_BATCH=0", stock.recording()]
    argv = ["env", *variables, "python3.11", "/opt/crowded_nginx.py", "nginx-flexsc", "flexsc"]
    assert stock.run(*argv).stdout.split() == ["60", "60", "80"]
    assert stock.posted() > 1000
