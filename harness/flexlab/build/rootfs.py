"""The guest's disk: Debian's packages, with our files on top."""

import os
from pathlib import Path

from flexlab import ui
from flexlab.build import bootstrap, cache, layer, mirrors, toolchain
from flexlab.build.commands import run
from flexlab.errors import FlexlabError
from flexlab.paths import GUEST_ROOTFS

# The image is sparse, so free space costs nothing.
IMAGE_SIZE = "8G"

MAKE_IMAGE = """
tar -xpf "$0" --numeric-owner --exclude='./dev/*' &&
rm -f etc/apt/apt.conf.d/99mmdebstrap &&
mke2fs -q -t ext4 -O ^has_journal -E lazy_itable_init=0 -d . "$1" "$2"
"""


def from_archive(archive: Path, scratch: Path, disk: Path) -> None:
    cache.fresh_directory(scratch)
    toolchain.as_root(MAKE_IMAGE, archive, disk, IMAGE_SIZE, cwd=scratch)


def debian_base(more: tuple[str, ...] = ()) -> Path:
    """Returns a directory with root.img, and packages.txt that lists what is in it."""
    packages = [*bootstrap.listed(GUEST_ROOTFS / "debian/packages.txt"), *more]
    # Each set of packages has a name of its own, so that it never pushes another out of the cache.
    name = f"debian-{cache.key(*more)}" if more else "debian"

    def make(out: Path) -> None:
        if more:
            layer.check_they_exist(more)
        ui.say("Installing Debian's packages for the guest (about 1 min)")
        work = cache.fresh_directory(cache.work_dir(name))
        from_archive(bootstrap.install(packages, work), work / "root", out / "root.img")
        versions = run("dpkg-query", f"--admindir={work}/root/var/lib/dpkg", "--show")
        (out / "packages.txt").write_text(versions)
        cache.fresh_directory(work)

    return cache.artefact(name, cache.key(mirrors.RELEASE, IMAGE_SIZE, *packages), make)


def _copy_commands(tree: Path, disk: Path) -> list[str]:
    """Returns a debugfs script that copies `tree` into the image, without mounting it."""
    commands = []
    for path in sorted(tree.rglob("*")):
        name = f'"/{path.relative_to(tree)}"'
        if path.is_symlink():
            commands += [f"rm {name}", f'symlink {name} "{path.readlink()}"']
        elif path.is_dir():
            # debugfs would damage the image if it made a directory that already exists.
            if "File not found" in run("debugfs", "-R", f"stat {name}", disk):
                commands += [f"mkdir {name}"]
        else:
            mode = "0100755" if os.access(path, os.X_OK) else "0100644"
            commands += [f'cd "/{path.parent.relative_to(tree)}"', f'rm "{path.name}"']
            commands += [f'write "{path}" "{path.name}"', f"set_inode_field {name} mode {mode}"]
    return commands


def image(base: Path, trees: list[Path]) -> Path:
    """Returns a directory with root.img: the base, with each of `trees` copied over it."""
    overlay = GUEST_ROOTFS / "overlay"
    kind = base.parent.name.replace("debian", "image")

    def make(out: Path) -> None:
        ui.say("Assembling the guest's disk")
        work = cache.fresh_directory(cache.work_dir(kind))
        tree, disk = work / "tree", out / "root.img"
        sources = (f"{source}/" for source in [overlay, *trees])
        run("rsync", "-rlp", f"--exclude={cache.BYTECODE}", *sources, tree)
        run("cp", "--sparse=always", base / "root.img", disk)

        (work / "script").write_text("\n".join(_copy_commands(tree, disk)) + "\n")
        log = toolchain.run("debugfs", "-w", "-f", work / "script", disk)
        # debugfs exits with 0 even after errors. Only rm may fail, on a file that is new.
        for line in log.splitlines():
            if not line.startswith(("debugfs", "Allocated inode", "rm: File not found")) and line:
                raise FlexlabError(f"cannot assemble the guest's disk: {line}")

    names = [path.parent.name + path.name for path in [base, *trees]]
    return cache.artefact(kind, cache.key(*names, overlay, Path(__file__)), make)
