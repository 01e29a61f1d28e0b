"""The cache simulator: a plugin for the installed QEMU, whose source package has the header."""

from pathlib import Path

from flexlab import ui
from flexlab.build import apt, cache
from flexlab.build.commands import package_versions, run
from flexlab.paths import PROJECT, USERSPACE

SOURCE = PROJECT / "harness/cachesim"
MARKS = USERSPACE / "pollution/flexmark.h"
FLAGS = ["-std=gnu11", "-O2", "-g", "-Wall", "-Wextra", "-Wshadow", "-Werror", "-fPIC", "-shared"]


def qemu_headers() -> Path:
    return apt.source_tree("qemu", with_debians_patches=False) / "include/qemu"


def build() -> Path:
    """Returns a directory with libcachesim.so, and the model alone in libmodel.so."""

    def make(out: Path) -> None:
        ui.say("Compiling the cache simulator")
        run("gcc", *FLAGS, SOURCE / "model.c", "-o", out / "libmodel.so")
        run(
            *("gcc", *FLAGS, "-flto", "-fvisibility=hidden"),
            # After the system's, since QEMU has headers with the same names.
            *("-idirafter", qemu_headers(), f"-I{MARKS.parent}"),
            *(SOURCE / "model.c", SOURCE / "plugin.c", "-o", out / "libcachesim.so"),
        )

    tools = package_versions("gcc", "qemu-system-x86")
    return cache.artefact("cachesim", cache.key(tools, SOURCE, MARKS, Path(__file__)), make)
