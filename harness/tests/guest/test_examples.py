"""The examples of libflexsc, and the library's symbols."""

import os
import re
import signal
import subprocess

import pytest

from flexlab.build import userspace
from flexlab.paths import KERNEL_PATCHES, USERSPACE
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


CROWD = """
import socket, sys
clients = []
for number in range(int(sys.argv[2])):
    clients.append(client := socket.create_connection(("127.0.0.1", int(sys.argv[1])), 60))
    client.sendall(b"%9d" % number)
    assert client.recv(9, socket.MSG_WAITALL) == b"%9d" % number
"""


def test_the_echo_server_outgrows_its_first_pages(posting):
    job = posting.start(["example-echo", "7008"])
    assert await_listening(posting, job, 7008)
    posting.run("python3.11", "-c", CROWD, "7008", "600")
    job.signal(signal.SIGKILL)


def test_the_proxy(posting):
    commands = {
        7010: ["example-echo", "7010"],
        7011: ["example-proxy", "7011", "127.0.0.1", "7010"],
        7012: ["example-proxy", "7012", "127.0.0.1", "9"],
    }
    jobs = {port: posting.start(argv) for port, argv in commands.items()}
    assert all(await_listening(posting, job, port) for port, job in jobs.items())
    posting.run("sh", "-c", "nc -N 127.0.0.1 7011 </var/tmp/data | cmp - /var/tmp/data")
    posting.run("python3.11", "-c", CROWD, "7011", "300")
    refused = posting.run("python3.11", "-c", CROWD, "7012", "1", check=False)
    assert re.search("ConnectionResetError|BrokenPipeError", refused.stderr)
    assert not any(job.finished() for job in jobs.values())
    for job in jobs.values():
        job.signal(signal.SIGKILL)
    assert "Connection refused" in jobs[7012].wait().stderr


def test_the_trace_names_each_call(posting):
    argv = ["env", "FLEXSC_TRACE=1", "example-chain", "/var/tmp/data", '/ab"\nsent']
    lines = re.findall(r"^flexsc\[\d+\] (.*)", posting.run(*argv, check=False).stderr, re.MULTILINE)
    assert any(re.fullmatch(r'open\w*\(.*"/var/tmp/data", .*\) = \d+', line) for line in lines)
    assert any(re.search(r'"/ab\\x22\\x0asent".* = -ENOENT$', line) for line in lines)
    assert "close(<forwarded>) = 0" in lines
    assert "close(<forwarded>) = -ECANCELED (not executed)" in lines


def test_the_trace_knows_every_call_that_can_be_posted():
    table = (KERNEL_PATCHES / "1-flexsc/files/kernel/flexsc/calls.def").read_text()
    known = re.findall(r"CALL\((\w+),", (USERSPACE / "core/signatures.c").read_text())
    assert set(re.findall(r"^ALLOW\w*\((\w+),", table, re.MULTILINE)) <= set(known)


def test_a_cmake_project_finds_the_library_and_its_version(tmp_path):
    (tmp_path / "CMakeLists.txt").write_text(
        """cmake_minimum_required(VERSION 3.13)
        project(user C)
        find_package(flexsc 99 QUIET)
        if(flexsc_FOUND)
            message(FATAL_ERROR "it took an older version")
        endif()
        find_package(flexsc 0.3 REQUIRED)
        add_executable(user user.c)
        target_compile_definitions(user PRIVATE FOUND="${flexsc_VERSION}")
        target_link_libraries(user flexsc::flexsc)"""
    )
    (tmp_path / "user.c").write_text(
        """#include <flexsc.h>
        #include <stdio.h>
        #if FLEXSC_VERSION_AT_LEAST(0, 3) && !FLEXSC_VERSION_AT_LEAST(99, 0)
        int main(void) {
            printf("%s %s %d.%d.%d", FOUND, FLEXSC_VERSION, FLEXSC_VERSION_MAJOR,
                   FLEXSC_VERSION_MINOR, FLEXSC_VERSION_PATCH);
            return flexsc_pending(NULL);
        }
        #endif"""
    )
    prefix = f"-DCMAKE_PREFIX_PATH={userspace.build('release')}/usr"
    for argv in (["cmake", prefix, "."], ["cmake", "--build", "."]):
        subprocess.run(argv, cwd=tmp_path, check=True)
    assert len(set(subprocess.check_output([tmp_path / "user"], text=True).split())) == 1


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
    declared = set(re.findall(r"^(?:const )?\w+ \*?(flexsc_\w+)\(", header, re.MULTILINE))
    library = userspace.build("release") / "usr/lib/libflexsc.so.0"
    listing = subprocess.check_output(["nm", "-D", "--defined-only", library], text=True)
    assert set(re.findall(r" T (\w+)@@FLEXSC_", listing)) == declared
    assert listing.count(" T ") == len(declared)
