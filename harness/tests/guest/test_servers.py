"""The servers, driven from a client VM."""

import json
import re
import signal
import time
from contextlib import contextmanager

import pytest
from guests import EAGER, eventually

from flexlab.backends.base import Spec
from flexlab.model.caveats import LIGHT_LOAD
from flexlab.run.measure import by_its_method
from flexlab.workloads import counters
from flexlab.workloads.base import Trial
from flexlab.workloads.server import await_listening
from flexlab.workloads.servers.http import Http
from flexlab.workloads.servers.memcached import Memcached, PipelinedMemcached
from flexlab.workloads.servers.nginx import NginxUnderApacheBench
from flexlab.workloads.servers.nginx_proxy import identity

PORTS = {"flexsc": "FLEXSC_PARK=1", "flexsc-paper": "FLEXSC_PARK=0"}


@pytest.fixture
def pair(pool):
    return pool.get(Spec(), Spec())


@contextmanager
def serving(server, port, *argv):
    """A FlexSC server must also post calls, and exit cleanly."""
    before = counters.flexsc_stats(server)
    job = server.start([*EAGER, *argv])
    assert await_listening(server, job, port), job.wait(0)
    yield job
    job.signal(signal.SIGTERM)
    result = job.wait()
    counts = counters.flexsc_stats(server) - before
    uses_flexsc = any(word.endswith("-flexsc") for word in argv)
    assert bool(counts["executed"]) == uses_flexsc
    assert result.status == 0 or not uses_flexsc, result.stderr


def memcached(server, variant, *options):
    program = ["env", PORTS[variant], "memcached-flexsc"] if variant in PORTS else ["memcached"]
    return serving(server, 11211, *program, "-u", "nobody", *options)


def talk(pair, port, request):
    """Sends the request, and returns all that comes back before the server closes."""
    server, client = pair
    client.put("/tmp/request", request.encode())
    return client.run("sh", "-c", f"nc -N {server.address} {port} </tmp/request").stdout


def measure(workload, variant, machines, concurrency, seconds=1, **params):
    trial = Trial(variant, {"concurrency": concurrency, **params}, seconds, *machines)
    metrics = by_its_method(workload, trial).metrics
    print(variant, metrics)
    return metrics


def test_memccapable_gives_the_same_results(pair):
    server, client = pair
    results = {}
    for variant in ["epoll", *PORTS]:
        with memcached(server, variant):
            result = client.run("memccapable", "-h", server.address, "-t", "30", check=False)
        results[variant] = re.findall(r"^(\w+ [\w ]+?) +\[(\w+)\]", result.stdout, re.MULTILINE)
    assert sum(outcome == "pass" for _, outcome in results["epoll"]) >= 50
    assert results["flexsc"] == results["flexsc-paper"] == results["epoll"]


@pytest.mark.parametrize("variant", Memcached.variants)
def test_memcaslap_verifies_every_reply(pair, variant):
    # The workload rejects a run with any miss or failed verification.
    metrics = measure(Memcached({"verify_share": 1.0}), variant, pair, concurrency=32)
    assert metrics["ops"] > 100
    if variant == "flexsc-sockets":
        assert metrics["ring_receives"] > 0
    elif variant != "flexsc-user":
        assert (metrics["posted_calls"] >= 2 * metrics["ops"]) == (variant != "epoll")


@pytest.mark.parametrize("variant", Memcached.variants)
def test_pipelined_gets_are_all_answered(pair, variant):
    # pipeload checks every byte.
    metrics = measure(PipelinedMemcached({}), variant, pair, concurrency=4, batch=300)
    assert metrics["ops"] >= 4


IDLE = """
import socket, sys
clients = [socket.create_connection((sys.argv[1], 11211)) for _ in range(500)]
for client in clients:
    client.sendall(b"mn\\r\\n")
    assert client.recv(4) == b"MN\\r\\n"
clients[0].sendall(b"stats\\r\\n")
print(clients[0].recv(65536).decode())
"""


def test_idle_connections_hold_no_read_buffer(pair):
    server, client = pair
    with memcached(server, "flexsc", "-t", "1"):
        stats = client.run("python3.11", "-c", IDLE, server.address).stdout
    assert int(re.search(r"read_buf_count (\d+)", stats)[1]) < 10


