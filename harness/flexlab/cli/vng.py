"""The kernel developer's loop: virtme-ng boots our kernel on the host's own files."""

import os
import shlex
import shutil
import stat
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path
from typing import IO, Annotated

from typer import Argument, Exit, Option

from flexlab import backends, ui
from flexlab.backends.base import Spec
from flexlab.backends.qemu import Tcg
from flexlab.build import build_guest, cache, kernel, simulators, toolchain, userspace
from flexlab.build.kernel_source import KernelSource, chosen
from flexlab.cli import options
from flexlab.errors import FlexlabError
from flexlab.paths import write_atomically

KERNEL_ARGUMENTS = [
    "mitigations=off no_timer_check tsc=reliable oops=panic panic=-1",
    "initcall_blacklist=piix_init",
]


def _kvm_works() -> bool:
    """Whether KVM boots a guest. The check needs the ordinary guest, and so may build it."""
    return os.access("/dev/kvm", os.R_OK | os.W_OK) and not backends.kvm_problem(build_guest())


def _shell(prefix: list[str]) -> str:
    script = cache.work_dir("vng") / "shell"
    write_atomically(script, f"#!/bin/sh\nexec {shlex.join(prefix)} bash --norc\n".encode())
    script.chmod(0o755)
    return str(script)


def _safe_to_reopen(fd: int, stack: ExitStack) -> IO[bytes] | None:
    """Returns a pipe to `fd` if that is a file, which QEMU would truncate by reopening it."""
    if not stat.S_ISREG(os.fstat(fd).st_mode):
        return None
    return stack.enter_context(subprocess.Popen(["cat"], stdin=subprocess.PIPE, stdout=fd)).stdin


def boot(
    command: Annotated[list[str] | None, Argument(help="Without one, a shell.")] = None,
    cores: options.Cores = 1,
    memory: options.Memory = Spec.memory_mb,
    gdb: Annotated[Path | None, Option(help="A Unix socket on which to await gdb.")] = None,
) -> None:
    """Rebuild what changed, and boot it on this host's own files with virtme-ng."""
    # vng looks for its helpers on the path too.
    search = f"{Path(sys.executable).parent}:{os.environ.get('PATH', '')}"
    if not (vng := shutil.which("vng", path=search)):
        raise FlexlabError("virtme-ng is not installed: pip install 'flexlab[vng]'")
    built = kernel.build(KernelSource.at(chosen()), "vng")
    ours = userspace.build("release") / "usr"
    emulated = [] if _kvm_works() else ["--disable-kvm", f"--qemu-opts=-cpu {Tcg.accelerator[-1]}"]
    debugging = []
    if gdb:
        ui.say(f"Attach with: gdb {built / 'vmlinux'} -ex 'target remote {gdb}'")
        debugging = [f"--qemu-opts=-gdb {shlex.quote(f'unix:{gdb},server=on,wait=off')}"]

    libraries = cache.fresh_directory(cache.work_dir("vng-libraries"))
    toolchain.copy_libraries(libraries, *simulators.ZYDIS, "liburing.so.2", "libuv.so.1")
    path = f"{ours}/bin:/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin"
    inside = ["env", f"PATH={path}", f"LD_LIBRARY_PATH={ours}/lib:{libraries}"]
    argv = [
        *(vng, "--run", str(built / "bzImage"), "--user", "root"),
        *("--cpus", str(cores), "--memory", f"{memory}M", "--force-9p", "--disable-microvm"),
        *(*emulated, *debugging, *(f"--append={words}" for words in KERNEL_ARGUMENTS)),
        *(["--exec", shlex.join([*inside, *command])] if command else ["--shell", _shell(inside)]),
    ]
    with ExitStack() as stack:
        out, err = (_safe_to_reopen(fd, stack) for fd in (1, 2))
        raise Exit(subprocess.call(argv, stdout=out, stderr=err, env=os.environ | {"PATH": search}))
