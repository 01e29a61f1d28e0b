"""flexsc-sockets beside what also wants to see a program's calls: filters, and other libraries."""

import json
from pathlib import Path

import pytest
from test_sockets import ON_LOANS, take_stats

from flexlab.build import toolchain

PROGRAMS = Path(__file__).parents[1] / "programs"
GETPID, MADVISE, SENDMSG = 39, 28, 46
# echo_thread.c makes 100 exchanges, and then reads the end of the stream.
EXCHANGES = 100


@pytest.fixture
def put_echo(machine, tmp_path):
    def put(*flags):
        toolchain.run(
            "gcc", "-pthread", PROGRAMS / "echo_thread.c", *flags, "-o", tmp_path / "echo"
        )
        machine.put("/tmp/echo", (tmp_path / "echo").read_bytes(), mode=0o755)

    return put


def test_a_filter_that_allows_the_calls_leaves_loans_on(machine, put_echo):
    put_echo()
    assert not machine.run("filtered", *ON_LOANS, "/tmp/echo").stderr
    stats = take_stats(machine)
    assert stats["posted_calls"] >= EXCHANGES
    assert stats["reason"] == ""


@pytest.mark.parametrize("when", ["before the launcher", "after the launcher"])
def test_the_stats_name_a_filter_that_rules_loans_out(machine, put_echo, when):
    put_echo()
    words = [["filtered", f"-{SENDMSG}"], ON_LOANS][:: 1 if when.startswith("before") else -1]
    assert "seccomp" in machine.run(*words[0], *words[1], "/tmp/echo").stderr
    stats = take_stats(machine)
    assert (stats["posted_calls"], stats["exposed"]) == (0, 0)
    assert "seccomp" in stats["reason"]


LATE_FILTER = """
import ctypes, select, socket, struct, sys
listener = socket.create_server(("127.0.0.1", 0))
client, server = socket.create_connection(listener.getsockname()), listener.accept()[0]
epoll = select.epoll()
epoll.register(server, select.EPOLLIN)

def serve():
    for _ in range(20):
        client.send(b"x"), epoll.poll(), server.recv(1)

serve()
# It loads the call's number, and kills for one.
rows = [(0x20, 0, 0, 0), (0x15, 0, 1, int(sys.argv[1])), (6, 0, 0, 1 << 31), (6, 0, 0, 0x7FFF0000)]
code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *row) for row in rows))
assert ctypes.CDLL(None).prctl(22, 2, struct.pack("HP", 4, ctypes.addressof(code))) == 0
serve()
"""


@pytest.mark.parametrize(
    ("fatal", "exposed", "reason"),
    [
        (SENDMSG, 20, "its seccomp filter does not always allow"),
        (GETPID, 20, "it installed a seccomp filter, and these counts are from before"),
        (MADVISE, 40, ""),
    ],
)
def test_the_stats_follow_a_filter_that_the_program_installs(machine, fatal, exposed, reason):
    machine.run(*ON_LOANS, "python3.11", "-c", LATE_FILTER, str(fatal))
    stats = take_stats(machine)
    assert stats["exposed"] == exposed
    assert stats["reason"].startswith(reason)
    assert bool(stats["reason"]) == bool(reason)


def test_the_library_starts_with_no_call_that_a_program_could_do_without(machine):
    machine.run("filtered", f"-{MADVISE}", "flexsc-sockets", "true")


def test_a_program_that_polls_by_reading_is_not_killed_for_the_librarys_calls(machine):
    epoll_wait = 232
    argv = ["filtered", f"-{epoll_wait}", *ON_LOANS, "flexbench", "recv", "64", "0.05"]
    assert json.loads(machine.run(*argv).stdout)["calls"]
    assert "seccomp" in take_stats(machine)["reason"]


@pytest.mark.parametrize(
    ("function", "calls", "flags"),
    [
        ("read", 2 * EXCHANGES + 1, []),
        ("read", 2 * EXCHANGES + 1, ["-fsanitize=address"]),
        ("write", 2 * EXCHANGES, []),
        ("epoll_wait", EXCHANGES + 1, []),
        ("sendmsg", 0, []),
        ("__recv_chk", 0, []),
    ],
)
def test_a_library_that_stands_in_for_a_call_sees_every_one(
    machine, put_echo, tmp_path, function, calls, flags
):
    library = tmp_path / "libinterposer.so"
    source = ["-D_GNU_SOURCE", f'-DNAME="{function}"', PROGRAMS / "interposer.c"]
    toolchain.run("gcc", "-shared", "-fPIC", *source, "-Wl,-soname,/tmp/other.so", "-o", library)
    machine.put("/tmp/other.so", library.read_bytes())
    put_echo(*flags, "-Wl,--no-as-needed", library)

    # The launcher's library reads some files of its own as it starts.
    assert calls <= int(machine.run(*ON_LOANS, "/tmp/echo").stdout) <= calls + 2
    stats = take_stats(machine)
    assert stats["posted_calls"] == 0
    assert "another library" in stats["reason"]
