"""The files of a user's own server, and workloads from elsewhere."""

import pytest
from own_files import FILE, write

from flexlab import workloads
from flexlab.build import bootstrap
from flexlab.errors import FlexlabError
from flexlab.run import catalogue
from flexlab.workloads.base import InvalidRunError
from flexlab.workloads.own import base as own
from flexlab.workloads.own.server import AnyServer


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
        ('"flexsc-sockets", "bigger"]', '"flexsc-sockets"]', "commands.bigger can have no effect"),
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
    assert workload.load.read(None, f"20 done\n{line % 0}\n") == {"ops": 20}
    with pytest.raises(InvalidRunError, match="some requests failed"):
        workload.load.read(None, f"20 done\n{line % 10}\n")


def test_only_names_in_braces_are_filled():
    words = ['{"a": 1}', "${HOME}", "{}", "{Size}k", "{{size}}"]
    assert own.fill(words, {"size": "{a}"}) == ['{"a": 1}', "${HOME}", "{}", "{a}k", "{size}"]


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
