"""The user engine on our kernel, which is older than most, and the choice between the two."""

import json
import re

import pytest
from suites import for_user_engine, on_user_engine

from flexlab.backends.base import Spec

DISABLED = "/proc/sys/kernel/flexsc_disabled"
# harness/tests/native runs the others, and far faster.
QUICK = re.compile(
    r"cgroup|real_time|raw_call_gave_up|no_signal_ends|full_socket|^loop/.*(sleep|descr)"
)
LOOP = ["example-chain", "/etc/passwd"]
THREADS = ["FLEXSC_MIN_BATCH=0", "flexsc-threads", "threadbench", "yield", "100"]


@pytest.mark.parametrize(
    ("cores", "name"),
    [
        pytest.param(
            cores,
            name,
            id=f"{cores}cores-{name}",
            marks=[] if cores == 1 and QUICK.search(name) else [pytest.mark.long],
        )
        for cores in (1, 2)
        for name in for_user_engine()
    ],
)
def test_suite(pool, cores, name):
    (machine,) = pool.get(Spec(cores))
    result = machine.run(*on_user_engine(name), check=False, timeout=120)
    assert result.status == 0, result.stderr


@pytest.mark.parametrize("argv", [LOOP, THREADS], ids=["libflexsc", "threads"])
@pytest.mark.parametrize(
    ("within", "engine", "reason"),
    [
        ([], "kernel", ""),
        (["env", "FLEXSC_ENGINE=user"], "user", "FLEXSC_ENGINE names the user engine"),
        (["filtered"], "user", "a seccomp filter stands in the kernel engine's way"),
        (
            ["sh", "-c", f'echo 2 >{DISABLED}; "$@"; s=$?; echo 0 >{DISABLED}; exit $s', "sh"],
            "user",
            "kernel.flexsc_disabled or a sandbox forbids it",
        ),
    ],
    ids=["default", "named", "killing_filter", "disabled"],
)
def test_the_first_engine_that_works_is_used(machine, argv, within, engine, reason):
    machine.put("/tmp/stats", b"", mode=0o666)
    machine.run("env", "-u", "FLEXSC_ENGINE", *within, "env", "FLEXSC_STATS=/tmp/stats", *argv)
    (line,) = (json.loads(line) for line in machine.read("/tmp/stats").splitlines())
    assert (line["engine"], line["engine_reason"]) == (engine, reason)
    assert line["posted_calls"] or line["switches"]
