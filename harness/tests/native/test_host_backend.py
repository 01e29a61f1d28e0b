"""The host backend, on this machine's own kernel. Nothing here asserts a time."""

import json
import signal
import subprocess
from contextlib import suppress
from pathlib import Path

import psutil
import pytest
from guests import FLEXLAB, eventually

from flexlab.backends.base import CUT, Options, Spec
from flexlab.backends.host import Host
from flexlab.paths import PROJECT

ONCE = "profiles.quick = { repeats = 1, seconds = 0.6 }\n"


@pytest.fixture(scope="module")
def host():
    return Host.create(Options(pytest.fail))


@pytest.fixture
def run(flexlab, tmp_path):
    """Returns the samples by variant."""

    def run(text, status=0):
        (tmp_path / "e.toml").write_text(ONCE + text)
        result = flexlab("run", "e.toml", "--backend", "host", "--out", "out")
        assert result.returncode == status, result.stderr
        lines = (tmp_path / "out/samples.jsonl").read_text().splitlines()
        return {sample["variant"]: sample for sample in map(json.loads, lines)}

    return run


def test_its_machines_reach_each_other_and_can_change_nothing(host):
    with host.boot_pair(Spec(), Spec()) as pair:
        for machine in pair:
            assert machine.run("ip", "route").stdout.split()[:3] == ["10.0.0.0/24", "dev", "eth0"]
            assert "default" not in machine.run("ip", "route", "show", "table", "all").stdout
            assert machine.read("/proc/1/comm") == "flexlab-agent\n"
            for path in (
                "/usr/bin",
                "/proc/sys/kernel/panic",
                "/proc/sys/net/core/somaxconn",
                "/sys",
            ):
                assert machine.run("test", "-w", path, check=False).status
            assert machine.run("test", "-e", str(PROJECT), check=False).status


def test_no_process_or_file_outlives_a_machine(host):
    # Other tests' guests may still be running.
    others = set(psutil.Process().children(recursive=True))
    with host.boot(Spec()) as machine:
        machine.run("sh", "-c", "touch /var/tmp/left; setsid -f sleep 1000 >/dev/null 2>&1")
        started = set(psutil.Process().children(recursive=True)) - others
        assert (machine.scratch / "var/tmp/left").exists()
    assert len(started) >= 4
    assert not any(process.is_running() for process in started)
    assert not machine.scratch.exists()


SPIN = "import threading, time\ndef spin():\n while time.thread_time() < 0.3: pass\n"
SPIN += "(t := threading.Thread(target=spin)).start(); t.join(); open('/tmp/done', 'w'); input()"


def test_cpu_time_is_of_its_own_processes_and_takes_in_those_that_ended(host):
    with host.boot_pair(Spec(sharing="client"), Spec()) as (server, client):
        assert list(server.cpus) == list(client.cpus)
        before = [machine.cpu_times().busy_s for machine in (server, client)]
        job = client.start(["python3.11", "-c", SPIN])
        eventually(lambda: not client.run("test", "-e", "/tmp/done", check=False).status)
        assert client.cpu_times().busy_s - before[1] >= 0.3
        job.write(b"\n")
        job.wait()
        assert client.cpu_times().busy_s - before[1] >= 0.28
        assert server.cpu_times().busy_s == before[0]


def test_a_programs_output_is_bounded(host):
    with host.boot(Spec()) as machine:
        output = machine.run("sh", "-c", "echo first; head -c 60M /dev/zero; echo last").stdout
    assert len(output) < 13 << 20
    assert (output[:5], CUT in output, output[-5:]) == ("first", True, "last\n")


@pytest.mark.parametrize(
    ("workload", "baseline"),
    [
        ("apache", "sync"),
        ("http-threads", "sync"),
        ("http", "epoll"),
        ("memcached", "epoll"),
        ("nginx", "epoll"),
    ],
)
def test_each_server_runs_on_the_user_engine(run, flexlab, tmp_path, workload, baseline):
    text = f'workload = "{workload}"\nvariants = ["{baseline}", "flexsc-user", "flexsc"]\n'
    samples = run(text + 'sweeps = { concurrency = 128, sharing = "client" }')
    assert ("flexsc" in samples) == Path("/proc/flexsc").exists()
    ours, theirs = samples["flexsc-user"]["metrics"], samples[baseline]["metrics"]
    assert ours["posted_calls"] > 0
    assert "posted_calls" not in theirs
    assert {"ops_per_s", "cpu_ns_per_op", "client_load"} <= ours.keys() & theirs.keys()
    assert any(name.startswith("latency_p99") for name in ours)
    assert flexlab("report", "out").returncode == 0
    assert "## In real time, on a stock kernel" in (tmp_path / "out/report.md").read_text()
    assert ",cpu_ns_per_op," in (tmp_path / "out/results.csv").read_text()


