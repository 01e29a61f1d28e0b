"""The nginx port against its baseline, driven from a client VM."""

import json
import re
from collections import Counter
from contextlib import contextmanager
from pathlib import Path

import pytest
from guests import EAGER, eventually

from flexlab.backends.base import Spec
from flexlab.run.measure import by_its_method
from flexlab.workloads import counters
from flexlab.workloads.base import InvalidRunError, Trial
from flexlab.workloads.loads.httperf import Httperf
from flexlab.workloads.servers import nginx
from flexlab.workloads.servers.nginx import NginxUnderApacheBench, NginxUnderHttperf
from flexlab.workloads.servers.nginx_proxy import NginxAsTlsProxy

LONG = pytest.mark.long
CLIENTS = Path(__file__).parents[1] / "programs/http_clients.py"
TIMEOUT_S = 3
SITE = """
    error_log /tmp/nginx.log info;
    location = /status { stub_status; }
    location = /page { ssi on; ssi_types *; }
    location /up/ { dav_methods PUT; }
    location /copied/ { alias /var/tmp/; sendfile off; gzip on; gzip_types *; }
    location /cached/ { alias /var/tmp/; open_file_cache max=10; }
    location /limited/ { alias /var/tmp/; limit_rate 200k; }
    location /paged/ { alias /var/tmp/; error_page 412 /small; }
"""
TIMEOUTS = "reset_timedout_connection on;" + "".join(
    f"{name}_timeout {TIMEOUT_S}s;"
    for name in ("client_header", "client_body", "send", "keepalive")
)
FILES = """
    cd /var/tmp; rm -rf up /tmp/nginx.log; mkdir -m 777 up
    test -e huge && exit
    seq 3000 >medium
    mkdir directory; echo index >directory/index.html
    printf small >small; seq 50000 >text; : >empty; echo x >secret; chmod 600 secret
    printf "<!--#include virtual='/%s' -->" small text empty absent small >page
    for i in $(seq 350); do echo text; done | xargs cat >huge; truncate -s 100000000 huge
"""
# The baseline runs on the same machine, for each of these.
PORTS = [
    pytest.param("flexsc", 1, marks=pytest.mark.sanitized),
    pytest.param("flexsc-paper", 1, marks=LONG),
    pytest.param("flexsc", 2, marks=LONG),
    pytest.param("flexsc-paper", 4, marks=LONG),
]


class Site(NginxUnderApacheBench):
    """A running nginx. It must post calls if it is the port, log no alert, and stop cleanly."""

    def __init__(self, machines, variant, more=""):
        super().__init__({"keep_alive": False})
        self.server, self.client = machines
        self.trial = Trial(variant, {"concurrency": 32}, 1, *machines)
        self.more = more

    def switches(self, trial):
        """With deferred accepts, nginx serves a client who comes alone without the port."""
        return super().switches(trial) - {"deferred"}

    def configuration(self, trial):
        return super().configuration(trial, SITE + self.more)

    def server_command(self, trial):
        return [*EAGER, *super().server_command(trial)]

    @contextmanager
    def running(self):
        self.server.run("sh", "-c", FILES)
        self.client.put("/tmp/clients.py", CLIENTS.read_bytes())
        self.prepare(self.trial)
        before = counters.read(self.server)
        with self.serving(self.trial) as job:
            # It listens before it has written the file, and answers only afterwards.
            self.status()
            self.master = self.server.read("/tmp/nginx.pid").strip()
            yield self
            self.server.run("kill", "-QUIT", self.master, check=False)
            result = job.wait()
        assert (result.status, result.stderr) == (0, "")
        assert not re.search(r"\[(crit|alert|emerg)\]", self.log())
        counters.use(self.trial, counters.read(self.server) - before, 20, 20)

    def start(self, scenario, *arguments):
        script = ["python3.11", "/tmp/clients.py", scenario, self.server.address]
        return self.client.start([*script, *map(str, arguments)])

    def play(self, scenario, *arguments):
        return outcome(self.start(scenario, *arguments))

    def log(self):
        return self.server.read("/tmp/nginx.log")

    def status(self):
        """Connections that are open, beside this one, and requests so far."""
        script = rf"printf 'GET /status HTTP/1.0\r\n\r\n' | nc {self.server.address} 80"
        reply = self.client.run("sh", "-c", script).stdout
        match = re.search(r"connections: (\d+).*requests\n \d+ \d+ (\d+)", reply, re.DOTALL)
        return {"open": int(match[1]) - 1, "requests": int(match[2])}

    def workers(self):
        return self.server.run("pgrep", "-P", self.master).stdout.split()

    def descriptors(self):
        return sum(
            len(self.server.run("ls", f"/proc/{p}/fd").stdout.split()) for p in self.workers()
        )

    def worker_status(self, field):
        (pid,) = self.workers()
        return int(re.search(rf"{field}:\s+(\d+)", self.server.read(f"/proc/{pid}/status"))[1])


