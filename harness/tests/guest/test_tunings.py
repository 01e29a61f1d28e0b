"""The baselines' switches: each is checked, serves the right bytes, and really takes effect."""

import re
import signal
import subprocess
import sys
from collections import defaultdict
from contextlib import contextmanager
from pathlib import Path

import pytest
from guests import eventually

from flexlab.backends.base import Spec
from flexlab.backends.cyclesim import CycleSim
from flexlab.errors import FlexlabError
from flexlab.model.records import Records
from flexlab.paths import PROJECT
from flexlab.run import catalogue
from flexlab.run.plan import runs_of
from flexlab.workloads.base import Trial
from flexlab.workloads.servers import defaults, steering
from flexlab.workloads.servers.apache import Apache
from flexlab.workloads.servers.defaults import Default
from flexlab.workloads.servers.http import Http
from flexlab.workloads.servers.mariadb import MariaDb
from flexlab.workloads.servers.memcached import Memcached
from flexlab.workloads.servers.nginx import NginxUnderApacheBench

CLIENTS = Path(__file__).parents[1] / "programs/awkward_clients.py"
TRACING = "/sys/kernel/tracing"
DOCUMENT = "".join(f"{i:07}\n" for i in range(500))
RECEIVE = 27
# Of a request, and of a completion.
FIXED_FILE, BUFFER_SELECT = 1 << 0, 1 << 5
HAS_BUFFER, HAS_MORE = 1 << 0, 1 << 1


@pytest.mark.parametrize(
    ("workload", "variant", "sweeps", "complaint"),
    [
        ("nginx", "epoll", 'tuning = "multiaccept.rps"', "Did you mean 'multi_accept'"),
        ("nginx", "epoll", 'tuning = "plian"', "Did you mean 'plain'"),
        ("nginx", "epoll", 'tuning = "plain.reuseport"', "stands alone"),
        ("nginx", "epoll", 'tuning = "rps"', "needs more than one core"),
        ("nginx", "epoll", 'tuning = "irq_first.irq_last"\ncores = 2', "exclude each other"),
        ("nginx", "flexsc-paper", 'tuning = "multi_accept"', "as it was published"),
        ("http", "epoll", 'tuning = "multishot"', "unknown tuning of http on epoll"),
        ("http", "io_uring", 'tuning = "sqpoll"', "needs more than one core"),
        ("mariadb", "sync", "threads = 4", 'needs tuning = "pool"'),
        ("several", "epoll", 'tuning = "event"\nserver = "nginx"', "unknown tuning of nginx"),
    ],
)
def test_a_bad_tuning_is_refused_before_any_run(tmp_path, workload, variant, sweeps, complaint):
    path = tmp_path / "mine.toml"
    head = f'workload = "{workload}"\nvariants = "{variant}"\n'
    path.write_text(f"{head}[sweeps]\nconcurrency = 4\n{sweeps}\n")
    with pytest.raises(FlexlabError, match=complaint):
        catalogue.resolve([str(path)])


@pytest.mark.parametrize(("name", "stale"), [("atc11-fig7", True), ("baselines-nginx", False)])
def test_a_new_default_outdates_the_runs_that_named_no_tuning(monkeypatch, name, stale):
    def work():
        return runs_of(*catalogue.resolve([name]), "quick", CycleSim)[0].work

    before = work()
    monkeypatch.setitem(defaults.DEFAULTS, ("nginx", "epoll"), (Default("reuseport"), Default()))
    assert (work() != before) == stale


@contextmanager
def serving(pool, workload, variant, tuning=None, **params):
    """All on the same two cores, so that one boot serves."""
    point = {"concurrency": 4, "cores": 2, **({"tuning": tuning} if tuning else {}), **params}
    workload.check_point(variant, point)
    trial = Trial(variant, point, 1, *pool.get(Spec(cores=2), Spec()))
    workload.prepare(trial)
    trial.server.put("/var/tmp/page", DOCUMENT.encode())
    with workload.serving(trial):
        yield trial
    # A ring outlives its process for a moment, and holds the port.
    eventually(lambda: not listeners(trial.server, workload.port), 0.05)


def listeners(server, port):
    return re.findall(rf":{port:04X} 0+:0000 0A ", server.read("/proc/net/tcp"))


def fetch(trial, port):
    script = rf"printf 'GET /page HTTP/1.0\r\n\r\n' | nc {trial.server.address} {port}"
    assert trial.client.run("sh", "-c", script).stdout.partition("\r\n\r\n")[2] == DOCUMENT


def shell(machine, script):
    return machine.run("sh", "-c", script).stdout


def trace_of_fetches(trial, port, *events):
    def switch(state):
        return "".join(f"echo {state} >{TRACING}/events/{event}/enable; " for event in events)

    shell(trial.server, f"echo >{TRACING}/trace; {switch(1)}")
    for _ in range(2):
        fetch(trial, port)
    return shell(trial.server, f"{switch(0)} cat {TRACING}/trace")


