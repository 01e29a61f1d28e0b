"""Runs our programs on this machine's own kernel, in the guest's Debian and with no route out."""

import json
import os
import subprocess
from dataclasses import dataclass
from pathlib import Path

import pytest

from flexlab.build import cache, commands, hostroot, toolchain

PROGRAMS = Path(__file__).parents[1] / "programs"
NOBODY = 65534
AS_NOBODY = ["setpriv", f"--reuid={NOBODY}", f"--regid={NOBODY}", "--clear-groups"]
IN_A_CONTAINER = ["filtered", "--container"]
IS_ROOT = os.geteuid() == 0
needs_root = pytest.mark.skipif(not IS_ROOT, reason="it changes to another user, so it needs root")


@dataclass
class Stock:
    """`scratch` is its /var/tmp, which is on a disk. The tests' programs are in its /opt."""

    root: Path
    scratch: Path

    def words(self):
        words = ["bwrap", "--die-with-parent", "--unshare-net", "--unshare-pid", "--unshare-ipc"]
        words += ["--cap-add", "ALL"] if IS_ROOT else []
        words += ["--ro-bind", self.root, "/", "--dev", "/dev", "--proc", "/proc"]
        words += ["--ro-bind", "/proc/sys", "/proc/sys", "--ro-bind", "/sys", "/sys"]
        for directory in ("/tmp", "/dev/shm", "/root"):
            words += ["--perms", "1777", "--tmpfs", directory]
        words += ["--bind", self.scratch, "/var/tmp"]
        # The tree has lost its owners, and the suites need a file that only root can read.
        words += ["--ro-bind", self.scratch / "shadow", "/etc/shadow"]
        words += ["--ro-bind", PROGRAMS, "/opt", "--chdir", "/tmp", "--clearenv"]
        return [*words, "--setenv", "HOME", "/tmp", "--setenv", "PATH", "/usr/sbin:/usr/bin"]

    def run(self, *argv, check=True, timeout=120):
        words = [str(word) for word in (*self.words(), *argv)]
        result = subprocess.run(
            words, capture_output=True, text=True, check=False, timeout=timeout, input=""
        )
        assert result.returncode == 0 or not check, result.stdout + result.stderr
        return result

    def recording(self):
        """Returns the word for `env` that has statistics() filled anew."""
        (self.scratch / "stats").touch()
        (self.scratch / "stats").write_text("")
        (self.scratch / "stats").chmod(0o666)
        return "FLEXSC_STATS=/var/tmp/stats"

    def statistics(self):
        lines = (self.scratch / "stats").read_text().splitlines()
        return [json.loads(line) for line in lines if line.strip()]

    def posted(self):
        """The calls that the user engine was given. It fails if any process used another."""
        lines = self.statistics()
        assert {line["engine"] for line in lines} == {"user"}, lines
        return sum(line["posted_calls"] for line in lines)


@pytest.fixture(scope="session")
def stock_root():
    if toolchain.obstacle():
        pytest.skip(f"this machine cannot make namespaces: {toolchain.obstacle()}")
    return hostroot.debian(())


@pytest.fixture
def stock(stock_root):
    # Not tmp_path, which may be in memory.
    scratch = cache.fresh_directory(cache.work_dir(f"stock-{os.getpid()}"))
    scratch.chmod(0o1777)
    (scratch / "shadow").touch(0o600)
    yield Stock(stock_root, scratch)
    commands.run("rm", "-rf", scratch)
