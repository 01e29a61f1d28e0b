"""A user's own server: the `server` workload, `flexlab try`, and workloads from elsewhere."""

import json
import tomllib

import pytest

from flexlab import methods, workloads
from flexlab.backends.base import Spec
from flexlab.build import bootstrap
from flexlab.errors import FlexlabError, GuestError
from flexlab.run import catalogue
from flexlab.workloads import own
from flexlab.workloads.base import InvalidRunError, Trial
from flexlab.workloads.own.server import AnyServer

LOAD = "pipeload {address} {port} 16 1 300 100"
FILE = """
workload = "server"
variants = ["sync", "flexsc-sockets", "bigger"]
sweeps = { concurrency = 16, Gets = [1, 2] }
figure = { x = "gets", metrics = ["traps_per_op"] }
profiles.quick = { repeats = 1, seconds = 1 }

[settings]
files = ["data"]
port = 11211
command = ["memcached", "-u", "nobody", "-t", "1"]
commands.bigger = "memcached -u nobody -t 2"
load = ["pipeload", "{address}", "{port}", "{concurrency}", "{gets}", "300", "100"]
check = ["grep", "-Fx", "$(reboot); {{gets}} 'x'", "data/text"]
ops = '"ops": (\\d+)'
"""


def write(tmp_path, text=FILE):
    (tmp_path / "data").mkdir(exist_ok=True)
    (tmp_path / "data/text").write_text("$(reboot); {gets} 'x'\n")
    (tmp_path / "mine.toml").write_text(text)
    return str(tmp_path / "mine.toml")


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
    ("old", "new", "complaint"),
    [
        ('"{address}"', '"{adress}"', "settings.load: unknown name in braces 'adress'. Did you"),
        ('"{gets}"', '"1"', "gets is swept, but no command has {gets}"),
        ('x = "gets"', 'x = "get"', "figure.x: unknown sweep 'get'. Did you mean 'gets'"),
        ('"bigger"]', '"biger"]', "unknown variant 'biger'. Did you mean 'bigger'"),
        ("nobody -t 2", "nobody | cat", "'|' needs a shell"),
        ("nobody -t 2", "nobody 'x", "No closing quotation"),
        ("(\\d+)", "\\d+", "the pattern needs one group"),
        ("(\\d+)", "(\\d+", "the pattern is malformed"),
        ('["data"]', '["absent"]', "there is no file"),
        ("[1, 2]", "[1, 2.5]", "sweeps.gets"),
        ("[1, 2]", f"[1, {10**40}]", "sweeps.gets"),
        ("port = 11211", "port =\xa011211", r"in 'port =\xa011211'"),
    ],
)
def test_a_mistake_in_the_file_is_named(tmp_path, old, new, complaint):
    assert old in FILE
    with pytest.raises(FlexlabError) as error:
        catalogue.resolve([write(tmp_path, FILE.replace(old, new))])
    assert complaint in str(error.value)


@pytest.mark.parametrize(
    "command",
    ["a; b", "a;b", "a\nb", "a&&b", "a &", "a&b", "a|b", "a >log", "a 2>&1", "a $(b)", "a # b"],
)
def test_what_only_a_shell_could_run_is_refused(command):
    with pytest.raises(ValueError, match="a shell"):
        own.split(command)


@pytest.mark.parametrize(
    ("command", "words"),
    [
        ("\n a \\\n  b\n", ["a", "b"]),
        ("a -x\n  -y", ["a", "-x", "-y"]),
        ("a http://h/?b=1&c=2#d", ["a", "http://h/?b=1&c=2#d"]),
        ("""a ';' "|" \\& 'b\\\nc'""", ["a", ";", "|", "&", "b\\\nc"]),
    ],
)
def test_one_command_is_split_as_a_shell_would(command, words):
    assert own.split(command) == words


# Each is a line of some generator's, and the count in it.
REPORTS = [
    "Non-2xx responses:      %d",
    "Failed requests:        %d",
    "  Queries lost:         %d (0.00%%)",
    "requests: 9 total, 9 started, 9 done, 9 succeeded, %d failed, 0 errored, 0 timeout",
    "status codes: 10 2xx, 10 3xx, 0 4xx, %d 5xx",
    "Errors: total %d client-timo 0 socket-timo 0 connrefused 0 connreset 0",
    "Reply status: 1xx=0 2xx=10 3xx=10 4xx=%d 5xx=0",
    "number of failed transactions: %d (0.000%%)",
    "  Non-2xx or 3xx responses: %d",
    "  Socket errors: connect 0, read %d, write 0, timeout 0",
]