def uring_effects(trial):
    """Which switches the kernel shows signs of."""

    def describe_ring():
        return shell(trial.server, "cat /proc/$(pgrep -x httpd-uring)/fdinfo/*")

    # A ring learns which card to poll only from a receive that has had to wait.
    silent = trial.client.start(["nc", trial.server.address, str(Http.port)])
    eventually(lambda: f"op={RECEIVE}," in describe_ring(), 0.05)
    trace = trace_of_fetches(trial, Http.port, "io_uring", "napi")
    ring = describe_ring()
    silent.signal(signal.SIGKILL)
    silent.wait()
    requests = re.findall(r"submit_req: .* req (\w+),.* opcode (\w+), flags (0x\w+)", trace)
    opcodes = {opcode for _, opcode, _ in requests}
    receives = [int(flags, 16) for _, opcode, flags in requests if opcode == "RECV"]
    completions = [int(flags, 16) for flags in re.findall(r"complete: .* cflags (0x\w+)", trace)]
    assert receives, trace
    signs = {
        "buffers": all(flags & BUFFER_SELECT for flags in receives),
        "multishot": HAS_BUFFER | HAS_MORE in {f & (HAS_BUFFER | HAS_MORE) for f in completions},
        "direct": all(flags & FIXED_FILE for flags in receives),
        "link": re.search(r"opcode READ,.*\n(.*\n)?.*opcode SEND,.*\n.*io_uring_link", trace),
        "statx": "STATX" in opcodes,
        "trap_files": not opcodes & {"OPENAT", "READ"},
        "napi": busy_polled(trace),
        "sqpoll": re.search(r"SqThreadCpu:\s+1\b", ring) and "sq_thread 0" not in trace,
        "ring8": re.search(r"SqMask:\s+0x7\b", ring),
    }
    return {name for name, shown in signs.items() if shown}


def busy_polled(trace):
    """An interrupt's poll has a budget of 64 packets."""
    return re.search(r"napi_poll: .* budget 8$", trace, re.MULTILINE) is not None


@pytest.mark.parametrize(
    "switch",
    "plain buffers multishot direct link statx trap_files napi sqpoll ring8".split(),  # noqa: SIM905
)
def test_an_io_uring_switch_has_its_effect_and_no_other(pool, switch):
    with serving(pool, Http({}), "io_uring", switch) as trial:
        shown = uring_effects(trial)
    assert shown == {"plain": set(), "multishot": {"multishot", "buffers"}}.get(switch, {switch})


class ShortOfBuffers(Http):
    def server_command(self, trial):
        command = super().server_command(trial)
        return [re.sub(r"--buffers=\d+", "--buffers=3", word) for word in command]


@pytest.mark.sanitized
@pytest.mark.parametrize(
    ("tuning", "sendfile"),
    [
        ("multishot.link.ring8", False),
        ("buffers.direct.link.ring8.statx", False),
        ("multishot.direct.trap_files.napi", True),
        ("sqpoll.link.ring8", False),
    ],
)
def test_io_uring_survives_awkward_clients(pool, tmp_path, tuning, sendfile):
    subprocess.run([sys.executable, CLIENTS, "", "", tmp_path], check=True)
    with serving(pool, ShortOfBuffers({"sendfile": sendfile}), "io_uring", tuning) as trial:
        server, client = trial.server, trial.client
        for path in tmp_path.iterdir():
            server.put(f"/var/tmp/{path.name}", path.read_bytes())
        client.put("/tmp/clients.py", CLIENTS.read_bytes())

        def open_files():
            ring = "cd /proc/$(pgrep -x httpd-uring); ls fd; cat fdinfo/*"
            return re.findall(r"^\d+$|^ +\d+: TCP$", shell(server, ring), re.MULTILINE)

        before, usual = open_files(), server.read("/proc/sys/net/ipv4/tcp_wmem").strip()
        # So that sends fall short.
        server.run("sysctl", "net.ipv4.tcp_wmem=4096 8192 8192")
        said = client.run("python3", "-S", "/tmp/clients.py", server.address, str(Http.port)).stdout
        server.run("sysctl", f"net.ipv4.tcp_wmem={usual}")
        assert said == "all replies were right\n"
        eventually(lambda: open_files() == before)


@pytest.mark.parametrize(
    ("tuning", "workers", "sockets"),
    [("plain", 2, 1), ("reuseport", 2, 2), ("one_worker.multi_accept.busy_poll", 1, 1)],
)
def test_nginx_switches(pool, tuning, workers, sockets):
    def accepts():
        calls = dict(map(str.split, trial.server.read("/proc/testbed/traps").splitlines()))
        return int(calls.get("288", 0))

    with serving(pool, NginxUnderApacheBench({}), "epoll", tuning) as trial:
        before = accepts()
        trace = trace_of_fetches(trial, 80, "napi")
        # With multi_accept it goes on until an accept fails.
        assert (accepts() - before >= 4) == ("multi_accept" in tuning) or workers > sockets
        assert busy_polled(trace) == ("busy_poll" in tuning)
        assert len(listeners(trial.server, 80)) == sockets
        eventually(lambda: int(shell(trial.server, "pgrep -xc nginx")) == workers + 1)


