"""Unmodified servers on exposed sockets, and the flexsc-sockets command."""

import json
import re
import signal
from pathlib import Path

import pytest
from guests import eventually

from flexlab.backends.base import Spec
from flexlab.run import catalogue
from flexlab.run.measure import by_its_method
from flexlab.workloads import counters
from flexlab.workloads.base import Trial
from flexlab.workloads.server import await_listening
from flexlab.workloads.servers.lighttpd import CONFIGURATION, EXPECTED, Lighttpd

ON_LOANS = [*("env", "FLEXSC_MIN_BATCH=0", "FLEXSC_REQUIRE=1"), "FLEXSC_STATS=/tmp/sockets.json"]
ON_LOANS += ["flexsc-sockets"]
SETTINGS = [f"trios14-http-{name}" for name in ("1x20b", "10x20b", "10x11kb", "1x512kb")]
CLIENT = Path(__file__).parents[1] / "programs/verify_document.py"


class EagerLighttpd(Lighttpd):
    def server_command(self, trial):
        return ["env", "FLEXSC_MIN_BATCH=0", *super().server_command(trial)]


def take_stats(machine):
    return json.loads(machine.run("sh", "-c", "cat $0; rm $0", "/tmp/sockets.json").stdout)


@pytest.mark.parametrize(
    ("cores", "name"),
    [(1, name) for name in SETTINGS]
    + [pytest.param(2, name, marks=pytest.mark.long) for name in SETTINGS],
)
def test_lighttpd_serves_every_byte(pool, cores, name):
    server, client = pool.get(Spec(cores), Spec())
    workload = EagerLighttpd(catalogue.resolve([name])[0].settings)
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
    # lighttpd tries to read before it asks epoll, and so finds some requests without a loan.
    assert counts["sockets_exposed"] > 0
    assert counts["ring_receives"] >= 48 * (each - 1) // 4


FEW_TRAPS = """
workload = "lighttpd"
variants = ["epoll", "flexsc-sockets"]
sweeps.concurrency = 32
settings.document_bytes = 20
profiles.quick = { repeats = 1, seconds = 1, windows = 1 }
"""


def test_lighttpd_makes_few_socket_traps(flexlab, guest, tmp_path):
    """In modelled time, since on a slow host loans expire before the server reaches them."""
    (tmp_path / "few.toml").write_text(FEW_TRAPS)
    result = flexlab("run", "few.toml", "--backend", "cyclesim", "--out", "out")
    assert result.returncode == 0, result.stderr
    samples = map(json.loads, (tmp_path / "out/samples.jsonl").read_text().splitlines())
    traps = {sample["variant"]: sample["metrics"]["socket_traps"] for sample in samples}
    print(traps)
    # Accepting and closing still trap.
    assert traps["flexsc-sockets"] < traps["epoll"] * 0.6


def test_one_request_on_each_connection_is_valid_and_says_what_loans_served(pool):
    trial = Trial("flexsc-sockets", {"concurrency": 32}, 1, *pool.get(Spec(slowed=True), Spec()))
    found = by_its_method(Lighttpd({"document_bytes": 20, "requests_per_connection": 1}), trial)
    ops, served = found.metrics["ops"], found.metrics.get("ring_receives", 0)
    assert ops >= 32
    # A request that comes late is lent after all.
    assert served <= ops
    assert bool(found.caveats) or served + found.metrics["ring_sends"] >= ops / 2


@pytest.mark.parametrize("cores", [1, 2])
def test_memcached_passes_memccapable_on_loans(pool, cores):
    server, client = pool.get(Spec(cores), Spec())
    results = []
    for launcher in ([], ON_LOANS):
        server.run("install", "-m", "666", "/dev/null", "/tmp/sockets.json")
        job = server.start([*launcher, "memcached", "-u", "nobody"])
        assert await_listening(server, job, 11211), job.wait(0)
        output = client.run("memccapable", "-h", server.address, "-t", "30", check=False).stdout
        results.append(re.findall(r"^(\w+ [\w ]+?) +\[(\w+)\]", output, re.MULTILINE))
        job.signal(signal.SIGTERM)
        assert job.wait().status == 0

    assert sum(outcome == "pass" for _, outcome in results[0]) >= 50
    assert results[1] == results[0]
    stats = take_stats(server)
    print(stats)
    assert stats["exposed"] > 100
    assert stats["posted_calls"] > 200


@pytest.mark.parametrize(
    ("variable", "complaint"),
    [
        ("FLEXSC_SOCKETS=0", 'FLEXSC_SOCKETS is "0", but must be a number from 1 to 1024'),
        ("FLEXSC_RING_KB=4k", "must be a number from 1 to 32"),
        ("FLEXSC_MIN_BATCH=65", "must be a number from 0 to 64"),
    ],
)
def test_a_bad_setting_is_named(machine, variable, complaint):
    argv = ["env", "FLEXSC_REQUIRE=1", variable, "flexsc-sockets", "flexbench", "recv", "1", "0.01"]
    result = machine.run(*argv, check=False)
    assert result.status == 126
    assert complaint in result.stderr


MANY_WAITERS = """
import select, threading
barrier = threading.Barrier(40, lambda: print(open("/proc/flexsc/owners").read()))
def wait():
    select.epoll().poll(0)
    barrier.wait()
for _ in range(barrier.parties):
    threading.Thread(target=wait).start()
"""


def test_a_pool_with_more_threads_than_there_is_room_for_goes_on(machine):
    result = machine.run(*ON_LOANS, "python3.11", "-c", MANY_WAITERS)
    assert "cannot start" not in result.stderr
    assert 20 < len(result.stdout.splitlines()) < 40
    assert take_stats(machine)["waits"] == 40


