"""Suites that others wrote, run on exposed sockets. What fails there must fail natively too."""

import json
import re
from xml.etree import ElementTree

import pytest

from flexlab.backends.base import Spec
from flexlab.build import apt, cache, toolchain

LAUNCHER = ["env", "FLEXSC_MIN_BATCH=0", "FLEXSC_REQUIRE=1", "FLEXSC_STATS=/tmp/stats"]
LAUNCHER += ["flexsc-sockets"]
LIBUV_HELPERS = ["run-tests", "runner", "runner-unix", "echo-server", "blackhole-server"]


def judge(machine, run):
    """`run` takes a launcher and names, or none for all. It returns who passed and who failed."""
    machine.put("/tmp/stats", b"", mode=0o666)
    passed, failed = run(LAUNCHER, [])
    # Many are timed, and the machine is emulated, so a failure gets another try.
    passed |= run(LAUNCHER, sorted(failed))[0] if failed else set()
    failed -= passed
    lost = run([], sorted(failed))[0] if failed else set()
    lines = [json.loads(line) for line in machine.read("/tmp/stats").splitlines()]
    served = sum(line["posted_calls"] for line in lines)
    print(f"{len(passed)} pass, {len(failed - lost)} fail natively too, {served} calls were served")

    assert not lost
    return len(passed), served


@pytest.mark.parametrize(
    ("arguments", "at_least", "lends"),
    [
        pytest.param(["test_asyncio.test_sock_lowlevel"], 20, True, id="slice"),
        pytest.param(["test_socket"], 400, False, id="test_socket", marks=pytest.mark.long),
        pytest.param(["test_selectors"], 60, False, id="test_selectors", marks=pytest.mark.long),
        pytest.param(["test_asyncio"], 2000, True, id="test_asyncio", marks=pytest.mark.long),
    ],
)
def test_cpython(pool, arguments, at_least, lends):
    """Only asyncio waits for TCP sockets in epoll. The others show that nothing else changes."""
    (machine,) = pool.get(Spec(2))

    def run(launcher, names):
        machine.run("rm", "-f", "/tmp/results.xml")
        suite = ["python3.11", "-m", "test", "--junit-xml", "/tmp/results.xml", *arguments]
        chosen = [word for name in names for word in ("-m", name)]
        machine.run(*launcher, *suite, *chosen, timeout=7200, check=False)
        cases = ElementTree.fromstring(machine.read("/tmp/results.xml")).iter("testcase")
        tags = {case.get("name"): {part.tag for part in case} for case in cases}
        failed = {name for name in tags if tags[name] & {"error", "failure"}}
        return {name for name in tags if "skipped" not in tags[name]} - failed, failed

    passed, served = judge(machine, run)
    assert passed >= at_least
    assert served or not lends


def build_libuv_suite():
    """Against Debian's own library."""
    source = apt.source_tree("libuv1")

    def make(out):
        tests = source / "test"
        files = [*(tests / f"{name}.c" for name in LIBUV_HELPERS), *tests.glob("test-*.c")]
        flags = ["-w", "-s", "-D_GNU_SOURCE", "-DUSING_UV_SHARED", f"-I{source}/src", "-pthread"]
        toolchain.run("gcc", *flags, *files, "-o", out / "suite", "-luv", "-lutil")

    return (cache.artefact("libuv-suite", source.parent.name, make) / "suite").read_bytes()


@pytest.mark.long
def test_libuv(pool):
    (machine,) = pool.get(Spec(2))
    machine.put("/tmp/uv-suite", build_libuv_suite(), mode=0o755)
    suite = ["env", "UV_RUN_AS_ROOT=1", "UV_TEST_TIMEOUT_MULTIPLIER=4", "/tmp/uv-suite"]

    def run(launcher, names):
        commands = [[*launcher, *suite, name] for name in names] or [[*launcher, *suite]]
        output = "".join(machine.run(*each, timeout=3600, check=False).stdout for each in commands)
        return tuple(
            set(re.findall(rf"^{verdict} \d+ - (\w+)$", output, re.MULTILINE))
            for verdict in ("ok", "not ok")
        )

    passed, served = judge(machine, run)
    assert passed >= 300
    assert served