@pytest.mark.parametrize("variant", PORTS)
def test_memcached_serves_with_no_syscall_thread(pair, variant):
    server, _ = pair
    before = counters.flexsc_stats(server)
    server.run("sysctl", "kernel.flexsc_max_threads=0")
    try:
        with memcached(server, variant):
            replies = [talk(pair, 11211, "set a 0 0 1\r\nx\r\nget a\r\n") for _ in range(3)]
    finally:
        server.run("sysctl", "kernel.flexsc_max_threads=4096")
    assert replies == ["STORED\r\nVALUE a 0 1\r\nx\r\nEND\r\n"] * 3
    assert not (counters.flexsc_stats(server) - before)["threads_created"]


def test_awkward_requests_get_the_same_replies(pair):
    large, too_large = "v" * 900_000, "w" * 1_100_000
    request = (
        f"set large 0 0 {len(large)}\r\n{large}\r\n"
        + f"set refused 0 0 {len(too_large)}\r\n{too_large}\r\n"
        + "".join(f"set key{i} 0 0 2 noreply\r\n{i % 100:02}\r\n" for i in range(3000))
        + "get " + " ".join(f"key{i}" for i in range(6000)) + "\r\n"
        + "get large large large\r\nbogus\r\nmn\r\n"
        + "set cut 0 0 100\r\nshort"
    )  # fmt: skip
    replies = {}
    for variant in ["epoll", *PORTS]:
        with memcached(pair[0], variant):
            replies[variant] = talk(pair, 11211, request)
    assert replies["epoll"].count("VALUE") == 3003
    assert len(set(replies.values())) == 1


def test_side_threads_can_borrow_a_connection(pair):
    server, client = pair
    script = r"printf 'lru_crawler metadump all\r\n'; sleep 1; printf 'get a\r\n'"
    with memcached(server, "flexsc"):
        talk(pair, 11211, "set a 0 0 1\r\nx\r\n")
        reply = client.run("sh", "-c", f"({script}) | nc -N {server.address} 11211").stdout
    assert re.search(r"key=a .*END\r\nVALUE a", reply, re.DOTALL)


def test_idle_connections_time_out(pair):
    server, client = pair
    with memcached(server, "flexsc", "-o", "idle_timeout=1"):
        client.run("nc", "-d", server.address, "11211")
        assert "STAT idle_kicks 1" in talk(pair, 11211, "stats\r\n")


def test_the_port_recovers_from_running_out_of_descriptors(pair):
    server, client = pair
    flood = f"for i in $(seq 60); do exec {{fd}}<>/dev/tcp/{server.address}/11211; done; sleep 1"
    with memcached(server, "flexsc", "-c", "40", "-t", "1", "-o", "no_maxconns_fast"):
        # memcached shrinks its listen queue, so the last connections never complete.
        client.run("timeout", "4", "bash", "-c", flood, check=False)
        assert re.search(r"listen_disabled_num [1-9]", talk(pair, 11211, "stats\r\n"))


@pytest.mark.parametrize("options", ["-c 100000", "-c 32768 -t 8", "-c 20000 -t 16"])
def test_the_port_takes_any_size_that_memcached_does(pair, options):
    argv = ["prlimit", "--nofile=200000", "memcached-flexsc", "-u", "nobody", *options.split()]
    with serving(pair[0], 11211, *argv):
        assert talk(pair, 11211, "mn\r\n") == "MN\r\n"


CROWD = """
import socket, sys
clients = [socket.create_connection((sys.argv[1], 11211)) for _ in range(150)]
for client in clients:
    client.sendall(b"set a 0 0 1 noreply\\r\\nx\\r\\n")
for _ in range(50):
    with socket.create_connection((sys.argv[1], 11211)) as client:
        client.sendall(b"mn\\r\\n")
        assert client.recv(4) == b"MN\\r\\n"
sys.stdin.read()
"""


def test_idle_connections_give_way_when_entries_run_out(pair):
    server, client = pair
    server.run("sysctl", "kernel.flexsc_max_pages=2")
    try:
        with memcached(server, "flexsc", "-t", "1"):
            crowd = client.start(["python3.11", "-c", CROWD, server.address])
            eventually(lambda: "STAT cmd_set 150" in talk(pair, 11211, "stats\r\n"))
            parked = int(server.read("/proc/flexsc/owners").split()[-3])
            crowd.write(b"")
            assert crowd.wait().status == 0
    finally:
        server.run("sysctl", "kernel.flexsc_max_pages=4096")
    assert 0 < parked < 100