@pytest.mark.parametrize("line", REPORTS)
def test_a_generators_failures_are_no_operations(line):
    workload = AnyServer({"port": 1, "command": "a", "load": "b", "ops": r"^(\d+) done"})
    assert workload.count_operations(f"20 done\n{line % 0}\n") == 20
    with pytest.raises(InvalidRunError, match="some requests failed"):
        workload.count_operations(f"20 done\n{line % 10}\n")


def test_only_names_in_braces_are_filled():
    words = ['{"a": 1}', "${HOME}", "{}", "{Size}k", "{{size}}"]
    assert own.fill(words, {"size": "{a}"}) == ['{"a": 1}', "${HOME}", "{}", "{a}k", "{size}"]


@pytest.mark.parametrize(
    ("settings", "complaint"),
    [
        ({"command": "memcached -u absent"}, "exited with 67: can't find the user absent"),
        ({"command": "echo bye"}, "did not start listening on port 11211. It exited with 0: bye"),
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
        methods.measure(workload, Trial("flexsc", {"cores": 1}, 1, *pool.get(Spec(), Spec())))
    if "prepare" in settings:
        pool.discard()
    assert complaint in str(error.value)


def test_a_load_that_hangs_is_given_up_at_its_limit(pool):
    settings = {"port": 11211, "command": "memcached -u nobody", "load": "sleep 100"}
    trial = Trial("sync", {"cores": 1}, 1, *pool.get(Spec(), Spec()))
    with pytest.raises(GuestError, match="did not finish in 3 s"):
        methods.measure(AnyServer(settings | {"timeout_s": 2}), trial)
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
    assert "3 of 3 runs are in" in again.stderr


def test_try_says_why_a_program_cannot_gain(flexlab, guest):
    result = flexlab("try", "--backend", "cyclesim", "--", "ldconfig", "--version")
    assert result.stdout.count("statically linked") == 2
    result = flexlab("try", "--backend", "cyclesim", "--", "true")
    assert "flexsc-threads does not help: it has one thread" in result.stdout
    assert "needs --port too" in flexlab("try", "--load", "true", "--", "true").stderr


MINE = """
from flexlab.workloads.own.command import Command

class Mine(Command):
    variants = ("sync",)
"""


def test_a_workload_can_live_beside_the_file(tmp_path):
    text = 'workload = "own"\nvariants = "sync"\nsettings.command = "true"'
    (tmp_path / "own.py").write_text(MINE)
    (experiment,) = catalogue.resolve([write(tmp_path, text)])
    assert type(workloads.create(experiment, "quick")).__name__ == "Mine"

    (tmp_path / "bad.py").write_text("import absent")
    with pytest.raises(FlexlabError, match=r"bad\.py cannot be loaded: .*absent"):
        catalogue.resolve([write(tmp_path, text.replace("own", "bad"))])


def test_a_workload_can_come_from_another_package(tmp_path, monkeypatch):
    (info := tmp_path / "site/theirs-1.dist-info").mkdir(parents=True)
    (info / "METADATA").write_text("Name: theirs\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[flexlab.workloads]\ntheir-load = theirs:Mine\n")
    (tmp_path / "site/theirs.py").write_text(MINE)
    monkeypatch.syspath_prepend(tmp_path / "site")
    text = 'workload = "their-load"\nvariants = "sync"\nsettings.command = "true"'
    (experiment,) = catalogue.resolve([write(tmp_path, text)])
    assert type(workloads.create(experiment, "quick")).__module__ == "theirs"


def test_a_package_that_fails_to_install_gives_its_own_words():
    lines = [
        "Setting up a (1) ...\n",
        "no room\n",
        "dpkg: error processing package a (--configure):\n",
    ]
    lines += ["Setting up b (1) ...\n"] * 99 + ["dpkg: error processing package c (--configure):\n"]
    message = bootstrap.first_failure(lines)
    assert message.startswith("cannot install a in the guest")
    assert "no room" in message
    assert not bootstrap.first_failure(lines[:2])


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
