"""Builds a guest: a patched kernel and a disk. Each step is skipped if its inputs are unchanged."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from flexlab.build import (
    buildroot,
    choices,
    kernel,
    kernel_source,
    layer,
    ports,
    rootfs,
    simulators,
    userspace,
)
from flexlab.errors import FlexlabError


@dataclass(frozen=True)
class Guest:
    flavour: str
    kernel_dir: Path
    disk: Path
    client_disk: Path  # always Debian's disk, which has the load generators
    packages: Path  # one "name<TAB>version" line for each Debian package
    simulator: Path  # the directory of the simulators' plugins

    @property
    def kernel(self) -> Path:
        return self.kernel_dir / "bzImage"

    @property
    def vmlinux(self) -> Path:
        return self.kernel_dir / "vmlinux"

    @property
    def release(self) -> str:
        return (self.kernel_dir / "release").read_text().strip()


def _debian_disk(sanitized: bool, more: tuple[str, ...] = ()) -> Path:
    ours = userspace.build("sanitized" if sanitized else "release")
    programs = ports.programs(userspace.build("release"), sanitized)
    return rootfs.image(rootfs.debian_base(more), [ours, *programs]) / "root.img"


def build_guest(
    flavour: str = "release", source: Path | None = None, packages: Iterable[str] = ()
) -> Guest:
    """Builds a guest. A `source` that builds becomes this checkout's kernel source from then on.

    `flavour` is a kernel's, or "sanitized" for user space with ASan and UBSan. That runs on the
    release kernel, since the two kinds of checking together are too slow under emulation. Only the
    release guest can come from Buildroot.
    """
    sanitized, more = flavour == "sanitized", layer.check_names(packages)
    # The packages are installed first, so that a wrong name fails before the kernel is built.
    listing = rootfs.debian_base(more) / "packages.txt" if more else None
    if flavour == "release" and not source and (recipe := buildroot.chosen()):
        if more:
            raise FlexlabError(
                "packages need Debian's guest. `flexlab build --buildroot none` gives it"
            )
        kernel_dir = buildroot.build(recipe)
        disk, client_disk = kernel_dir / "root.img", _debian_disk(sanitized)
    else:
        linux = kernel_source.KernelSource.at(source or kernel_source.chosen())
        kernel_dir = kernel.build(linux, "release" if sanitized else flavour)
        if source:
            choices.choose("kernel", source)
        disk = client_disk = _debian_disk(sanitized, more)
    listing = listing or rootfs.debian_base() / "packages.txt"
    return Guest(flavour, kernel_dir, disk, client_disk, listing, simulators.build())
