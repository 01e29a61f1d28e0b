"""A sandbox on this machine's own kernel, with our agent as its first process."""

import resource
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import psutil

from flexlab.backends.base import CpuTimes, Mark, Spec
from flexlab.backends.guest import PipedMachine
from flexlab.backends.host.namespaces import Network
from flexlab.backends.perf import Counted
from flexlab.build import cache
from flexlab.build.commands import run, tied

PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
START_LIMIT_S = 30.0
# One user is all that can be mapped without root. It is the one that servers change to.
NOBODY = "65534"
PMUS = Path("/sys/bus/event_source/devices")

Words = list[str | Path]
# Takes a scratch directory, and gives bwrap's options for a machine's files.
Root = Callable[[Path], Words]


def in_debian(root: Path, scratch: Path) -> Words:
    """Programs may write to /etc and /var, as in a guest, so they get copies."""
    run("cp", "-a", root / "etc", root / "var", scratch)
    words: Words = ["--ro-bind", root, "/", "--tmpfs", "/root", "--chdir", "/root"]
    words += ["--bind", scratch / "etc", "/etc", "--bind", scratch / "var", "/var"]
    return [*words, "--tmpfs", "/tmp", "--setenv", "HOME", "/root", "--setenv", "PATH", PATH]


def among_host_files(ours: Path, scratch: Path) -> Words:
    words: Words = ["--ro-bind", "/", "/", "--tmpfs", "/tmp", "--bind", scratch, "/var/tmp"]
    # Again, in case the cache is in a directory that has just been covered.
    words += ["--ro-bind", ours, ours, "--chdir", "/var/tmp", "--setenv", "HOME", "/var/tmp"]
    words += ["--setenv", "LD_LIBRARY_PATH", ours / "usr/lib"]
    return [*words, "--setenv", "PATH", f"{ours}/usr/bin:{PATH}"]


def _cpu_clock(pid: int) -> int:
    """As clock_getcpuclockid() gives it. It takes in the threads that have ended."""
    return ~pid << 3 | 2


class HostMachine(Counted, PipedMachine):
    counts_calls = False

    def __init__(
        self, stack: ExitStack, root: Root, spec: Spec, cpus: list[int], network: Network
    ) -> None:
        super().__init__(spec, network.address, stack)
        self._cpus = cpus
        self.description = f"host: on CPUs {','.join(map(str, cpus))}"
        # On a disk's file system, as a server's documents would be.
        scratch = TemporaryDirectory(dir=cache.work_dir("host"), ignore_cleanup_errors=True)
        self.scratch = Path(stack.enter_context(scratch))
        files = root(self.scratch)
        # On one core they would preempt each other at each wake-up, as a remote client cannot.
        policy = ["chrt", "--batch", "0"] if spec.sharing == "client" else []
        command = [
            *(*network.enter, *policy, "taskset", "-c", ",".join(map(str, cpus))),
            *("prlimit", f"--nofile={resource.getrlimit(resource.RLIMIT_NOFILE)[1]}"),
            *("bwrap", "--die-with-parent", "--as-pid-1", "--new-session", "--clearenv"),
            *("--unshare-user", "--unshare-pid", "--unshare-ipc", "--unshare-uts"),
            *("--uid", NOBODY, "--gid", NOBODY, "--cap-drop", "ALL", "--hostname", "flexsc"),
            *(*files, "--tmpfs", "/run", "--dev", "/dev", "--ro-bind", "/sys", "/sys"),
            # If we are root outside, our user could write the machine's settings.
            *("--proc", "/proc", "--remount-ro", "/proc", "--setenv", "LANG", "C.UTF-8"),
            *("flexlab-agent", "--stdio"),
        ]
        self._spawn(tied(command))
        self.agent.await_boot(START_LIMIT_S)
        (self._first,) = psutil.Process(self.process.pid).children()

    @property
    def cpus(self) -> Sequence[int]:
        return self._cpus

    def cpu_times(self) -> CpuTimes:
        """Those of its own processes, whatever else runs on its cores. The agent's are left out."""
        busy = user = 0.0
        for process in (self._first, *self._first.children(recursive=True)):
            with suppress(psutil.Error, OSError):
                times, is_own = process.cpu_times(), process is not self._first
                busy += times.children_user + times.children_system
                busy += is_own and time.clock_gettime(_cpu_clock(process.pid))
                user += times.children_user + times.user * is_own
        return CpuTimes(time.monotonic(), busy, user)

    def mark(self, mark: Mark) -> None:
        if any(PMUS.glob("cpu*")):
            super().mark(mark)

    def counted(self) -> list[str]:
        """Only root may count whole cores."""
        pids = self.run("sh", "-c", "cd /proc; for p in [0-9]*; do echo $p $$; done").stdout
        listed = map(str.split, pids.splitlines())
        return ["-p", ",".join(pid for pid, shell in listed if pid not in ("1", shell))]