def test_the_workload_in_the_manual_runs_as_written(run, tmp_path):
    manual = (PROJECT / "docs/experiments.md").read_text()
    source = manual.partition("```python\n")[2].partition("```")[0]
    (tmp_path / "mine.py").write_text(source.replace("my-server", "httpd-threads"))
    samples = run('workload = "mine"\nvariants = ["sync", "flexsc-user"]\nsweeps.concurrency = 64')
    assert [sample["repeatable"] for sample in samples.values()] == [False, False]
    assert all(sample["metrics"]["ops"] >= 64 for sample in samples.values())


OWN_GENERATOR = """
import json
from flexlab.workloads.server import ServerWorkload

class Mine(ServerWorkload):
    variants = ("epoll",)
    port = 11211

    def server_command(self, trial):
        return ["memcached"]

    def load_command(self, trial, seconds):
        return ["pipeload", trial.server.address, "11211", "4", "1", "500", str(seconds)]

    def read_load(self, trial, output):
        trial.metrics |= json.loads(output)
"""


def test_a_workload_can_bring_its_own_generator(run, tmp_path):
    (tmp_path / "mine.py").write_text(OWN_GENERATOR)
    assert 4 <= run('workload = "mine"\nvariants = "epoll"')["epoll"]["metrics"]["ops"] <= 500


ANSWERS = """
import socket, sys
server = socket.socket(type=socket.SOCK_DGRAM)
server.bind(("", 8000))
while True:
    server.sendto(sys.argv[1].encode(), server.recvfrom(99)[1])
"""
ASKS = """
import socket, sys
(client := socket.socket(type=socket.SOCK_DGRAM)).connect((sys.argv[1], 8000))
for _ in range(300):
    client.send(b"?"), client.recv(999)
"""
TWO_BUILDS = """
workload = "server"
variants = ["sync", "alike", "broken"]
[settings]
files = ["answers.py", "asks.py"]
port = 8000
udp = true
command = "python3.11 answers.py the-whole-answer-to-the-question"
commands.alike = "python3.11 answers.py the-whole-answer-to-that-question"
commands.broken = "python3.11 answers.py error"
load = "python3.11 asks.py {address}"
"""


def test_a_build_that_answers_only_errors_to_an_unknown_load_is_invalid(run, tmp_path):
    (tmp_path / "answers.py").write_text(ANSWERS)
    (tmp_path / "asks.py").write_text(ASKS)
    samples = run(TWO_BUILDS, status=1)
    assert [sample["valid"] for sample in samples.values()] == [True, True, False]
    assert samples["sync"]["metrics"]["ops"] == 300
    assert (
        "its replies had 5 bytes for each operation, and sync's 32" in samples["broken"]["reason"]
    )
    assert run(TWO_BUILDS + "same_replies = false")["broken"]["valid"]


def test_try_runs_this_machines_own_programs(flexlab, tmp_path):
    (tmp_path / "answers.py").write_text(ANSWERS)
    (tmp_path / "asks.py").write_text(ASKS)
    options = [
        "--backend",
        "host",
        "--udp",
        "--port",
        8000,
        "--put",
        "answers.py",
        "--put",
        "asks.py",
    ]
    load = "/usr/bin/python3 asks.py {address}"
    result = flexlab("try", *options, "--load", load, "--", "/usr/bin/python3", "answers.py", "yes")
    assert result.returncode == 0, result.stderr
    assert "this machine's own programs" in result.stderr
    assert "flexsc-threads (user engine) does not help: it has one thread" in result.stdout


def test_the_papers_premise_is_measured_by_the_clock_and_decides_no_claim(flexlab, tmp_path):
    result = flexlab("run", "osdi10-modeswitch", "osdi10-fig1", "--backend", "host", "--out", "out")
    assert result.returncode == flexlab("report", "out").returncode == 0, result.stderr
    last = json.loads((tmp_path / "out/samples.jsonl").read_text().splitlines()[-1])["metrics"]
    assert min(last["user_speed"], last["user_speed_at_500"]) > 0
    report = (tmp_path / "out/report.md").read_text()
    assert "only stands beside it" in report
    assert "| agrees |" not in report
    assert "| disagrees |" not in report


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_a_signal_leaves_no_process(host, tmp_path, number):
    text = 'workload = "apache"\nvariants = "sync"\n'
    text += 'sweeps = { concurrency = 8, sharing = "neighbour" }\n'
    (tmp_path / "e.toml").write_text(text + "profiles.quick = { repeats = 1, seconds = 100 }")
    with subprocess.Popen(
        [*FLEXLAB, "run", "e.toml", "--backend", "host"], cwd=tmp_path
    ) as process:

        def with_load():
            found = psutil.Process(process.pid).children(recursive=True)
            with suppress(psutil.NoSuchProcess):
                return found if {"ab", "dd"} <= {each.name() for each in found} else None

        started = eventually(with_load)
        process.send_signal(number)
    eventually(lambda: all(not p.is_running() or p.status() == "zombie" for p in started))