UDP_AND_TLS = """
import socket, ssl, sys
if sys.argv[2] == "udp":
    client = socket.socket(type=socket.SOCK_DGRAM)
    header = b"\\0\\1\\0\\0\\0\\1\\0\\0"
else:
    client, header = ssl._create_unverified_context().wrap_socket(socket.socket()), b""
client.connect((sys.argv[1], 11211))
client.sendall(header + b"get a\\r\\n")
print(client.recv(999)[len(header):].split()[4].decode())
"""


@pytest.mark.parametrize("protocol", ["udp", "tls"])
def test_udp_and_tls_work_beside_posted_calls(pair, protocol):
    server, client = pair
    server.put("/tmp/identity", identity())
    options = {
        "udp": "-U 11211 -l 0.0.0.0:11211,0.0.0.0:11212",
        "tls": "-Z -o ssl_chain_cert=/tmp/identity,ssl_key=/tmp/identity "
        "-l 0.0.0.0:11211 -l notls:0.0.0.0:11212",
    }
    with memcached(server, "flexsc", "-t", "1", *options[protocol].split()):
        # The same thread has this connection waiting in a posted call meanwhile.
        waiting = client.start(["nc", "-N", server.address, "11212"])
        waiting.write(b"mn\r\n")
        assert talk(pair, 11212, "set a 0 0 1\r\nx\r\n") == "STORED\r\n"
        assert client.run("python3.11", "-c", UDP_AND_TLS, server.address, protocol).stdout == "x\n"
        waiting.write(b"")
        assert waiting.wait().stdout == "MN\r\n"


STALLED = """
import re, socket, sys, time
def written():
    own.sendall(b"stats\\r\\n")
    reply = b""
    while not reply.endswith(b"END\\r\\n"):
        reply += own.recv(65536)
    return int(re.search(rb"bytes_written (\\d+)", reply)[1])
own = socket.create_connection((sys.argv[1], 11211))
own.sendall(b"set a 0 0 900000\\r\\n" + bytes(900_000) + b"\\r\\n")
own.recv(99)
readers = [socket.create_connection((sys.argv[1], 11211)) for _ in range(3)]
for reader in readers:
    reader.sendall(b"get" + b" a" * 30 + b"\\r\\n")
held = sum(len(reader.recv(30_000, socket.MSG_PEEK | socket.MSG_WAITALL)) for reader in readers)
while written() < held:
    time.sleep(0.1)
print(written())
"""


def test_bytes_that_a_stalled_reader_has_are_counted(pair):
    server, client = pair
    with memcached(server, "flexsc"):
        written = int(client.run("python3.11", "-c", STALLED, server.address).stdout)
    assert 90_000 <= written < 3 * 30 * 900_000


@pytest.mark.parametrize("variant", Http.variants)
def test_apachebench(pair, variant):
    metrics = measure(Http({}), variant, pair, concurrency=16)
    assert metrics["ops"] > 100
    assert (metrics["posted_calls"] >= 5 * metrics["ops"]) == variant.startswith("flexsc")


@pytest.mark.sanitized
@pytest.mark.parametrize("program", ["httpd-flexsc", "httpd-epoll", "httpd-uring"])
@pytest.mark.parametrize("how", [(), ("sendfile",)], ids=["read", "sendfile"])
def test_http_replies(pair, program, how):
    server, _ = pair
    document = "".join(f"{i:07}\n" for i in range(50_000))
    server.put("/var/tmp/a b", document.encode())
    with serving(server, 80, program, "80", "/var/tmp", *how):
        pipelined = (
            "HEAD /a%20b HTTP/1.1\r\n\r\nGET /absent HTTP/1.1\r\n\r\nGET /a%20b HTTP/1.0\r\n\r\n"
        )
        head, missing, whole, body = talk(pair, 80, pipelined).split("\r\n\r\n")
        assert head.startswith("HTTP/1.1 200 OK\r\nContent-Length: 400000")
        assert "404" in missing
        assert "Connection: close" in whole
        assert body == document

        assert "404" in talk(pair, 80, "GET //etc/passwd HTTP/1.0\r\n\r\n")
        for bad in ["GET /%2e%2e/../etc/passwd HTTP/1.0", "GET /%0 HTTP/1.0", "GET"]:
            assert "400" in talk(pair, 80, f"{bad}\r\n\r\n")
        assert "501" in talk(pair, 80, "PUT /a HTTP/1.0\r\n\r\n")


