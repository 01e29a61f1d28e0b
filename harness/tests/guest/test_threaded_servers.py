"""Debian's Apache, MariaDB and BIND under FlexSC-Threads, driven from a client VM."""

import re
import signal
import time

import pytest
from guests import eventually

from flexlab.backends.base import Spec
from flexlab.build import cache
from flexlab.run.measure import by_its_method
from flexlab.workloads import counters
from flexlab.workloads.base import Trial
from flexlab.workloads.servers import bind
from flexlab.workloads.servers.apache import Apache
from flexlab.workloads.servers.bind import Bind
from flexlab.workloads.servers.mariadb import MariaDb

LONG = pytest.mark.long
CORES = [1, pytest.param(2, marks=LONG), pytest.param(4, marks=LONG)]
DOCUMENT = "".join(f"{i:07}\n" for i in range(20_000))


def post_every_call(workload):
    """An emulated client is often too slow to make the load that FlexSC-Threads waits for."""
    command = workload.server_command
    workload.server_command = lambda trial: ["env", "FLEXSC_MIN_BATCH=0", *command(trial)]
    return workload


def start(pool, workload, cores=1, variant="flexsc", seconds=2, slowed=False, **params):
    machines = pool.get(Spec(cores, slowed=slowed), Spec())
    trial = Trial(variant, {"concurrency": 32, **params}, seconds, *machines)
    workload.prepare(trial)
    return trial


def under_load(workload, trial, meanwhile=lambda: None, requests=300):
    """The load checks the replies. Every request must also have posted a call."""
    before = counters.read(trial.server)
    argv = workload.load.counted_command(trial, requests)
    load = trial.client.start(argv)
    meanwhile()
    ops = workload.load.read(trial, trial.record(argv, load.wait(trial.seconds + 900)))["ops"]
    assert ops == requests
    counters.use(trial, counters.read(trial.server) - before, ops, workload.least_served(ops))
    workload.check_server(trial)


def pids(server, name):
    """The oldest first."""
    return server.run("pgrep", "-x", name, check=False).stdout.split()


def stop(trial, job, name):
    trial.server.run("kill", "-TERM", pids(trial.server, name)[0])
    result = job.wait(300)
    assert result.status == 0, result.stderr
    assert not pids(trial.server, name)
    # A parent that only watches its workers says that it posted nothing.
    assert not re.search("flexsc-threads: (?!this process posted nothing)", result.stderr)
    return result.stderr


def fetch(trial, port=80):
    script = rf"printf 'GET /large HTTP/1.0\r\n\r\n' | nc -w 60 {trial.server.address} {port}"
    return trial.client.run("sh", "-c", script).stdout.partition("\r\n\r\n")[2]


@pytest.mark.parametrize("cores", CORES)
@pytest.mark.parametrize("eager", [True, False])
def test_apache_serves_reloads_and_stops(pool, cores, eager):
    apache = Apache({"keep_alive": False})
    if eager:
        post_every_call(apache)
    trial = start(pool, apache, cores, seconds=4, threads=64)
    trial.server.put("/var/tmp/large", DOCUMENT.encode())
    with apache.serving(trial) as job:
        parent, worker = pids(trial.server, "apache2")

        def reload():
            assert fetch(trial) == DOCUMENT
            trial.server.run("kill", "-USR1", parent)

        under_load(apache, trial, reload, 1500)
        eventually(lambda: worker not in pids(trial.server, "apache2"))
        under_load(apache, trial)
        assert fetch(trial) == DOCUMENT
        assert not re.search(
            r":(error|crit|alert|emerg)\].*(?<!MaxRequestWorkers setting)$",
            stop(trial, job, "apache2"),
            re.MULTILINE,
        )


class ApacheWithAcceptMutex(Apache):
    def server_command(self, trial):
        more = [
            "Listen 0.0.0.0:81",
            "Mutex pthread",
            "ServerLimit 3",
            "StartServers 2",
            "MaxRequestWorkers 16",
        ]
        return [*super().server_command(trial), *(w for line in more for w in ("-c", line))]


def test_apache_outlives_the_holder_of_its_accept_mutex(pool):
    apache = post_every_call(ApacheWithAcceptMutex({"keep_alive": False}))
    trial = start(pool, apache, seconds=1, threads=8)
    trial.server.put("/var/tmp/large", DOCUMENT.encode())

    def holder():
        # The other listener waits for the mutex. Only the holder is in call 232, epoll_wait.
        search = "grep -ls '^232 ' /proc/[0-9]*/task/*/syscall || true"
        return {path.split("/")[2] for path in trial.server.run("sh", "-c", search).stdout.split()}

    with apache.serving(trial) as job:
        eventually(lambda: len(pids(trial.server, "apache2")) == 3)
        for port in (80, 81):
            (pid,) = eventually(holder)
            trial.server.run("kill", "-KILL", pid)
            assert fetch(trial, port) == DOCUMENT
        under_load(apache, trial)
        stop(trial, job, "apache2")


