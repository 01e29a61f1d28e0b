"""The simulators: plugins for QEMU, whose source package has the header."""

from pathlib import Path

from flexlab import ui
from flexlab.build import apt, cache, toolchain
from flexlab.paths import PROJECT, USERSPACE

SOURCE = PROJECT / "harness/simulators"
MARKS = USERSPACE / "pollution/flexmark.h"
ZYDIS = ("libZydis.so.4.0", "libZycore.so.1.4")
FLAGS = [
    *("-std=gnu11", "-D_GNU_SOURCE", "-O2", "-g", "-fPIC", "-shared"),
    *("-Wall", "-Wextra", "-Wshadow", "-Werror"),
    # RPATH, unlike RUNPATH, also applies to the libraries' own dependencies.
    "-Wl,--disable-new-dtags,-rpath,$ORIGIN",
]


def qemu_headers() -> Path:
    return apt.source_tree("qemu", with_debians_patches=False) / "include/qemu"


def build() -> Path:
    """Returns a directory with libcachesim.so and libcyclesim.so, and libmodel.so for the tests."""
    caches = SOURCE / "model.c"
    timing: list[Path | str] = [caches, *sorted(SOURCE.glob("timing/*.c")), "-lZydis", "-lm"]

    def plugin(out: Path, *sources: Path | str) -> None:
        toolchain.run(
            *("gcc", *FLAGS, "-flto", "-fvisibility=hidden"),
            # QEMU's headers come after the system's, since some have the same names.
            *("-idirafter", qemu_headers(), f"-I{MARKS.parent}", *sources, "-o", out),
        )

    def make(out: Path) -> None:
        ui.say("Compiling the simulators")
        toolchain.copy_libraries(out, *ZYDIS)
        toolchain.run("gcc", *FLAGS, *timing, "-o", out / "libmodel.so")
        plugin(out / "libcachesim.so", caches, SOURCE / "plugin.c")
        plugin(out / "libcyclesim.so", *sorted(SOURCE.glob("cyclesim/*.c")), *timing)

    tools = toolchain.versions("gcc", "libzydis-dev")
    return cache.artefact("cachesim", cache.key(tools, SOURCE, MARKS, Path(__file__)), make)
