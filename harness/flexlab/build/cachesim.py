"""The simulators: plugins for the installed QEMU, whose source package has the header."""

from pathlib import Path

from flexlab import ui
from flexlab.build import apt, cache
from flexlab.build.commands import package_versions, run
from flexlab.paths import PROJECT, USERSPACE

SOURCE = PROJECT / "harness/cachesim"
MARKS = USERSPACE / "pollution/flexmark.h"
FLAGS = [
    *("-std=gnu11", "-D_GNU_SOURCE", "-O2", "-g", "-fPIC", "-shared"),
    *("-Wall", "-Wextra", "-Wshadow", "-Werror"),
]


def qemu_headers() -> Path:
    return apt.source_tree("qemu", with_debians_patches=False) / "include/qemu"


def build() -> Path:
    """Returns a directory with libcachesim.so and libcyclesim.so, and libmodel.so for the tests."""
    caches = SOURCE / "model.c"
    timing: list[Path | str] = [caches, *sorted(SOURCE.glob("timing/*.c")), "-lZydis"]

    def plugin(out: Path, *sources: Path | str) -> None:
        run(
            *("gcc", *FLAGS, "-flto", "-fvisibility=hidden"),
            # After the system's, since QEMU has headers with the same names.
            *("-idirafter", qemu_headers(), f"-I{MARKS.parent}", *sources, "-o", out),
        )

    def make(out: Path) -> None:
        ui.say("Compiling the simulators")
        run("gcc", *FLAGS, *timing, "-o", out / "libmodel.so")
        plugin(out / "libcachesim.so", caches, SOURCE / "plugin.c")
        plugin(out / "libcyclesim.so", *sorted(SOURCE.glob("cyclesim/*.c")), *timing)

    tools = package_versions("gcc", "libzydis-dev", "qemu-system-x86")
    return cache.artefact("cachesim", cache.key(tools, SOURCE, MARKS, Path(__file__)), make)