def outcome(job):
    result = job.wait(600)
    assert result.status == 0, result.stderr
    return json.loads(result.stdout)


@pytest.mark.parametrize(("variant", "cores"), PORTS)
def test_replies_are_the_baselines(pool, variant, cores):
    results = []
    for side in ("epoll", variant):
        with Site(pool.get(Spec(cores), Spec()), side).running() as site:
            results.append(site.play("replies"))
    baseline, port = results
    assert port == baseline
    statuses = {status for reply in port.values() for status in reply[0].split()}
    assert " ".join(sorted(statuses)) == "100 200 201 206 301 304 400 403 404 405 412 413 416"
    assert port["100 MB"][1] > 100_000_000


@pytest.mark.parametrize(("variant", "cores"), PORTS)
def test_bad_clients_end_as_on_the_baseline(pool, variant, cores):
    results = []
    for side in ("epoll", variant):
        with Site(pool.get(Spec(cores), Spec()), side, TIMEOUTS).running() as site:
            descriptors = site.descriptors()
            seen = site.play("misbehaviour", TIMEOUT_S)
            logged = Counter(re.findall(r"client timed out \(.*?\)([ a-z]*)", site.log()))
            results.append((seen, logged))
            assert site.play("vanishing", 10) == "200"
            eventually(lambda: site.status()["open"] == 0)
            eventually(lambda: site.descriptors() <= descriptors)  # noqa: B023
    baseline, port = results
    assert port == baseline
    assert port[0]["idle"] == ["200", True]
    assert (port[0]["stalled"], port[0]["slow"]) == ("reset", True)
    assert port[1].total() == 3


@pytest.mark.parametrize(("variant", "cores"), PORTS)
def test_small_replies_to_a_full_socket_wait_and_time_out(pool, variant, cores):
    results = []
    for side in ("epoll", variant):
        more = f"send_timeout {TIMEOUT_S}s; listen 81 sndbuf=8k;"
        with Site(pool.get(Spec(cores), Spec()), side, more).running() as site:
            descriptors = site.descriptors()
            results.append(site.play("late_readers", TIMEOUT_S))
            eventually(lambda: site.descriptors() <= descriptors)  # noqa: B023
            assert "client timed out" in site.log()
    late = {"late": [40, 40], "late for the last": [1, 1], "late for two": [2, 2]}
    assert results == [late | {"never": "cut"}] * 2


def test_it_serves_with_no_syscall_thread(pool):
    server, _ = machines = pool.get(Spec(), Spec())
    with Site(machines, "flexsc", "sendfile_max_chunk 0;").running() as site:
        server.run("sysctl", "kernel.flexsc_max_threads=0")
        try:
            eventually(lambda: site.worker_status("Threads") == 1)
            server.run("sh", "-c", "sync; echo 1 >/proc/sys/vm/drop_caches")
            assert site.play("downloads") == [10_000_000] * 4
        finally:
            server.run("sysctl", "kernel.flexsc_max_threads=4096")


@LONG
def test_vanishing_clients_leave_no_memory(pool):
    with Site(pool.get(Spec(), Spec()), "flexsc").running() as site:
        site.play("vanishing", 20)
        before = site.worker_status("RssAnon")
        # That is 2,100 connections, each with over a kilobyte of buffers.
        site.play("vanishing", 100)
        assert site.worker_status("RssAnon") - before < 500


