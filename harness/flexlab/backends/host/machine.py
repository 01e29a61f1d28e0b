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
# Without root, only one user can be mapped. We map nobody, which servers switch to.
NOBODY = "65534"
PMUS = Path("/sys/bus/event_source/devices")

Words = list[str | Path]
# Takes a scratch directory, and gives bwrap's options for a machine's files.
Root = Callable[[Path], Words]


def in_debian(root: Path, scratch: Path) -> Words:
    """Returns bwrap's options for our Debian root, with writable copies of /etc and /var."""
    run("cp", "-a", root / "etc", root / "var", scratch)
    words: Words = ["--ro-bind", root, "/", "--tmpfs", "/root", "--chdir", "/root"]
    words += ["--bind", scratch / "etc", "/etc", "--bind", scratch / "var", "/var"]
    return [*words, "--tmpfs", "/tmp", "--setenv", "HOME", "/root", "--setenv", "PATH", PATH]


def among_host_files(ours: Path, scratch: Path) -> Words:
    words: Words = ["--ro-bind", "/", "/", "--tmpfs", "/tmp", "--bind", scratch, "/var/tmp"]
    # Our files are bound again, in case the cache is in a directory that was just covered.
    words += ["--ro-bind", ours, ours, "--chdir", "/var/tmp", "--setenv", "HOME", "/var/tmp"]
    words += ["--setenv", "LD_LIBRARY_PATH", ours / "usr/lib"]
    return [*words, "--setenv", "PATH", f"{ours}/usr/bin:{PATH}"]


def _cpu_clock(pid: int) -> int:
    """Returns a process's clock, as clock_getcpuclockid() does. It includes ended threads."""
    return ~pid << 3 | 2


class HostMachine(Counted, PipedMachine):
    counts_calls = False

    def __init__(
        self, stack: ExitStack, root: Root, spec: Spec, cpus: list[int], network: Network
    ) -> None:
        super().__init__(spec, network.address, stack)
        self._cpus = cpus
        self.description = f"host: on CPUs {','.join(map(str, cpus))}"
        # The scratch directory is on a disk's file system, as a server's documents would be.
        scratch = TemporaryDirectory(dir=cache.work_dir("host"), ignore_cleanup_errors=True)
        self.scratch = Path(stack.enter_context(scratch))
        files = root(self.scratch)
        # On a shared core, server and client would preempt each other at each wake-up, which a
        # remote client cannot do. SCHED_BATCH prevents that.
        policy = ["chrt", "--batch", "0"] if spec.sharing == "client" else []
        command = [
            *(*network.enter, *policy, "taskset", "-c", ",".join(map(str, cpus))),
            *("prlimit", f"--nofile={resource.getrlimit(resource.RLIMIT_NOFILE)[1]}"),
            *("bwrap", "--die-with-parent", "--as-pid-1", "--new-session", "--clearenv"),
            *("--unshare-user", "--unshare-pid", "--unshare-ipc", "--unshare-uts"),
            *("--uid", NOBODY, "--gid", NOBODY, "--cap-drop", "ALL", "--hostname", "flexsc"),
            *(*files, "--tmpfs", "/run", "--dev", "/dev", "--ro-bind", "/sys", "/sys"),
            # /proc is read-only. If we are root outside, our user could change the host's settings.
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
        """Returns the CPU time of the sandbox's own processes, without the agent's."""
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
        """Names the sandbox's processes for perf, since only root may count whole cores."""
        pids = self.run("sh", "-c", "cd /proc; for p in [0-9]*; do echo $p $$; done").stdout
        listed = map(str.split, pids.splitlines())
        return ["-p", ",".join(pid for pid, shell in listed if pid not in ("1", shell))]
