"""The servers' own suites, run on the ports. What fails there must fail on the plain server too."""

import io
import os
import re
import tarfile
from collections import Counter
from pathlib import Path

import pytest

from flexlab import backends
from flexlab.backends.base import Spec
from flexlab.build import apt, build_guest, cache, ports, toolchain, userspace
from flexlab.build.commands import JOBS
from flexlab.workloads import counters

pytestmark = pytest.mark.long
PACKAGES = [
    *("perl", "openssl", "libio-socket-ssl-perl", "libcache-memcached-perl", "libfcgi-perl"),
    *("libscgi-perl", "libprotocol-websocket-perl"),
]
# The tests have fixed ports, so each file gets a network of its own. They mostly sleep.
RUN_EACH = """
cd "$1" || exit
jobs=$2
export FLEXSC_MIN_BATCH=0
shift 2
try='ip link set lo up
timeout -s KILL 900 setpriv --reuid=nobody --regid=nogroup --clear-groups prove "$0" >"$0.out" 2>&1
echo "$0 $(sed -n "s/^Result: //p" "$0.out" | tail -n 1)"'
printf '%s\\n' "$@" | xargs -n 1 -P "$jobs" unshare --net sh -c "$try"
"""


@pytest.fixture(scope="module")
def machine():
    with backends.choose("auto", build_guest(packages=PACKAGES)).boot(
        Spec(2, memory_mb=2048)
    ) as booted:
        yield booted
        booted.check_kernel_log()


def unpack(machine, directory, *trees):
    archive = io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w") as tar:
        for tree, name in trees:
            tar.add(tree, name, filter=lambda entry: None if ".git" in entry.name else entry)
    machine.put("/tmp/suite.tar", archive.getvalue())
    script = 'mkdir -p "$0" && tar -C "$0" -xf /tmp/suite.tar && chown -R nobody "$0"'
    machine.run("sh", "-c", script, directory)


def run_files(machine, directory, environment, names, jobs):
    argv = ["env", *environment, "sh", "-c", RUN_EACH, "sh", directory, str(jobs), *names]
    lines = machine.run(*argv, timeout=4 * 3600).stdout.splitlines() if names else []
    return {name: result or "FAIL" for name, _, result in (line.partition(" ") for line in lines)}


def judge(machine, names, on_port, on_plain):
    """The last two take names and a number of jobs. Returns the files that pass on the port."""

    def failed():
        return sorted(name for name, result in results.items() if result == "FAIL")

    before = counters.flexsc_stats(machine)
    results = on_port(names, 4)
    # Many are timed, and the machine is emulated, so a failure gets another try, alone.
    results |= on_port(failed(), 1)
    posted = (counters.flexsc_stats(machine) - before)["executed"]
    lost = [name for name, result in on_plain(failed(), 1).items() if result != "FAIL"]
    print(f"{dict(Counter(results.values()))}, {posted} calls posted, failures: {failed()}")
    for name in lost:
        print(machine.run("sh", "-c", f"tail -n 30 /var/tmp/*-port/{name}.out").stdout)

    assert sorted(results) == sorted(names)
    assert not lost
    assert posted > 10 * len(names)
    return {name for name, result in results.items() if result == "PASS"}


@pytest.mark.skipif(
    "NGINX_TESTS" not in os.environ, reason="NGINX_TESTS names no copy of the suite"
)
def test_nginx(machine):
    suite = Path(os.environ["NGINX_TESTS"])
    for side in ("port", "plain"):
        unpack(machine, f"/var/tmp/nginx-{side}", (suite, "."))
    machine.run("sh", "-c", "sed -i 's/^events {/& use flexsc;/' /var/tmp/nginx-port/*.t")

    def side(name, program):
        environment = [f"TEST_NGINX_BINARY=/usr/bin/{program}"]
        return lambda *more: run_files(machine, f"/var/tmp/nginx-{name}", environment, *more)

    names = sorted(path.name for path in suite.glob("*.t"))
    passed = judge(machine, names, side("port", "nginx-flexsc"), side("plain", "nginx"))
    assert {"h2.t", "proxy.t", "proxy_ssl.t", "ssl.t", "stream_proxy.t"} <= passed


def build_for_suite(libflexsc):
    """The suite needs the build that has assertions and a clock that it can move."""
    source, change = apt.source_tree("memcached"), ports.CHANGES["memcached"]

    def make(out):
        tree = cache.fresh_directory(cache.work_dir("memcached-suite"))
        toolchain.run("cp", "-a", f"{source}/.", tree)
        if libflexsc:
            change.apply(tree)
        toolchain.run("autoreconf", "--force", "--install", cwd=tree)
        toolchain.run("./configure", *ports.MEMCACHED_OPTIONS, "CFLAGS=-O1", cwd=tree)
        paths = [f"CPATH={libflexsc}/usr/include", f"LIBRARY_PATH={libflexsc}/usr/lib"]
        linked = [*paths, "memcached_debug_LDADD=-lflexsc"] if libflexsc else []
        toolchain.run("make", JOBS, "memcached-debug", "timedrun", *linked, cwd=tree)
        toolchain.run(
            "cp", "-a", "memcached-debug", "timedrun", "config.h", "t", "doc", out, cwd=tree
        )

    ours = [change.patch] if libflexsc else []
    return cache.artefact("memcached-suite", cache.key(source.parent.name, *ours), make)


def test_memcached(machine):
    def side(name, libflexsc):
        def run(names, jobs):
            if names:
                unpack(machine, f"/var/tmp/memcached-{name}", (build_for_suite(libflexsc), "."))
            return run_files(machine, f"/var/tmp/memcached-{name}", [], names, jobs)

        return run

    tests = apt.source_tree("memcached").glob("t/*.t")
    # That one checks the source's layout, and runs no server.
    names = sorted(f"t/{path.name}" for path in tests if not re.match("whitespace", path.name))
    passed = judge(machine, names, side("port", userspace.build("release")), side("plain", None))
    assert {"t/binary.t", "t/getset.t", "t/udp.t", "t/watcher.t"} <= passed
