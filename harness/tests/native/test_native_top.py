"""flexsc-top on the user engine and this machine's own kernel."""

import json
from pathlib import Path

import pytest
from stock import IS_ROOT
from test_native_servers import NGINX, on_another_kernel
from watching import EXAMPLES, ON_BOTH_ENGINES, Watcher

YAMA = Path("/proc/sys/kernel/yama/ptrace_scope")
pytestmark = pytest.mark.skipif(
    not IS_ROOT and YAMA.exists() and int(YAMA.read_text()) > 0,
    reason="Yama lets only root read a process that is not its child",
)


@pytest.fixture
def watcher(stock):
    return Watcher(stock.run, "/opt/watch_server.py", "user")


@pytest.mark.parametrize("library", ON_BOTH_ENGINES)
def test_a_server_with_no_variable_for_it_is_shown(watcher, library):
    watcher.check_a_busy_server(library)


@pytest.mark.parametrize("library", ON_BOTH_ENGINES)
def test_the_file_of_an_idle_server_catches_up(watcher, library):
    watcher.check_that_the_file_catches_up(library)


def test_threads_say_when_they_stand_aside(watcher):
    watcher.check_standing_aside(*EXAMPLES["flexsc-threads"][1:])


def test_a_port_says_when_it_stands_aside(watcher, stock):
    settings = NGINX.replace("8080", "8137").replace("/var/tmp", "/tmp")
    settings = settings.replace("http {", "master_process off; http { keepalive_requests 999999;")
    (stock.scratch / "nginx.conf").write_text(settings)
    busy = watcher.check_standing_aside("nginx-flexsc", "-c", "/var/tmp/nginx.conf")
    assert (busy["library"], busy["reason"]) == ("libflexsc", "")
    assert busy["share_posted"] > 0.25


def test_a_name_cannot_break_a_row(watcher):
    row = watcher.row_of("a?b", "flexsc-threads", "perl", "-e", r'$0 = "a\nb\"\e[2J"; sleep 600')
    assert row["command"] == "a?b??[2J"


def test_a_process_has_one_row_by_whichever_ids_it_is_named(watcher):
    script = """from threading import Event, Thread
(other := Thread(target=Event().wait)).start()
print(other.native_id, file=open("/tmp/other", "w"), flush=True)"""
    look = """until test -s /tmp/other; do sleep 0.05; done
        echo $pid; flexsc-top --json $(cat /tmp/other) $pid $pid"""
    argv = ["flexsc-threads", "python3.11", "-c", script]
    pid, row = watcher.while_running(look, "python3.11", *argv).stdout.splitlines()
    assert json.loads(row)["pid"] == int(pid)


# Each program waits for a line, which the watcher sends once it has reported on that program.
EXECS = """
mkfifo /tmp/next; exec 3<>/tmp/next
flexsc-threads sh -c 'read _; exec env -u LD_PRELOAD sh -c "read _; exec flexsc-threads head -1"' \
    <&3 >/dev/null & pid=$!
until flexsc-top $pid >/dev/null 2>&1; do sleep 0.02; done
flexsc-top -j -d 0.02 $pid 2>&1 | for text in '"sh"' 'does not use' '"head"' 'No such'; do
    while read -r line; do case $line in *"$text"*) echo "$text"; break;; esac; done
    echo >&3
done
"""


def test_a_named_process_is_followed_through_an_exec_to_its_exit(stock):
    seen = stock.run("sh", "-c", EXECS).stdout.splitlines()
    assert seen == ['"sh"', "does not use", '"head"', "No such"]


def test_processes_that_exit_while_they_are_read_leave_no_half_row(stock):
    script = """while :; do flexsc-threads sh -c 'exec true'; done &
        flexsc-top -j -d 0.0001 -n 1000; kill $!"""
    rows = map(json.loads, stock.run("sh", "-c", script).stdout.splitlines())
    assert {row["library"] for row in rows} <= {"flexsc-threads"}


@on_another_kernel
@pytest.mark.parametrize(
    "way", ["flexsc-sockets", "LD_PRELOAD=libflexsc-sockets.so"], ids=["launcher", "drop_in"]
)
def test_sockets_name_the_kernel_in_a_server_that_has_changed_its_title(watcher, way):
    row = watcher.row_of("titled", "env", way, "perl", "-e", "$0 = 'titled'; sleep 600")
    assert (row["library"], row["engine"]) == ("flexsc-sockets", "none")
    assert row["reason"] == "this kernel does not have FlexSC"
