"""The kernel developer's loop: virtme-ng boots our kernel on the host's own files."""

import os
import shlex
import shutil
import sys
from pathlib import Path
from typing import NoReturn

from flexlab import backends, ui
from flexlab.backends.qemu import Tcg
from flexlab.build import build_guest, kernel, kernel_source, userspace
from flexlab.errors import FlexlabError

KERNEL_ARGUMENTS = [
    "mitigations=off no_timer_check tsc=reliable oops=panic panic=-1",
    "initcall_blacklist=piix_init",
]


def _find_vng() -> str:
    search = os.pathsep.join([str(Path(sys.executable).parent), os.environ.get("PATH", "")])
    if not (found := shutil.which("vng", path=search)):
        raise FlexlabError("virtme-ng is not installed: pip install 'flexlab[vng]'")
    return found


def _kvm_works() -> bool:
    """Only a boot will tell, and that takes the ordinary guest."""
    return os.access("/dev/kvm", os.R_OK | os.W_OK) and not backends.kvm_problem(build_guest())


def boot(command: list[str], cores: int, memory_mb: int, gdb: Path | None) -> NoReturn:
    """Becomes virtme-ng. Without a command, that gives a shell."""
    vng = _find_vng()
    built = kernel.build(kernel_source.KernelSource.at(kernel_source.chosen()), "vng")
    ours = userspace.build("release") / "usr"
    emulated = [] if _kvm_works() else ["--disable-kvm", f"--qemu-opts=-cpu {Tcg.accelerator[-1]}"]
    debugging = []
    if gdb:
        ui.say(f"Attach with: gdb {built / 'vmlinux'} -ex 'target remote {gdb}'")
        debugging = [f"--qemu-opts=-gdb {shlex.quote(f'unix:{gdb},server=on,wait=off')}"]

    path = f"{ours}/bin:/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin"
    inside = ["env", f"PATH={path}", f"LD_LIBRARY_PATH={ours}/lib"]
    argv = [
        *(vng, "--run", str(built / "bzImage"), "--user", "root"),
        *("--cpus", str(cores), "--memory", f"{memory_mb}M", "--force-9p", "--disable-microvm"),
        *(*emulated, *debugging, *(f"--append={words}" for words in KERNEL_ARGUMENTS)),
        *("--exec", shlex.join([*inside, *(command or ["setsid", "-c", "bash", "--norc", "-i"])])),
    ]
    # vng looks for its helpers on the path.
    os.environ["PATH"] = f"{Path(vng).parent}:{os.environ.get('PATH', '')}"
    os.execv(vng, argv)
