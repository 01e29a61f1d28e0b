"""Each port against its plain twin, under random settings and clients."""

from pathlib import Path

import pytest

from flexlab.backends.base import Spec
from flexlab.workloads import counters

CROWDED = Path(__file__).parent / "programs/crowded_nginx.py"
TWINS = Path(__file__).parent / "programs/port_twins.py"


@pytest.mark.parametrize(
    "server", [pytest.param("nginx", marks=pytest.mark.sanitized), "memcached"]
)
@pytest.mark.parametrize(
    ("cores", "first", "seeds"),
    [
        (1, 1, 3),
        pytest.param(1, 100, 100, marks=pytest.mark.long, id="1-many_seeds"),
        pytest.param(2, 200, 100, marks=pytest.mark.long, id="2-many_seeds"),
    ],
)
def test_replies_logs_and_counters_are_the_twins(pool, server, cores, first, seeds):
    (machine,) = pool.get(Spec(cores))
    machine.put("/tmp/twins.py", TWINS.read_bytes())
    before = counters.flexsc_stats(machine)
    argv = ["python3.11", "/tmp/twins.py", server, str(first), str(seeds)]
    result = machine.run(*argv, timeout=120 * seeds, check=False)
    assert result.status == 0, result.stderr
    assert len(result.stdout.splitlines()) == seeds
    assert (counters.flexsc_stats(machine) - before)["executed"] > 30 * seeds


@pytest.mark.sanitized
def test_a_worker_that_is_nearly_full_drops_nobody_that_epoll_serves(machine):
    machine.put("/tmp/crowded.py", CROWDED.read_bytes())
    before = counters.flexsc_stats(machine)
    for side in (["nginx", "epoll"], ["nginx-flexsc", "flexsc"]):
        assert machine.run("python3.11", "/tmp/crowded.py", *side).stdout.split() == [
            "60",
            "60",
            "80",
        ]
    assert (counters.flexsc_stats(machine) - before)["executed"] > 1000
