"""`flexlab exec` and `shell`, and guests that fail."""

import os
import pty
import signal
import subprocess

import pytest
from guests import FLEXLAB

from flexlab.backends.base import Spec
from flexlab.backends.qemu import Tcg
from flexlab.errors import GuestError

pytestmark = pytest.mark.usefixtures("guest")


def test_exec_passes_on_files_streams_and_status(flexlab, tmp_path):
    data = os.urandom(300_000)
    (tmp_path / "some data").write_bytes(data)
    script = tmp_path / "-script"
    script.write_text(
        '#!/bin/sh\ncat "$1" -; echo $(id -u) $(nproc) $(stat -c %a "$0") >&2; exit 7'
    )
    script.chmod(0o750)

    options = ["--cores", 2, "--put", script, "--put", "some data"]
    result = flexlab("exec", *options, "--", "./-script", "some data", text=False, input=data)
    assert (result.returncode, result.stderr) == (7, b"0 2 750\n")
    assert result.stdout == data + data


def test_directories_go_in_and_come_out_and_nothing_is_overwritten(flexlab, tmp_path):
    (tmp_path / "in put/deep").mkdir(parents=True)
    (tmp_path / "in put/deep/file").write_text("one")
    (tmp_path / "made").write_text("mine")
    script = 'cp -r "in put" /tmp/copy; echo two >made; exit 3'
    wanted = ["--get", "/tmp/copy/", "--get", "absent", "--get", "made"]
    result = flexlab("exec", "--put", "in put/", *wanted, "--", "sh", "-c", script)
    assert "--get: absent: No such file or directory" in result.stderr
    assert (tmp_path / "copy/deep/file").read_text() == "one"
    assert [(tmp_path / name).read_text() for name in ("made", "made.~1~")] == ["two\n", "mine"]


def test_statuses_are_a_shells(machine):
    assert machine.run("no-such-command", check=False).status == 127
    assert machine.run("sh", "-c", "kill -9 $$", check=False).status == 137
    assert machine.run("sh", "-c", "sleep 1000 & echo started").stdout == "started\n"


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        (["--put", "absent"], "absent does not exist"),
        (["--put", "/dev/null"], "not a regular file or a directory"),
        (["--package", "redis server"], "cannot be the name of a Debian package"),
        (["--package", "no-such-package"], "Unable to locate package no-such-package"),
        (["--backend", "tgc"], "Did you mean 'tcg'"),
        (["--cores", "0"], "--cores"),
    ],
)
def test_bad_options_are_named(flexlab, arguments, complaint):
    result = flexlab("exec", *arguments, "--", "true")
    assert result.returncode != 0
    assert complaint in result.stderr
    assert "Traceback" not in result.stderr


def test_shell_is_interactive():
    ours, theirs = pty.openpty()
    with subprocess.Popen([*FLEXLAB, "shell"], stdin=theirs, stdout=theirs, stderr=theirs) as shell:
        seen = b""
        while b"root@flexsc" not in seen:
            seen += os.read(ours, 4096)
        os.write(ours, b"test -t 0 && exit 3\n")
        assert shell.wait(60) == 3
    os.close(ours)
    os.close(theirs)


def test_a_panic_ends_with_the_console(flexlab):
    script = "echo 2 >/proc/sys/vm/panic_on_oom; tail /dev/zero"
    result = flexlab("exec", "--memory", 128, "--", "sh", "-c", script)
    assert result.returncode == 125
    assert "the guest panicked" in result.stderr
    assert "Call Trace" in result.stderr


def test_a_kernel_warning_is_an_error(flexlab):
    result = flexlab("exec", "--", "sh", "-c", "echo '<4>WARNING: CPU: 0 for a test' >/dev/kmsg")
    assert result.returncode == 125
    assert "kernel warning: WARNING: CPU: 0 for a test" in result.stderr


def test_emulated_cores_survive_code_patching(guest):
    # Every core runs these tracepoints while they are being patched, and so translates them anew.
    script = """
        cd /sys/kernel/tracing; echo 0 >tracing_on
        for i in $(seq 100); do
            for state in 1 0; do echo $state >events/irq_vectors/call_function_entry/enable; done
        done
        echo $i
    """
    with Tcg(guest).boot(Spec(4)) as machine:
        assert machine.run("sh", "-ec", script, timeout=300).stdout == "100\n"


def test_a_hung_guest_is_given_up(guest, monkeypatch):
    monkeypatch.setattr("flexlab.backends.qemu.HANG_LIMIT_S", 1)
    with Tcg(guest).boot(Spec()) as machine:
        machine.run("sh", "-c", "echo '<3>last words' >/dev/kmsg")
        with pytest.raises(GuestError, match="did not finish in"):
            machine.run("sleep", "1000", timeout=0.1)
        os.kill(machine.process.pid, signal.SIGSTOP)
        with pytest.raises(GuestError, match=r"(?s)the guest hung.*last words"):
            machine.start(["true"]).wait(None)


def test_a_guest_that_goes_without_a_word_says_how(guest):
    with Tcg(guest).boot(Spec()) as machine:
        job = machine.start(["sleep", "1000"])
        machine.process.kill()
        with pytest.raises(GuestError, match=r"went away: QEMU was ended by a signal \(Killed\)"):
            job.wait()


def test_doctor_says_whether_kvm_works(flexlab, backend):
    result = flexlab("doctor")
    assert result.returncode == 0
    assert ("ok    kvm" in result.stdout) == (backend.name == "kvm")
