"""Our libraries and programs, as a tree for the guest."""

import shutil
from pathlib import Path

from flexlab import ui
from flexlab.build import cache, toolchain
from flexlab.build.commands import JOBS, run
from flexlab.paths import GUEST_ROOTFS, KERNEL_PATCHES, PROJECT, USERSPACE

INPUTS = [
    USERSPACE,
    GUEST_ROOTFS / "agent",
    *sorted(KERNEL_PATCHES.glob("*/files/include/uapi")),
    KERNEL_PATCHES / "1-flexsc/files/kernel/flexsc/calls.def",
]


def build(flavour: str) -> Path:
    def make(out: Path) -> None:
        ui.say(f"Compiling user space ({flavour})")
        # We build from a copy, because make cannot work in a checkout whose path has a space.
        work = cache.work_dir(f"userspace-{flavour}-{cache.key(tools)}")
        names = [str(path.relative_to(PROJECT)) for path in INPUTS]
        run("rsync", "-rcpR", "--delete", *names, work / "source", cwd=PROJECT)

        objects, running = work / "objects", work / "running"
        if running.exists():
            shutil.rmtree(objects, ignore_errors=True)
        running.touch()
        toolchain.run(
            *("make", "-s", "-C", work / "source/userspace", JOBS, "install-guest"),
            *(f"O={objects}", f"DESTDIR={out}", "PREFIX=/usr"),
            *(["SANITIZE=1"] if flavour == "sanitized" else []),
        )
        running.unlink()

    tools = toolchain.versions("gcc", "libc6-dev", "liburing-dev", "libuv1-dev", "libzydis-dev")
    return cache.artefact(f"userspace-{flavour}", cache.key(tools, Path(__file__), *INPUTS), make)
