"""A user's own server: the `server` workload, `flexlab try`, and workloads from elsewhere."""

import json
import tomllib

import pytest
from own_files import write

from flexlab.backends.base import Spec
from flexlab.errors import GuestError
from flexlab.run.measure import by_its_method
from flexlab.workloads.base import InvalidRunError, Trial
from flexlab.workloads.own.server import AnyServer

LOAD = "pipeload {address} {port} 16 1 300 100"


def samples_in(directory):
    return [json.loads(line) for line in (directory / "samples.jsonl").read_text().splitlines()]


def test_one_file_runs_a_server_with_sweeps_and_variants_of_its_own(flexlab, guest, tmp_path):
    result = flexlab("run", write(tmp_path), "--backend", "tcg", "--out", "out")
    assert result.returncode == 0, result.stderr
    samples = samples_in(tmp_path / "out")
    assert len({(sample["variant"], sample["params"]["gets"]) for sample in samples}) == 6
    for sample in samples:
        assert sample["metrics"]["ops"] >= 300
        assert "epoll_wait" in sample["trapped"]
        raw = (tmp_path / "out" / sample["raw"]).read_text()
        assert ("nobody -t 2" in raw) == (sample["variant"] == "bigger")
    assert flexlab("report", "out").returncode == 0
    assert list(tmp_path.glob("out/figures/mine-*.svg"))


@pytest.mark.parametrize(
    ("settings", "complaint"),
    [
        ({"command": "memcached -u absent"}, "exited with 67: can't find the user absent"),
        ({"command": "echo bye"}, "not start listening on TCP port 11211. It exited with 0: bye"),
        ({"load": "sh -c 'echo refused >&2; exit 3'"}, "exited with 3: refused"),
        ({"ops": r"(\d+) done"}, 'matches nothing in the load\'s output, which ends: {"ops"'),
        ({"check": "false"}, "`false` exited with 1"),
        (
            {"prepare": "sh -c 'memcached -d -u nobody; until nc -z localhost 11211; do :; done'"},
            "another program already listens on port 11211",
        ),
    ],
)
def test_a_failure_comes_with_the_last_words(pool, settings, complaint):
    workload = AnyServer({"port": 11211, "command": "memcached -u nobody", "load": LOAD} | settings)
    with pytest.raises(InvalidRunError) as error:
        by_its_method(workload, Trial("flexsc", {"cores": 1}, 1, *pool.get(Spec(), Spec())))
    if "prepare" in settings:
        pool.discard()
    assert complaint in str(error.value)


def test_a_load_that_hangs_is_given_up_at_its_limit(pool):
    settings = {"port": 11211, "command": "memcached -u nobody", "load": "sleep 100"}
    trial = Trial("sync", {"cores": 1}, 1, *pool.get(Spec(), Spec()))
    with pytest.raises(GuestError, match="did not finish in 3 s"):
        by_its_method(AnyServer(settings | {"timeout_s": 2}), trial)
    pool.discard()


LEAVES_A_DAEMON = """
workload = "command"
variants = ["sync"]
profiles.quick = { repeats = 2, seconds = 1 }
settings.command = "sh -c '! pidof sleep && setsid -f sleep 1000'"
settings.timeout_s = 1e12
"""


def test_no_process_of_one_run_is_there_in_the_next(flexlab, guest, tmp_path):
    result = flexlab("run", write(tmp_path, LEAVES_A_DAEMON), "--backend", "tcg", "--out", "out")
    assert "2 valid and 0 invalid" in result.stderr


def test_try_answers_in_one_screen_and_writes_the_file(flexlab, guest, tmp_path):
    timed = "pipeload {address} 11211 96 1 100000000 1"
    options = ["--backend", "cyclesim", "--port", 11211, "--load", timed]
    result = flexlab("try", *options, "--", "memcached", "-u", "nobody", "-t", "1")
    assert result.returncode == 0, result.stderr
    print(result.stdout)
    assert len(result.stdout.splitlines()) <= 24
    assert "flexsc-threads does not help: too few of its threads have work" in result.stdout
    assert "A port to libflexsc could reach" in result.stdout

    out = tmp_path / "out/try-memcached"
    traps = {sample["variant"]: sample["metrics"]["traps_per_op"] for sample in samples_in(out)}
    assert traps["flexsc-sockets"] < traps["sync"] / 2
    assert tomllib.loads((out / "experiment.toml").read_text())["settings"]["port"] == 11211
    again = flexlab("run", out / "experiment.toml", "--backend", "cyclesim", "--out", out)
    assert "9 of 9 runs are in" in again.stderr


@pytest.mark.long
def test_try_says_why_a_program_cannot_gain(flexlab, guest):
    result = flexlab("try", "--backend", "cyclesim", "--", "ldconfig", "--version")
    assert result.stdout.count("statically linked") == 2
    result = flexlab("try", "--backend", "cyclesim", "--", "true")
    assert "flexsc-threads does not help: it has one thread" in result.stdout
    assert "needs --port too" in flexlab("try", "--load", "true", "--", "true").stderr


@pytest.mark.long
def test_a_package_that_links_manual_pages_is_added(flexlab, guest):
    packages = ["--package", "default-jre-headless", "--package", "libhsqldb-java"]
    result = flexlab("exec", *packages, "java", "--version")
    assert result.returncode == 0, result.stderr
    assert "OpenJDK" in result.stdout


@pytest.mark.long
def test_a_package_is_added_to_the_guest(flexlab, guest):
    result = flexlab(
        "exec", "--package", "redis-server", "--package", "Redis-Tools", "redis-cli", "-v"
    )
    assert result.stdout.startswith("redis-cli ")
