"""Guests for the tests. They are shared, and the kernel log is checked after every test."""

import subprocess
import sys
import time
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import pytest
from debian import unpacked

from flexlab import backends
from flexlab.backends.base import Spec
from flexlab.backends.qemu import Tcg
from flexlab.build import build_guest, toolchain
from flexlab.build.simulators import MARKS

FLEXLAB = [sys.executable, "-m", "flexlab"]
ADAPTIVE = ["env", "FLEXSC_REQUIRE=1", "FLEXSC_STATS=/tmp/stats", "flexsc-threads"]
# Tests make few calls, and by default those would all trap.
EAGER = ["env", "FLEXSC_MIN_BATCH=0"]
PRELOADED = [*EAGER, *ADAPTIVE]
# Under a Nehalem's name, so that Linux idles and keeps time as in the other guests.
NEWEST = "max,vendor=GenuineIntel,family=6,model=26,-monitor"


class TcgOfTwoAges(Tcg):
    """A guest with two cores has all that QEMU can emulate, as it would on KVM."""

    def _machine(self, stack, spec, address, is_client):
        machine, words = super()._machine(stack, spec, address, is_client)
        return machine, [NEWEST if (word, spec.cores) == ("Nehalem", 2) else word for word in words]


@pytest.fixture(scope="session")
def debug_kernel(request):
    return request.config.getoption("--guest") == "debug"


@pytest.fixture(scope="session")
def guest(request):
    return build_guest(request.config.getoption("--guest"))


@pytest.fixture(scope="session")
def backend(guest):
    chosen = backends.choose("auto", guest)
    return TcgOfTwoAges(guest) if isinstance(chosen, Tcg) else chosen


@pytest.fixture(scope="session")
def patterns(tmp_path_factory):
    program = tmp_path_factory.mktemp("patterns") / "patterns"
    source = Path(__file__).parent / "programs/patterns.c"
    flags = ["-O2", "-Wall", "-Werror", "-D_GNU_SOURCE", "-pthread", f"-I{MARKS.parent}"]
    toolchain.run("gcc", *flags, source, "-o", program)
    return program


def eventually(condition, pause_s=0.2):
    for _ in range(600):
        if result := condition():
            return result
        time.sleep(pause_s)
    raise AssertionError("it never happened")


def _with_debian_13s_glibc(machine):
    libraries = unpacked("trixie", "libc6") / "usr/lib/x86_64-linux-gnu"
    machine.run("mkdir", "-p", "/tmp/13")
    names = ("ld-linux-x86-64.so.2", "libc.so.6", "libm.so.6")
    for name in names:
        machine.put(f"/tmp/13/{name}", (libraries / name).read_bytes(), mode=0o755)
    # All by one process, since no program can start with half of each glibc.
    binds = [f"/tmp/13/{name} /usr/lib/x86_64-linux-gnu/{name} none bind\n" for name in names]
    machine.put("/tmp/13/fstab", "".join(binds).encode())
    return ["unshare", "--mount", "sh", "-ec", 'mount -a -T /tmp/13/fstab; exec "$@"', "sh"]


def with_glibc(machine, version):
    """Returns the words to put before a command."""
    words = _with_debian_13s_glibc(machine) if version == "2.41" else []
    assert machine.run(*words, "getconf", "GNU_LIBC_VERSION").stdout == f"glibc {version}\n"
    return words


def check_for_leaks(machine):
    # It reports an object that is five seconds old, and unreferenced in two scans.
    scan = "for i in 1 2; do echo scan >$0; done; cat $0"
    argv = ["sh", "-c", f"sleep 5; {scan}", "/sys/kernel/debug/kmemleak"]
    leaks = machine.run(*argv, timeout=900).stdout
    assert not leaks, f"kmemleak:\n{leaks}"


@dataclass
class Pool:
    """Keeps the last guests up, and drops them after a failure so that it cannot spread."""

    backend: object
    debug: bool
    stack: ExitStack
    specs: tuple = ()
    machines: tuple = ()

    def get(self, *specs):
        if specs != self.specs:
            self.close()
            if len(specs) == 1:
                self.machines = (self.stack.enter_context(self.backend.boot(*specs)),)
            else:
                self.machines = self.stack.enter_context(self.backend.boot_pair(*specs))
            self.specs = specs
            if self.debug:
                self.machines[0].run("mount", "-t", "debugfs", "none", "/sys/kernel/debug")
        return self.machines

    def close(self):
        try:
            if self.debug and self.machines:
                check_for_leaks(self.machines[0])
                self.machines[0].check_kernel_log()
        finally:
            self.discard()

    def discard(self):
        self.specs = self.machines = ()
        self.stack.close()


@pytest.fixture(scope="session")
def pool(backend, debug_kernel):
    with ExitStack() as stack:
        pool = Pool(backend, debug_kernel, stack)
        yield pool
        pool.close()


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item):
    pool = item.funcargs.get("pool")
    try:
        try:
            return (yield)
        finally:
            for machine in pool.machines if pool else ():
                machine.check_kernel_log()
    except BaseException:
        if pool:
            pool.discard()
        raise


@pytest.fixture
def machine(pool):
    return pool.get(Spec())[0]


@pytest.fixture
def flexlab(tmp_path):
    """Runs the command line, as a user would."""

    def run(*arguments, **options):
        return subprocess.run(
            [*FLEXLAB, *map(str, arguments)],
            capture_output=True,
            check=False,
            timeout=600,
            **{"cwd": tmp_path, "text": True, "input": "", **options},
        )

    return run
