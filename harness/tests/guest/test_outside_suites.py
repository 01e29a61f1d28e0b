"""Suites that others wrote, run natively and under FlexSC-Threads."""

import json
import re
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from xml.etree import ElementTree

import pytest
from guests import PRELOADED, with_glibc

from flexlab.backends.base import Spec
from flexlab.build import apt, cache, toolchain
from flexlab.errors import FlexlabError
from flexlab.run.provenance import host_cores

# The tests that may pass only natively, each with its reason.
RACY = "It needs one sched_yield() to let two other threads finish. It can fail on NPTL too."
EXCUSED = {"pthread_cond_init.1-2": RACY, "pthread_cond_init.2-2": RACY}
POSIX_FLAGS = ["-O1", "-w", "-s", "-std=gnu99", "-D_GNU_SOURCE", "-fcommon", "-pthread"]
# They mostly sleep, so several run at once. Some are timed by sleep(), so one that fails gets
# another try, alone. One that passes is removed. The one with a longer limit makes up to 10,000
# threads, over and over.
RUN_EACH = """
cd /tmp/posix || exit
export LAUNCHER="$*"
try='case $0 in pthread_cond_broadcast.1-2) limit=900 ;; *) limit=120 ;; esac
timeout -s KILL $limit $LAUNCHER ./$0 >/dev/null 2>&1 </dev/null && echo $0 && rm $0; true'
ls | grep '[.][0-9]*-[0-9]*$' | xargs -r -n 1 -P 4 sh -c "$try"
ls | grep '[.][0-9]*-[0-9]*$' | xargs -r -n 1 sh -c "$try"
"""
GLIBCS = pytest.mark.parametrize("glibc", ["2.36", pytest.param("2.41", marks=pytest.mark.long)])


def build_posix(patterns):
    """A tarball of the tests that compile."""
    source = apt.source_tree("posixtestsuite")
    interfaces = source / "conformance/interfaces"

    def make(out):
        work = cache.fresh_directory(cache.work_dir("posixtestsuite"))

        def compile_one(path):
            program = work / f"{path.parent.name}.{path.stem}"
            with suppress(FlexlabError):
                toolchain.run("gcc", *POSIX_FLAGS, f"-I{source}/include", path, "-o", program)

        paths = [path for pattern in patterns for path in interfaces.glob(f"{pattern}.c")]
        with ThreadPoolExecutor(host_cores()) as executor:
            list(executor.map(compile_one, filter(is_a_test, paths)))
        subprocess.run(["tar", "-czf", out / "tests.tgz", "-C", work, "."], check=True)

    key = cache.key(source.parent.name, *patterns, *POSIX_FLAGS)
    return (cache.artefact("posixtestsuite", key, make) / "tests.tgz").read_bytes()


def is_a_test(path: Path):
    return re.fullmatch(r"\d+-\d+", path.stem)


def judge(machine, run):
    """`run` takes a launcher, runs the tests that have yet to pass, and returns those that do."""
    machine.put("/tmp/stats", b"", mode=0o666)
    preloaded, lost = run(PRELOADED), sorted(run([]))
    lines = [json.loads(line) for line in machine.read("/tmp/stats").splitlines()]
    print(f"{len(preloaded)} pass preloaded, and {len(lost)} more only natively: {lost}")
    print(f"{sum(line['switches'] > 0 for line in lines)} of {len(lines)} processes used carriers")
    print(f"{sum(line['posted_calls'] for line in lines)} calls were posted")

    assert any(line["posted_calls"] for line in lines)
    assert [name for name in lost if name not in EXCUSED] == []
    return len(preloaded)


@pytest.mark.parametrize(
    ("patterns", "at_least"),
    [
        pytest.param(["pthread_[kejs]*/1-1", "pthread_cleanup*/1-[13]"], 15, id="slice"),
        pytest.param(["pthread*/*"], 350, id="pthread", marks=pytest.mark.long),
        pytest.param(
            ["sem_*/*", "sig*/*", "kill*/*", "raise/*"],
            650,
            id="semaphores-signals",
            marks=pytest.mark.long,
        ),
    ],
)
@GLIBCS
def test_open_posix(pool, glibc, patterns, at_least):
    (machine,) = pool.get(Spec(2))
    system = with_glibc(machine, glibc)
    machine.put("/tmp/tests.tgz", build_posix(patterns))
    machine.run(
        "sh", "-c", "rm -rf /tmp/posix; mkdir /tmp/posix; tar -C /tmp/posix -xf /tmp/tests.tgz"
    )

    def run(launcher):
        argv = [*system, "sh", "-c", RUN_EACH, "sh", *launcher]
        return set(machine.run(*argv, timeout=7200).stdout.split())

    assert judge(machine, run) >= at_least


@pytest.mark.parametrize(
    ("arguments", "at_least"),
    [
        pytest.param(["test_queue", "-m", "*.CQueueTest.*"], 5, id="slice"),
        *(
            pytest.param([name], at_least, id=name, marks=pytest.mark.long)
            for name, at_least in [
                ("test_threading", 150),
                ("test_queue", 50),
                ("test_socket", 400),
                ("test_subprocess", 250),
            ]
        ),
    ],
)
@GLIBCS
def test_cpython(pool, glibc, arguments, at_least):
    (machine,) = pool.get(Spec(2))
    system, left = with_glibc(machine, glibc), set()

    def run(launcher):
        if not launcher and not left:
            return set()
        machine.run("rm", "-f", "/tmp/results.xml")
        machine.put("/tmp/left", "\n".join(left).encode())
        chosen = arguments if launcher else [arguments[0], "--matchfile", "/tmp/left"]
        suite = ["python3.11", "-m", "test", "--junit-xml", "/tmp/results.xml", *chosen]
        machine.run(*system, *launcher, *suite, timeout=7200, check=False)
        cases = ElementTree.fromstring(machine.read("/tmp/results.xml")).iter("testcase")
        tags = {case.get("name"): {part.tag for part in case} for case in cases}
        left.update(name for name in tags if tags[name] & {"error", "failure", "skipped"})
        return {name for name in tags if not tags[name] & {"error", "failure", "skipped"}}

    assert judge(machine, run) >= at_least
