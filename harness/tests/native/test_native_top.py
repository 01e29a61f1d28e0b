"""flexsc-top on the user engine and this machine's own kernel."""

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


@on_another_kernel
@pytest.mark.parametrize(
    "way", ["flexsc-sockets", "LD_PRELOAD=libflexsc-sockets.so"], ids=["launcher", "drop_in"]
)
def test_sockets_name_the_kernel_in_a_server_that_has_changed_its_title(watcher, way):
    row = watcher.row_of("titled", "env", way, "perl", "-e", "$0 = 'titled'; sleep 600")
    assert (row["library"], row["engine"]) == ("flexsc-sockets", "none")
    assert row["reason"] == "this kernel does not have FlexSC"
