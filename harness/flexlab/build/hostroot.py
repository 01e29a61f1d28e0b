"""The root file system for the host backend: the guest's files, as a directory."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from flexlab.build import bootstrap, cache, ports, simulators, toolchain, userspace
from flexlab.build.commands import run
from flexlab.paths import GUEST_ROOTFS


def _merged(name: str, trees: list[Path], base: Path | None = None) -> Path:
    def make(out: Path) -> None:
        if base:
            # rsync replaces a file and never writes into it, so links to the base are safe.
            run("cp", "-al", f"{base}/.", out)
        run("rsync", "-rlpK", *(f"{tree}/" for tree in [overlay, *trees]), out)
        toolchain.copy_libraries(out / "usr/lib", *(() if base else simulators.ZYDIS))

    overlay = GUEST_ROOTFS / "overlay"
    names = [path.parent.name + path.name for path in (*trees, *filter(None, [base]))]
    return cache.artefact(name, cache.key(*names, overlay, Path(__file__)), make)


def ours() -> Path:
    """Returns a tree of only our programs and libraries, for use beside this machine's files."""
    return _merged("host-ours", [userspace.build("release")])


def debian(more: tuple[str, ...]) -> Path:
    """Returns a Debian root with our programs.

    The ports take minutes to build, so a root with `more` packages goes without them.
    """
    listed = bootstrap.listed(GUEST_ROOTFS / "debian/packages.txt")
    name = f"host-{cache.key(*more)}"
    with ThreadPoolExecutor() as pool:
        base = pool.submit(bootstrap.tree, f"{name}-debian", [*listed, *more], "Debian's packages")
        library = userspace.build("release")
        return _merged(name, [library, *([] if more else ports.programs(library))], base.result())