@pytest.mark.parametrize(("variant", "cores"), [pytest.param("epoll", 1, marks=LONG), *PORTS])
def test_reload_and_stop_lose_nothing(pool, variant, cores):
    with Site(pool.get(Spec(cores), Spec()), variant).running() as site:

        def await_load():
            enough = site.status()["requests"] + 100
            eventually(lambda: site.status()["requests"] > enough)

        clients = site.start("until_refused")
        for _ in range(3):
            await_load()
            old = set(site.workers())
            site.server.run("kill", "-HUP", site.master)
            eventually(lambda: set(site.workers()) - old)  # noqa: B023
        await_load()
        assert not clients.finished()
        site.server.run("kill", "-QUIT", site.master)
        seen = outcome(clients)
    assert seen.pop("whole") > 300
    assert seen == {"cut": 0, "late": "200", "download": 10_000_000}


@LONG
def test_it_serves_beside_10000_idle_connections(pool):
    with Site(pool.get(Spec(), Spec()), "flexsc", "keepalive_timeout 1h;").running() as site:
        clients = site.start("idle", 10_000)
        eventually(lambda: site.status()["open"] == 10_000, pause_s=1)
        output = site.trial.run(site.client, site.load.counted_command(site.trial, 64))
        assert site.load.read(site.trial, output)["ops"] == 64
        assert site.status()["open"] >= 10_000
        assert site.worker_status("Threads") < 16
        clients.write(b"")
        assert outcome(clients) == 100


@pytest.mark.parametrize(
    ("directive", "complaint"),
    [("flexsc_cores 99;", '"flexsc_cores" directive must list'), ("flexsc_batch 0;", "between 1")],
)
def test_a_bad_setting_is_refused_by_name(pool, directive, complaint):
    site = Site(pool.get(Spec(), Spec()), "flexsc")
    text = site.configuration(site.trial).replace("use flexsc;", f"use flexsc; {directive}")
    site.server.put(nginx.CONFIGURATION, text.encode())
    result = site.server.run(*site.server_command(site.trial), check=False)
    assert result.status == 1
    assert complaint in result.stderr


def test_it_proxies_tls_and_serves_files_beside_that(pool):
    class Mixed(NginxAsTlsProxy):
        def configuration(self, trial):
            files = "server { listen 80; root /var/tmp; aio threads; sendfile off; }"
            text = super().configuration(trial, beside=files).replace(" ssl;", " ssl http2;")
            return text.replace("worker_connections 16384", "worker_connections 70000")

        def server_command(self, trial):
            return [*EAGER, *super().server_command(trial)]

        def check_server(self, trial):
            url = f"http://{trial.server.address}/document"
            before = counters.flexsc_stats(trial.server)
            output = trial.client.run("ab", "-q", "-c", "20", "-n", "200", url).stdout
            assert re.search(r"HTML transferred: +204800 bytes", output)
            posted.append((counters.flexsc_stats(trial.server) - before)["executed"])

    posted = []
    assert measure(Mixed({}), pool.get(Spec(), Spec()), "flexsc", 1, concurrency=8)["ops"] > 20
    assert posted[0] > 400


def test_a_worker_that_cannot_register_serves_on_epoll(pool):
    site = Site(pool.get(Spec(), Spec()), "flexsc")
    site.server.run("sh", "-c", FILES)
    site.prepare(site.trial)
    site.server.run("sysctl", "kernel.flexsc_disabled=1")
    try:
        with site.serving(site.trial):
            assert site.status()["requests"] == 1
    finally:
        site.server.run("sysctl", "kernel.flexsc_disabled=0")
    assert "so this worker only uses epoll" in site.trial.log[-1]


def test_it_does_not_start_without_flexsc(pool):
    site = Site(pool.get(Spec(), Spec()), "flexsc")
    site.prepare(site.trial)
    site.server.run("sysctl", "kernel.flexsc_disabled=2")
    result = site.server.run(
        *counters.watching(site.trial), *site.server_command(site.trial), check=False
    )
    site.server.run("sysctl", "kernel.flexsc_disabled=0")
    assert result.status == 1
    assert '"use flexsc" cannot register' in result.stderr


def measure(workload, machines, variant, seconds, **params):
    trial = Trial(variant, params, seconds, *machines)
    metrics = by_its_method(workload, trial).metrics
    print(variant, metrics)
    return metrics


def at_length(workload, machines, variant, seconds, enough, **params):
    """Starting makes calls too, which requests must outweigh however slow the host."""
    while True:
        before = counters.read(machines[0])
        metrics = measure(workload, machines, variant, seconds, **params)
        if metrics["ops"] >= enough:
            return metrics, counters.read(machines[0]) - before
        seconds *= 1.5 * enough / metrics["ops"]


