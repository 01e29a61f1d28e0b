"""Each port against its plain twin, under random settings and clients."""

import json
from pathlib import Path

import pytest
from guests import EAGER

from flexlab.backends.base import Spec
from flexlab.workloads import counters

CROWDED = Path(__file__).parents[1] / "programs/crowded_nginx.py"
LAST_REPLIES = Path(__file__).parents[1] / "programs/last_replies.py"
TWINS = Path(__file__).parents[1] / "programs/port_twins.py"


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
    argv = [*EAGER, "python3.11", "/tmp/twins.py", server, str(first), str(seeds)]
    result = machine.run(*argv, timeout=120 * seeds, check=False)
    assert result.status == 0, result.stderr
    assert len(result.stdout.splitlines()) == seeds
    assert (counters.flexsc_stats(machine) - before)["executed"] > 30 * seeds


@pytest.mark.sanitized
def test_a_worker_that_is_nearly_full_drops_nobody_that_epoll_serves(machine):
    machine.put("/tmp/crowded.py", CROWDED.read_bytes())
    before = counters.flexsc_stats(machine)
    for side in (["nginx", "epoll"], ["nginx-flexsc", "flexsc"]):
        assert machine.run(*EAGER, "python3.11", "/tmp/crowded.py", *side).stdout.split() == [
            "60",
            "60",
            "80",
        ]
    assert (counters.flexsc_stats(machine) - before)["executed"] > 1000


@pytest.mark.sanitized
def test_the_fin_rides_on_a_reply_only_if_nginx_would_close_at_once(machine):
    machine.put("/tmp/last.py", LAST_REPLIES.read_bytes())
    plain, port = (
        json.loads(machine.run(*EAGER, "python3.11", "/tmp/last.py", *side, timeout=300).stdout)
        for side in (["nginx", "epoll"], ["nginx-flexsc", "flexsc"])
    )
    # A file that goes out with its header counts once, and so does a shutdown.
    assert port.pop("fused") == {
        "file": 2,
        "range": 2,
        "large": 2,
        "HEAD": 1,
        "empty": 1,
        "unchanged": 1,
        "copied": 1,
        "gzip": 1,
        "never lingering": 2,
        "ranges": 1,
        "slow client": 1,
        "in chunks": 0,
        "corked": 1,
        "kept alive": 1,
        "pipelined": 1,
        "more to read": 1,
        "lingering": 1,
        "post_action": 1,
    }
    assert not any(plain.pop("fused").values())
    assert port == plain
    assert port["replies"]["slow client"][1] > 200_000


# Just past a doubling of the entries, where each costs most.
IDLE_CONNECTIONS = 2100
IDLE = """
import os, pathlib, socket, subprocess, sys, time
count, request, *argv = sys.argv[1:]
group = pathlib.Path("/sys/fs/cgroup", str(os.getpid()))
(group.parent / "cgroup.subtree_control").write_text("+memory")
group.mkdir()
server = subprocess.Popen(argv, preexec_fn=lambda: (group / "cgroup.procs").write_text("0"))
while socket.socket().connect_ex(("127.0.0.1", 8402)):
    time.sleep(0.1)
def served():
    client = socket.create_connection(("127.0.0.1", 8402))
    client.sendall(request.encode())
    assert client.recv(4096)
    return client
clients = [served() for _ in range(10)]
before = int((group / "memory.current").read_text())
clients += [served() for _ in range(int(count))]
print((int((group / "memory.current").read_text()) - before) // int(count))
server.kill()
server.wait()
"""
NGINX = """daemon off; master_process off; pid /tmp/idle.pid;
events { use %s; worker_connections 4096; }
http { access_log off; server { listen 8402; root /etc; } }"""


@pytest.mark.parametrize("server", ["nginx", "memcached"])
def test_an_idle_connection_costs_under_1_kb_more(machine, server):
    """A cgroup counts the kernel's memory too."""

    def bytes_for_each(program, method):
        machine.put("/tmp/idle.conf", (NGINX % method).encode())
        words = {
            "nginx": ["HEAD /passwd HTTP/1.1\r\nHost: a\r\n\r\n", program, "-c", "/tmp/idle.conf"],
            "memcached": ["mn\r\n", program, "-u", "root", "-t", "1", "-c", "4096", "-p", "8402"],
        }
        script = ["prlimit", "--nofile=8192", "python3.11", "-c", IDLE, str(IDLE_CONNECTIONS)]
        return int(machine.run(*EAGER, *script, *words[server], timeout=300).stdout)

    machine.run("sh", "-c", "mountpoint -q $0 || mount -t cgroup2 none $0", "/sys/fs/cgroup")
    before = counters.flexsc_stats(machine)
    plain, port = bytes_for_each(server, "epoll"), bytes_for_each(f"{server}-flexsc", "flexsc")
    print(f"{plain} bytes on epoll, and {port} on the port")
    assert (counters.flexsc_stats(machine) - before)["executed"] > IDLE_CONNECTIONS
    assert 1000 < plain > port - 1024