@pytest.mark.parametrize("mpm", ["worker", "event"])
def test_apache_runs_on_the_chosen_mpm(pool, mpm):
    tuning = "event" if mpm == "event" else "plain"
    with serving(pool, Apache({}), "sync", tuning, threads=4) as trial:
        fetch(trial, 80)
        maps = shell(trial.server, "cat /proc/$(pgrep -nx apache2)/maps")
    assert set(re.findall(r"mod_mpm_(\w+)", maps)) == {mpm}


def test_memcached_has_the_threads_that_were_asked_for(pool):
    with serving(pool, Memcached({}), "epoll", threads=3) as trial:
        stats = shell(trial.client, rf"printf 'stats\r\n' | nc -N {trial.server.address} 11211")
    assert "STAT threads 3\r" in stats


@pytest.mark.long
def test_mariadb_serves_from_its_pool(pool):
    mariadb = MariaDb({"rows": 1000})
    with serving(pool, mariadb, "sync", "pool", threads=3) as trial:
        trial.run(trial.client, mariadb.load.counted_command(trial, 16), 600)
        mariadb.check_server(trial)
        chosen = mariadb.query(trial, "SELECT @@thread_handling, @@thread_pool_size")
    assert chosen.split() == ["pool-of-threads", "3"]


def cores_of(event, trace):
    return set(map(int, re.findall(rf"\[(\d+)\].* {event}", trace)))


@pytest.mark.parametrize(
    ("tuning", "interrupted", "in_tcp"),
    [
        ("irq_first", 0, 0),
        ("irq_last", 1, 1),
        ("rps_others", 0, 1),
        ("irq_last.rps_others", 1, 0),
    ],
)
def test_packets_are_handled_where_they_are_steered(pool, tuning, interrupted, in_tcp):
    with serving(pool, Http({}), "epoll", tuning) as trial:
        # An interrupt moves only when it next comes.
        fetch(trial, Http.port)
        trace = trace_of_fetches(trial, Http.port, "napi", "sock/inet_sock_set_state")
    assert cores_of(r"napi_poll: .* eth0 work [1-9]", trace) == {interrupted}
    assert cores_of("inet_sock_set_state: .* newstate=TCP_ESTABLISHED", trace) == {in_tcp}


def test_the_kernels_settings_are_put_back_even_after_a_failure(pool):
    server, _ = pool.get(Spec(cores=2), Spec())
    tuning = "busy_poll.defer_irqs.irq_last.rps.rfs"
    wanted = steering.settings(server, set(tuning.split(".")))

    def current():
        return {path: server.read(path).strip() for path in wanted}

    before = current()
    with pytest.raises(ZeroDivisionError), serving(pool, Http({}), "epoll", tuning) as trial:  # noqa: PT012
        assert current() == wanted
        fetch(trial, Http.port)
        raise ZeroDivisionError
    assert current() == before
    assert all(before[path] != value for path, value in wanted.items())


@pytest.mark.parametrize("ours", [True, False])
def test_a_default_changes_the_kernel_only_in_our_own_guests(pool, monkeypatch, ours):
    server, _ = pool.get(Spec(cores=2), Spec())
    assert server.is_disposable
    monkeypatch.setitem(defaults.DEFAULTS, ("http", "epoll"), (Default(), Default("busy_poll")))
    monkeypatch.setattr(server, "is_disposable", ours)
    with serving(pool, Http({}), "epoll") as trial:
        assert bool(int(trial.server.read("/proc/sys/net/core/busy_poll"))) == ours
    assert [caveat.text for caveat in Http({}).caveats(trial)] == (
        [] if ours else ["without busy_poll, unless the tuning names it"]
    )


def test_each_default_is_within_three_percent_of_its_stored_sweeps_best():
    sweeps = defaultdict(list)
    stored = PROJECT.glob("results/studies/baselines*")
    for sample in (s for directory in stored for s in Records(directory).samples()):
        server = sample.experiment.removeprefix("baselines-")
        sweeps[server, sample.variant, sample.params["cores"]].append(sample)
    assert {server for server, _, _ in sweeps} == {
        *("nginx", "http", "apache", "memcached", "bind", "mariadb")
    }

    for (server, variant, cores), samples in sweeps.items():
        default = defaults.get(server, variant, cores)
        chosen = {"tuning": default.tuning, "threads": default.threads_per_core * cores}
        (ours,) = [s for s in samples if all(s.params.get(k, v) == v for k, v in chosen.items())]
        best = min(sample.metrics["cycles_per_op"] for sample in samples)
        assert ours.metrics["cycles_per_op"] < 1.03 * best, (server, variant, cores)
