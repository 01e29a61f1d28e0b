"""flexsc-top on our kernel. The tests in native/ have the user engine."""

import json

import pytest
from watching import EXAMPLES, ON_BOTH_ENGINES, PROGRAM, WITH_FILE, Watcher

from flexlab.build import toolchain, userspace

AS_NOBODY = "setpriv --reuid=65534 --regid=65534 --clear-groups"


@pytest.fixture
def watcher(machine):
    machine.put("/tmp/watch_server.py", PROGRAM.read_bytes())
    return Watcher(machine.run, "/tmp/watch_server.py", "kernel")


@pytest.mark.parametrize("library", EXAMPLES)
def test_a_server_with_no_variable_for_it_is_shown(watcher, library):
    watcher.check_a_busy_server(library)


@pytest.mark.parametrize("library", ON_BOTH_ENGINES)
def test_the_file_of_an_idle_server_catches_up(watcher, library):
    watcher.check_that_the_file_catches_up(library)


def test_the_file_shows_a_brief_burst_on_loans(watcher):
    line, row = watcher.watch("half_the_file", WITH_FILE, *EXAMPLES["flexsc-sockets"])
    assert row["posted_calls"] >= line["posted_calls"] > 0


def test_threads_say_when_they_stand_aside(watcher):
    watcher.check_standing_aside(*EXAMPLES["flexsc-threads"][1:])


def test_sockets_count_every_read_and_write_and_say_when_they_stand_aside(watcher):
    busy = watcher.check_standing_aside(*EXAMPLES["flexsc-sockets"])
    # A request is a receive, a read of the file and a send, however many loans expired.
    calls = busy["posted_calls"] / busy["share_posted"]
    assert 2.9 < calls / busy["requests"] < 3.2


def test_sockets_that_are_polled_by_reading_are_counted(watcher):
    look = "until flexsc-top -j $pid | grep '\"posted_calls\": [1-9]'; do sleep 0.05; done"
    argv = ["flexsc-sockets", "flexbench", "recv", "64", "600"]
    row = json.loads(watcher.while_running(look, "flexsc-sockets", *argv).stdout)
    assert (row["engine"], row["waits"], row["mean_batch"]) == ("kernel", 0, None)


def test_the_table_has_each_process_and_its_reason(watcher):
    argv = ["flexsc-threads", "sleep", "600"]
    output = watcher.while_running("echo $pid; flexsc-top", "one thread", *argv).stdout
    pid, heading, *rows = output.splitlines()
    assert heading.split()[-5:] == ["ENGINE", "POSTED", "SHARE", "BATCH", "REASON"]
    (row,) = (row for row in rows if row.split()[0] == pid)
    assert row.split()[1:6] == ["root", "sleep", "flexsc-threads", "kernel", "0"]
    assert row.endswith("it has one thread")


def test_a_user_sees_only_their_own_processes(watcher):
    look = f"{AS_NOBODY} flexsc-top $pid || echo refused; {AS_NOBODY} flexsc-top --json"
    argv = ["flexsc-threads", "sleep", "600"]
    roots = watcher.while_running(look, "sleep", *argv)
    assert "refused" in roots.stdout
    assert "sleep" not in roots.stdout
    assert "Permission denied" in roots.stderr
    assert "left out" in roots.stderr

    own = watcher.while_running(look, "sleep", *AS_NOBODY.split(), *argv)
    assert "refused" not in own.stdout
    assert '"user": "nobody", "command": "sleep"' in own.stdout


STATIC = """
#include <flexsc.h>
#include <pthread.h>
#include <sys/prctl.h>
#include <unistd.h>

static void *work(void *unused)
{
    flexsc_init();
    for (int i = 0; i < 3; i++)
        flexsc_close(NULL, -1);
    flexsc_fini();
    prctl(PR_SET_NAME, "done");
    for (;;)
        pause();
}

int main(void)
{
    prctl(PR_SET_NAME, "odd\\033[2J\\"");
    pthread_create(&(pthread_t){0}, NULL, work, NULL);
    pthread_exit(NULL);
}
"""


def test_a_stripped_static_program_whose_first_thread_has_gone_is_shown(watcher, machine, tmp_path):
    ours = userspace.build("release") / "usr"
    (tmp_path / "static.c").write_text(STATIC)
    flags = ["-static", "-s", "-Wl,--gc-sections", f"-I{ours}/include", f"-L{ours}/lib"]
    toolchain.run("gcc", *flags, "static.c", "-lflexsc", "-o", "static", cwd=tmp_path)
    machine.put("/tmp/static", (tmp_path / "static").read_bytes(), mode=0o755)

    look = "until grep -qx done /proc/$pid/task/*/comm; do sleep 0.05; done; flexsc-top -j $pid"
    row = json.loads(watcher.while_running(look, "libflexsc", "/tmp/static").stdout)
    assert (row["engine"], row["posted_calls"], row["command"]) == ("kernel", 3, "odd?[2J?")


def test_a_program_that_takes_no_library_has_its_launchers_reason(watcher, machine):
    machine.run("install", "-m", "4755", "/usr/bin/sleep", "/tmp/set-uid")
    row = watcher.row_of("set-uid", "flexsc-sockets", "/tmp/set-uid", "600")
    assert (row["library"], row["engine"]) == ("flexsc-sockets", "none")
    assert "preloads are ignored" in row["reason"]


@pytest.mark.parametrize(
    ("words", "status", "complaint"),
    [
        ("1", 1, "1: it does not use FlexSC"),
        ("99999999", 1, "No such process"),
        ("redis", 2, 'PID is "redis"'),
        ("-n 0", 2, 'COUNT is "0"'),
        ("-d nan", 2, 'SECONDS is "nan"'),
        ("--all", 2, "usage:"),
    ],
)
def test_a_bad_request_is_named(machine, words, status, complaint):
    result = machine.run("flexsc-top", *words.split(), check=False)
    assert result.status == status
    assert complaint in result.stderr