@pytest.mark.parametrize("cores", CORES)
def test_mariadb_serves_reloads_and_stops(pool, cores):
    mariadb = post_every_call(MariaDb({"rows": 2000}))
    trial = start(pool, mariadb, cores, concurrency=16)
    with mariadb.serving(trial) as job:
        under_load(mariadb, trial, lambda: job.signal(signal.SIGHUP), 48)
        assert mariadb.query(trial, "CHECK TABLE sbtest.sbtest1").endswith("status\tOK")
        log = stop(trial, job, "mariadbd")
    assert "Shutdown complete" in log
    assert "[ERROR]" not in log


@pytest.mark.parametrize("cores", CORES)
def test_bind_serves_reloads_and_stops(pool, cores):
    named = post_every_call(Bind({"names": 100}))
    trial = start(pool, named, cores, threads=4)
    with named.serving(trial) as job:

        def reload():
            trial.server.put(bind.ZONE_FILE, bind.zone(101, serial=2))
            job.signal(signal.SIGHUP)

        assert named.look_up(trial, 100) == []
        under_load(named, trial, reload, 3000)
        eventually(lambda: named.look_up(trial, 100) == [str(bind.FIRST_ADDRESS + 100)])
        assert "exiting" in stop(trial, job, "named")


SERVERS = [
    pytest.param(Apache({"keep_alive": False}), "apache2", {"threads": 200}, id="apache"),
    pytest.param(MariaDb({"rows": 20_000}), "mariadbd", {"tuning": "plain"}, id="mariadb"),
]


@LONG
@pytest.mark.parametrize(("workload", "name", "params"), SERVERS)
def test_at_256_clients_a_fifth_of_the_traps_remain(pool, workload, name, params):
    traps = {}
    for variant in ("sync", "flexsc"):
        trial = start(
            pool,
            workload,
            1,
            variant,
            20,
            slowed=workload.outruns_client,
            concurrency=256,
            **params,
        )
        metrics = by_its_method(workload, trial).metrics
        print(name, variant, metrics)
        traps[variant] = metrics["traps_per_op"]
    assert traps["flexsc"] <= 0.2 * traps["sync"]


def footprint(server, name):
    """Of the process that serves."""
    pid = pids(server, name)[-1]
    status = server.read(f"/proc/{pid}/status")
    fields = ("VmData", "RssAnon", "Threads")
    return {field: int(re.search(rf"{field}:\s+(\d+)", status)[1]) for field in fields}


# Apache keeps a pool for each connection that it has ever had at once, so this has the most.
OCCUPY_EVERY_WORKER = r"""
for i in $(seq 256); do
    exec {fd}<>/dev/tcp/$0/80
    printf 'GET /document HTTP/1.0\r\n' >&$fd; all+=($fd)
done
sleep 15
for fd in ${all[@]}; do printf '\r\n' >&$fd; done
for fd in ${all[@]}; do read -r -u $fd; done
"""


@LONG
@pytest.mark.parametrize(("workload", "name", "params"), SERVERS)
def test_ten_minutes_at_256_clients(pool, workload, name, params):
    trial = start(pool, workload, seconds=600, concurrency=256, **params)
    readings, end = [], time.monotonic() + 600
    with workload.serving(trial) as job:
        if name == "apache2":
            trial.client.run("bash", "-c", OCCUPY_EVERY_WORKER, trial.server.address)
        while time.monotonic() < end or len(readings) < 9:
            requests = 20_000 if name == "apache2" else 512
            under_load(workload, trial, lambda: time.sleep(5), requests)
            readings.append(footprint(trial.server, name))
        print(name, readings)
        stop(trial, job, name)
    # The first minutes fill the server's own pools.
    early, late = (
        {field: max(reading[field] for reading in part) for field in readings[0]}
        for part in (readings[: len(readings) * 5 // 9], readings[len(readings) * 6 // 9 :])
    )
    # InnoDB starts background threads on demand, each with a stack of 8 MB.
    assert late["VmData"] <= (1.001 if name == "apache2" else 1.02) * early["VmData"]
    # A thread's first eviction touches pages that it has had from the start.
    assert late["RssAnon"] <= 1.02 * early["RssAnon"] + 4 * late["Threads"]


@pytest.mark.long
def test_mariadbs_table_is_made_once_where_copying_is_faster(pool, monkeypatch, tmp_path):
    monkeypatch.setattr(cache, "cache_dir", lambda: tmp_path)
    mariadb = MariaDb({"rows": 1000})
    for _ in range(2):
        pool.discard()
        server, client = pool.get(Spec(), Spec())
        server.copies_faster = True
        trial = Trial("sync", {"concurrency": 1, "cores": 1}, 1, server, client)
        mariadb.prepare(trial)
        monkeypatch.setattr(mariadb, "_create", None)
    with mariadb.serving(trial):
        mariadb.check_server(trial)
    pool.discard()