def test_guests_have_no_route_out(pair):
    for machine in pair:
        assert machine.run("ip", "route").stdout.split()[:3] == ["10.0.0.0/24", "dev", "eth0"]
        assert "default" not in machine.run("ip", "route", "show", "table", "all").stdout


def test_the_port_traps_a_tenth_as_often(pool):
    machines = pool.get(Spec(slowed=True), Spec())
    traps = {}
    for variant in ("epoll", "flexsc"):
        # Connecting takes some 2,000 traps, which requests must outweigh however slow the host.
        seconds, enough = 6, 20_000 if variant == "flexsc" else 2000
        while (metrics := measure(Memcached({}), variant, machines, 256, seconds))["ops"] < enough:
            seconds *= 1.5 * enough / metrics["ops"]
        traps[variant] = metrics["traps_per_op"]
    assert traps["flexsc"] <= 0.1 * traps["epoll"]


@pytest.mark.parametrize("workload", [Memcached, NginxUnderApacheBench])
def test_a_port_stands_aside_for_a_lone_client(pair, workload):
    found = by_its_method(workload({}), Trial("flexsc", {"concurrency": 1}, 1, *pair))
    assert found.metrics["posted_calls"] == 0
    assert [caveat.code for caveat in found.caveats] == [LIGHT_LOAD]


def context_switches(server):
    script = "cat /proc/$(pgrep -x httpd-flexsc)/task/*/status"
    return re.findall(r"ctxt_switches:\s+(\d+)", server.run("sh", "-c", script).stdout)


def test_remote_calls_leave_the_owners_core(pool):
    server, _ = machines = pool.get(Spec(cores=4, slowed=True), Spec())
    before = counters.flexsc_stats(server)
    metrics = measure(Memcached({}), "flexsc", machines, 256, seconds=2, tuning="remote")
    counts = counters.flexsc_stats(server) - before
    # The rest are those that the owner made in place of sleeping.
    assert counts["executed_off_owner"] > 0.9 * (counts["executed"] - counts["executed_by_owner"])
    assert metrics["parked_calls"] > 0
    assert all(counts[f"executed_on_cpu{cpu}"] for cpu in (1, 2, 3))
    assert counts["cores_released"] == counts["cores_recruited"]


def test_an_idle_server_never_runs(pool):
    server, _ = pair = pool.get(Spec(cores=4, slowed=True), Spec())
    with serving(server, 80, "env", "FLEXSC_CORES=3-1", "httpd-flexsc", "80", "/etc"):
        assert "200 OK" in talk(pair, 80, "GET /passwd HTTP/1.0\r\n\r\n")
        # Several tries, since spare threads exit during the first seconds.
        for _ in range(10):
            before = context_switches(server)
            time.sleep(1)
            if (after := context_switches(server)) == before:
                break
        assert before
        assert after == before
        assert "R" not in server.run("ps", "-L", "-o", "state=", "-C", "httpd-flexsc").stdout


def test_an_open_loop_counts_the_wait_of_requests_that_could_not_be_sent(pair):
    server, client = pair
    load = ["openload", server.address, "11211", "1", "200", "400", "version\r\n"]
    with serving(server, 11211, "memcached", "-u", "nobody") as job:
        wrong = client.run(*load, "STORED", check=False)
        assert (wrong.status, wrong.stderr) == (1, "openload: the server gave a wrong reply\n")

        def answered():
            stats = client.run(
                "sh", "-c", f"printf 'stats\\r\\nquit\\r\\n' | nc {server.address} 11211"
            )
            return int(re.search(r"bytes_read (\d+)", stats.stdout)[1])

        running = client.start([*load[:5], "1500", load[6], "VERSION", "1", "1499"])
        eventually(lambda: answered() > 500, 0.05)
        job.signal(signal.SIGSTOP)
        time.sleep(3)
        job.signal(signal.SIGCONT)
        report = json.loads(running.wait().stdout)
    # A closed loop would hold up one request, which is under 1% of those that are timed.
    assert report["open_loop_p99_us"] > 2e6
    assert report["ops"] == 1500
