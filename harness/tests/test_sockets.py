"""Unmodified servers on exposed sockets, and the flexsc-sockets command."""

import json
import re
import signal
from pathlib import Path

import pytest

from flexlab import catalogue
from flexlab.backends.base import Spec
from flexlab.workloads import counters
from flexlab.workloads.base import Trial
from flexlab.workloads.lighttpd import EXPECTED, Lighttpd
from flexlab.workloads.server import await_listening

ON_RINGS = ["env", "FLEXSC_REQUIRE=1", "FLEXSC_STATS=/tmp/sockets.json", "flexsc-sockets"]
SETTINGS = [f"trios14-http-{name}" for name in ("1x20b", "10x20b", "10x11kb", "1x512kb")]
CLIENT = Path(__file__).parent / "programs/verify_document.py"


def take_stats(machine):
    return json.loads(machine.run("sh", "-c", "cat $0; rm $0", "/tmp/sockets.json").stdout)


@pytest.mark.parametrize(
    ("cores", "name"),
    [(1, name) for name in SETTINGS]
    + [pytest.param(2, name, marks=pytest.mark.long) for name in SETTINGS],
)
def test_lighttpd_serves_every_byte(pool, cores, name):
    server, client = pool.get(Spec(cores), Spec())
    workload = Lighttpd(catalogue.resolve([name])[0].settings)
    each = workload.settings.requests_per_connection
    trial = Trial("flexsc-sockets", {}, 1, server, client)
    workload.prepare(trial)
    client.put(EXPECTED, workload.document)
    client.put("/tmp/verify.py", CLIENT.read_bytes())

    before = counters.flexsc_stats(server)
    with workload.serving(trial):
        argv = ["python3.11", "/tmp/verify.py", server.address, EXPECTED, "48", str(each)]
        assert int(client.run(*argv).stdout) == 48 * each
    counts = counters.flexsc_stats(server) - before
    assert counts["sockets_exposed"] == 48
    assert counts["sockets_detached"] == 0
    assert counts["ring_receives"] >= 48 * each


def test_lighttpd_makes_few_socket_traps(pool):
    machines = pool.get(Spec(slowed=True), Spec())
    traps = {}
    for variant in Lighttpd.variants:
        trial = Trial(variant, {"concurrency": 256}, 2, *machines)
        Lighttpd({"document_bytes": 20}).measure(trial)
        traps[variant] = trial.metrics["socket_traps"]
    print(traps)
    # How often the server runs out of work depends on the host, so this asks for less than 99%.
    assert traps["flexsc-sockets"] < traps["epoll"] / 10


@pytest.mark.parametrize("cores", [1, 2])
def test_memcached_passes_memccapable_on_the_rings(pool, cores):
    server, client = pool.get(Spec(cores), Spec())
    results = []
    for launcher in ([], ON_RINGS):
        job = server.start([*launcher, "memcached", "-u", "nobody"])
        server.run("install", "-m", "666", "/dev/null", "/tmp/sockets.json")
        assert await_listening(server, job, 11211), job.wait(0)
        output = client.run("memccapable", "-h", server.address, "-t", "30", check=False).stdout
        results.append(re.findall(r"^(\w+ [\w ]+?) +\[(\w+)\]", output, re.MULTILINE))
        job.signal(signal.SIGTERM)
        assert job.wait().status == 0

    assert sum(outcome == "pass" for _, outcome in results[0]) >= 50
    assert results[1] == results[0]
    stats = take_stats(server)
    print(stats)
    assert stats["exposed"] > stats["fallbacks"]
    assert stats["posted_calls"] > 500


@pytest.mark.parametrize(
    ("variable", "complaint"),
    [
        ("FLEXSC_SOCKETS=0", 'FLEXSC_SOCKETS is "0", but must be a number from 1 to 65536'),
        ("FLEXSC_RING_KB=24", "must be a power of two"),
        ("FLEXSC_RING_KB=1024", "exceed kernel.flexsc_max_arena_mb"),
    ],
)
def test_a_bad_setting_is_named(machine, variable, complaint):
    argv = ["env", "FLEXSC_REQUIRE=1", variable, "flexsc-sockets", "flexbench", "recv", "1", "0.01"]
    result = machine.run(*argv, check=False)
    assert result.status == 126
    assert complaint in result.stderr


def test_without_rings_a_program_runs_on_plain_sockets(machine):
    result = machine.run(
        "env", "FLEXSC_RING_KB=1024", "flexsc-sockets", "flexbench", "recv", "1", "0.01"
    )
    assert result.stderr.count("using plain sockets") == 1
    assert json.loads(result.stdout)["calls"]


def test_the_stats_count_the_calls_that_the_rings_served(machine):
    calls = json.loads(machine.run(*ON_RINGS, "flexbench", "recv", "1", "0.01").stdout)
    stats = take_stats(machine)
    assert stats["posted_calls"] == calls["calls"] + calls["warm_up_calls"]
    assert (stats["exposed"], stats["fallbacks"]) == (1, 0)
