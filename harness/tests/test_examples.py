"""The examples of libflexsc, and the library's symbols."""

import os
import re
import signal
import subprocess

import pytest

from flexlab.build import userspace
from flexlab.paths import USERSPACE
from flexlab.workloads import counters
from flexlab.workloads.server import await_listening

pytestmark = pytest.mark.sanitized


@pytest.fixture
def posting(machine):
    machine.put("/var/tmp/data", os.urandom(1_500_001))
    before = counters.flexsc_stats(machine)
    yield machine
    assert (counters.flexsc_stats(machine) - before)["executed"] >= 3


def test_the_echo_server(posting):
    job = posting.start(["example-echo", "7007"])
    assert await_listening(posting, job, 7007)
    posting.run("sh", "-c", "nc -N 127.0.0.1 7007 </var/tmp/data | cmp - /var/tmp/data")
    job.signal(signal.SIGKILL)


def test_the_file_copy(posting):
    posting.run("sh", "-ec", "cd /var/tmp; rm -f copy; example-copy data copy; cmp data copy")


def test_the_chain(posting):
    result = posting.run("example-chain", "/var/tmp/data", "/absent", check=False)
    assert (result.status, result.stdout) == (1, "1500001 /var/tmp/data\n")
    assert "/absent: No such file" in result.stderr


def test_the_libuv_embedding(posting):
    posting.run("sh", "-c", "(sleep 0.2; cat /var/tmp/data) | example-uv | cmp - /var/tmp/data")


def test_every_function_is_exported_with_a_version():
    header = (USERSPACE / "libflexsc/include/flexsc.h").read_text()
    declared = set(re.findall(r"^\w+ \*?(flexsc_\w+)\(", header, re.MULTILINE))
    library = userspace.build("release") / "usr/lib/libflexsc.so.0"
    listing = subprocess.check_output(["nm", "-D", "--defined-only", library], text=True)
    assert set(re.findall(r" T (\w+)@@FLEXSC_", listing)) == declared
    assert listing.count(" T ") == len(declared)