def test_without_room_for_loans_a_program_runs_on_plain_sockets(machine):
    limit = "/proc/sys/kernel/flexsc_max_pages"
    script = f'old=$(cat {limit}); echo 64 >{limit}; "$@"; echo $old >{limit}'
    result = machine.run(
        "sh", "-c", script, "sh", "flexsc-sockets", "flexbench", "recv", "1", "0.01"
    )
    assert result.stderr.count("using plain sockets") == 1
    assert json.loads(result.stdout)["calls"]


def test_the_stats_count_the_calls_that_loans_served(machine):
    calls = json.loads(machine.run(*ON_LOANS, "flexbench", "recv", "64", "0.2").stdout)
    stats = take_stats(machine)
    assert 0.9 < stats["posted_calls"] / (calls["calls"] + calls["warm_up_calls"]) < 1
    assert stats["reason"] == ""


@pytest.mark.parametrize(
    ("launcher", "reason"),
    [("flexsc-sockets", "it got no events from epoll"), ("flexsc-threads", "it has one thread")],
)
def test_a_launcher_that_posted_nothing_says_why(machine, launcher, reason):
    machine.put("/tmp/stats", b"", mode=0o666)
    # The shell is replaced by a server, which forks a child that is killed.
    server = "import os, socket; socket.create_server(('', 0)); "
    server += "os.fork() or os.kill(os.getpid(), 9); os.wait()"
    argv = ["env", "FLEXSC_REQUIRE=1", "FLEXSC_STATS=/tmp/stats", launcher, "sh", "-c", 'exec "$@"']
    result = machine.run(*argv, "sh", "python3.11", "-c", server)
    assert result.stderr.startswith(f"{launcher}: this process posted nothing: {reason}")
    lines = [json.loads(line) for line in machine.read("/tmp/stats").splitlines()]
    assert [line.get("exited") for line in lines] == [False, None]
    assert all(line["reason"].startswith(reason) for line in lines)
    assert {line["reason_code"] for line in lines} == {
        "one_thread" if "one" in reason else "unsupported"
    }


ONE_AT_A_TIME = """
import select, socket, sys
kind = getattr(socket, sys.argv[1])
if kind == socket.SOCK_STREAM:
    listener = socket.create_server(("127.0.0.1", 0))
    sender = socket.create_connection(listener.getsockname())
    receiver = listener.accept()[0]
else:
    (receiver := socket.socket(type=kind)).bind(("127.0.0.1", 0))
    (sender := socket.socket(type=kind)).connect(receiver.getsockname())
(epoll := select.epoll()).register(receiver, select.EPOLLIN)
for _ in range(50):
    sender.send(b"x"), epoll.poll(), receiver.recvfrom(9)
"""


@pytest.mark.parametrize(("kind", "code"), [("STREAM", "light_load"), ("DGRAM", "unsupported")])
def test_only_a_tcp_server_is_told_that_more_load_would_help(machine, kind, code):
    launcher = ["env", "FLEXSC_STATS=/tmp/sockets.json", "flexsc-sockets"]
    machine.run(*launcher, "python3.11", "-c", ONE_AT_A_TIME, f"SOCK_{kind}")
    stats = take_stats(machine)
    assert (stats["reason_code"], "TCP" in stats["reason"]) == (code, kind == "DGRAM")


def test_a_small_cgroup_holds_a_server_with_loans(machine):
    enter = (
        "cd /sys/fs/cgroup; echo +memory >cgroup.subtree_control; mkdir $$; "
        'echo 4M >$$/memory.max; echo $$ >$$/cgroup.procs; exec "$@"'
    )
    machine.run("sh", "-c", enter, "sh", *ON_LOANS, "flexbench", "recv", "64", "0.05")
    assert take_stats(machine)["exposed"] > 0


NGINX = """
daemon off; user nobody nogroup; pid /tmp/nginx.pid; error_log stderr; worker_processes 2;
events {}
http { access_log off; server { listen 80; root /var/tmp; } }
"""
# lighttpd then keeps its listener, and hands it to the next generation.
RESTARTS = {"lighttpd": signal.SIGUSR1, "nginx": signal.SIGHUP}


@pytest.mark.parametrize("name", RESTARTS)
def test_a_graceful_restart_under_load_loses_no_client(pool, name):
    server, client = pool.get(Spec(), Spec())
    workload = Lighttpd({"document_bytes": 1000, "requests_per_connection": 1})
    trial = Trial("flexsc-sockets", {"concurrency": 32}, 1, server, client)
    workload.prepare(trial)
    server.put("/tmp/nginx.conf", NGINX.encode())
    server.run("sed", "-i", "/server.username/d; /server.groupname/d", CONFIGURATION)
    commands = {"lighttpd": ["-D", "-f", CONFIGURATION], "nginx": ["-c", "/tmp/nginx.conf"]}

    before = counters.flexsc_stats(server)
    job = server.start([*ON_LOANS[:2], "flexsc-sockets", name, *commands[name]])
    assert await_listening(server, job, 80), job.wait(0)
    argv = workload.load.counted_command(trial, 3000)
    load, restarts = client.start(argv), 0
    while not load.finished(within=0.7) and restarts < 3:
        job.signal(RESTARTS[name])
        restarts += 1
    metrics = workload.load.read(trial, trial.record(argv, load.wait(300)))

    def stopped():
        # lighttpd forgets a request to stop that comes while it restarts.
        job.signal(signal.SIGTERM)
        return job.finished(within=1)

    eventually(stopped, 0)
    assert restarts
    assert metrics["ops"] == 3000
    assert (counters.flexsc_stats(server) - before)["sockets_exposed"] > 0
