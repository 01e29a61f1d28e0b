"""Builds a guest: a patched kernel and a disk. Each step is skipped if its inputs are unchanged."""

from dataclasses import dataclass
from pathlib import Path

from flexlab.build import (
    buildroot,
    cachesim,
    choices,
    kernel,
    kernel_source,
    ports,
    rootfs,
    userspace,
)


@dataclass(frozen=True)
class Guest:
    flavour: str
    kernel_dir: Path
    disk: Path
    client_disk: Path  # always Debian's, which has the load generators
    packages: Path  # one "name<TAB>version" line for each of Debian's
    simulator: Path  # the directory of the cachesim plugin

    @property
    def kernel(self) -> Path:
        return self.kernel_dir / "bzImage"

    @property
    def release(self) -> str:
        return (self.kernel_dir / "release").read_text().strip()


def _debian_disk(sanitized: bool) -> Path:
    ours = userspace.build("sanitized" if sanitized else "release")
    programs = ports.programs(userspace.build("release"), sanitized)
    return rootfs.image(rootfs.debian_base(), [ours, *programs]) / "root.img"


def build_guest(flavour: str = "release", source: Path | None = None) -> Guest:
    """A `source` that builds becomes this checkout's kernel source from then on.

    `flavour` is a kernel's, or "sanitized" for user space with ASan and UBSan. That runs on the
    release kernel, since the two kinds of checking together are too slow under emulation. Only
    the release guest can come from Buildroot.
    """
    sanitized = flavour == "sanitized"
    if flavour == "release" and not source and (recipe := buildroot.chosen()):
        kernel_dir = buildroot.build(recipe)
        disk, client_disk = kernel_dir / "root.img", _debian_disk(sanitized)
    else:
        linux = kernel_source.KernelSource.at(source or kernel_source.chosen())
        kernel_dir = kernel.build(linux, "release" if sanitized else flavour)
        if source:
            choices.choose("kernel", source)
        disk = client_disk = _debian_disk(sanitized)
    packages = rootfs.debian_base() / "packages.txt"
    return Guest(flavour, kernel_dir, disk, client_disk, packages, cachesim.build())