def with_httperf(monkeypatch, program):
    ours = Httperf._command
    monkeypatch.setattr(Httperf, "_command", lambda *given: [program, *ours(*given)[1:]])


def last_report(trial):
    return next(text for text in reversed(trial.log) if "Reply size" in text)


def test_httperf_agrees_with_the_stock_one(pool, monkeypatch):
    machines, reports = pool.get(Spec(), Spec()), []
    for program in ("httperf", "httperf-large"):
        with_httperf(monkeypatch, program)
        trial = Trial("flexsc", {"rate": 200}, 2, *machines)
        metrics, output = by_its_method(NginxUnderHttperf({}), trial).metrics, last_report(trial)
        counts = r"^(Total: .* replies \d+|Request size.*|Reply size.*|Reply status.*|Errors.*)"
        reports.append(re.findall(counts, output, re.MULTILINE))
        assert metrics["ops"] == 400
    assert len(reports[0]) == 6
    assert reports[0] == reports[1]


@LONG
def test_only_our_httperf_passes_1024_connections(pool, monkeypatch):
    class Held(NginxUnderHttperf):
        def configuration(self, trial):
            # Every reply waits, so that the connections pile up.
            return super().configuration(trial, "limit_rate 40; return 200 x;")

    machines = pool.get(Spec(), Spec())
    workload = Held({"requests_per_connection": 1, "timeout_s": 60})
    by_its_method(workload, trial := Trial("flexsc", {"rate": 500}, 3, *machines))
    assert int(re.search(r"<=(\d+) concurrent", last_report(trial))[1]) > 1100
    with_httperf(monkeypatch, "httperf")
    with pytest.raises(InvalidRunError, match="fd-unavail"):
        measure(workload, machines, "flexsc", 3, rate=500)


def test_the_port_starts_to_post_although_nginx_serves_as_it_accepts(pool):
    machines = pool.get(Spec(slowed=True), Spec())
    point = {"concurrency": 256, "tuning": "multi_accept.deferred"}
    workload = NginxUnderApacheBench({"keep_alive": False})
    metrics = at_length(workload, machines, "flexsc", 4, 1000, **point)[0]
    assert metrics["posted_calls"] > 4 * metrics["ops"]


def test_the_port_traps_a_tenth_as_often(pool):
    """The run is short, so the port must not spend its first requests on weighing the load."""

    class Eager(NginxUnderApacheBench):
        def server_command(self, trial):
            return [*EAGER, *super().server_command(trial)]

    machines, workload = pool.get(Spec(slowed=True), Spec()), Eager({"keep_alive": False})
    baseline = measure(workload, machines, "epoll", 4, concurrency=256)["traps_per_op"]
    plain = {"concurrency": 256, "tuning": "plain"}
    port = at_length(workload, machines, "flexsc", 4, 1000, **plain)[0]["traps_per_op"]
    assert port <= 0.1 * baseline


def test_the_published_design_posts_every_call_of_a_request(pool):
    machines = pool.get(Spec(slowed=True), Spec())
    workload = NginxUnderApacheBench({})
    metrics, counts = at_length(workload, machines, "flexsc-paper", 2, 200, concurrency=16)
    ops = metrics["ops"]
    trapped = {name.removeprefix(counters.TRAPPED): n / ops for name, n in counts.items()}
    of_a_request = {"accept4", "recvfrom", "writev", "sendfile", "setsockopt", "epoll_ctl"}
    assert {
        name: share for name, share in trapped.items() if name in of_a_request and share > 0.05
    } == {}


def test_one_worker_keeps_several_cores_busy(pool):
    server, _ = machines = pool.get(Spec(cores=4, slowed=True), Spec())
    before = counters.flexsc_stats(server)
    measure(NginxUnderApacheBench({}), machines, "flexsc", 2, concurrency=256, tuning="remote")
    counts = counters.flexsc_stats(server) - before
    # The rest are those that the owner made in place of sleeping.
    assert counts["executed_off_owner"] > 0.9 * (counts["executed"] - counts["executed_by_owner"])
    assert all(counts[f"executed_on_cpu{cpu}"] > 100 for cpu in (1, 2, 3))
