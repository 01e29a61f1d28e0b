"""Builds a guest: a patched kernel and a disk. Each step is skipped if its inputs are unchanged."""

from dataclasses import dataclass
from pathlib import Path

from flexlab.build import cachesim, kernel, kernel_source, ports, rootfs, userspace


@dataclass(frozen=True)
class Guest:
    flavour: str
    kernel_dir: Path
    disk: Path
    packages: Path  # one "name<TAB>version" line for each of Debian's
    simulator: Path  # the directory of the cachesim plugin

    @property
    def kernel(self) -> Path:
        return self.kernel_dir / "bzImage"

    @property
    def release(self) -> str:
        return (self.kernel_dir / "release").read_text().strip()


def build_guest(flavour: str = "release", source: Path | None = None) -> Guest:
    """A `source` that builds becomes this checkout's kernel source from then on.

    `flavour` is a kernel's, or "sanitized" for user space with ASan and UBSan. That runs on the
    release kernel, since the two kinds of checking together are too slow under emulation.
    """
    sanitized = flavour == "sanitized"
    linux = kernel_source.KernelSource.at(source or kernel_source.chosen())
    kernel_dir = kernel.build(linux, "release" if sanitized else flavour)
    if source:
        kernel_source.choose(source)

    base = rootfs.debian_base()
    ours = userspace.build("sanitized" if sanitized else "release")
    library = userspace.build("release")
    programs = [
        *(ports.memcached(None), ports.memcached(library)),
        *(ports.nginx(None), ports.nginx(library, sanitized)),
        ports.httperf(),
    ]
    disk = rootfs.image(base, [ours, *programs]) / "root.img"
    return Guest(flavour, kernel_dir, disk, base / "packages.txt", cachesim.build())
