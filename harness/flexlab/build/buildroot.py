"""A guest from the user's own Buildroot tree, with guest-rootfs/buildroot as its external tree."""

import itertools
import os
import re
import shutil
from dataclasses import dataclass
from pathlib import Path

from flexlab import ui
from flexlab.build import cache, choices, rootfs
from flexlab.build.commands import run
from flexlab.errors import FlexlabError, unknown
from flexlab.paths import GUEST_ROOTFS, KERNEL_PATCHES, PROJECT, USERSPACE

SERIES = "2025.02"
EXTERNAL = GUEST_ROOTFS / "buildroot"
DEFCONFIGS = {name: EXTERNAL / f"configs/flexsc_{name}_defconfig" for name in ("small", "full")}
INPUTS = [GUEST_ROOTFS, KERNEL_PATCHES, USERSPACE]
PACKAGES = EXTERNAL / "package"
# Each package's inputs. Buildroot never notices that they have changed, so we check.
BUILT_FROM = {
    "linux": [KERNEL_PATCHES, EXTERNAL / "linux"],
    "flexsc": [USERSPACE, GUEST_ROOTFS / "agent", KERNEL_PATCHES, PACKAGES / "flexsc"],
    **{
        f"{server}-{kind}": [USERSPACE / "ports" / server, *PACKAGES.glob(f"{server}-*")]
        for server in ("memcached", "nginx")
        for kind in ("baseline", "flexsc")
    },
}
COLD_BUILD_S = 1500


@dataclass(frozen=True)
class Recipe:
    tree: Path
    defconfig: Path

    def check(self) -> None:
        makefile = self.tree / "Makefile"
        text = makefile.read_text(errors="replace") if makefile.is_file() else ""
        if not (found := re.search(r"^export BR2_VERSION := (\S+)", text, re.MULTILINE)):
            way_back = "`make guest BUILDROOT=none` goes back to Debian's guest."
            raise FlexlabError(f"{self.tree} is not a Buildroot tree. {way_back}")
        if not found[1].startswith(SERIES):
            raise FlexlabError(f"{self.tree} is Buildroot {found[1]}, but ours is for {SERIES}")
        if re.search(r"\s", str(self.tree)):
            raise FlexlabError(f"Buildroot cannot work in '{self.tree}', whose name has a space")
        if not self.defconfig.is_file():
            complaint = unknown("defconfig", self.defconfig.name, DEFCONFIGS)
            raise FlexlabError(f"{complaint}, or a file")


def chosen() -> Recipe | None:
    tree, defconfig = choices.chosen("buildroot"), choices.chosen("defconfig")
    return Recipe(tree, defconfig) if tree and defconfig else None


def choose(tree: Path | None, defconfig: str) -> None:
    """Remembers the Buildroot tree to use. `defconfig` is the name of one of ours, or a file."""
    file = DEFCONFIGS.get(defconfig.lower(), Path(defconfig))
    if tree:
        Recipe(tree.resolve(), file).check()
    choices.choose("defconfig", tree and file)
    choices.choose("buildroot", tree)


def configure(recipe: Recipe, work: Path) -> list[str]:
    """Configures Buildroot, and returns the make command.

    Buildroot works on a copy of our files, because their path must have no space.
    """
    names = [str(path.relative_to(PROJECT)) for path in INPUTS]
    run("rsync", "-rcpR", "--delete", *names, work / "source", cwd=PROJECT)
    shutil.copyfile(recipe.defconfig, work / "defconfig")
    downloads = os.environ.get("BR2_DL_DIR") or cache.work_dir("buildroot-downloads")
    make = [
        *("make", "-C", str(recipe.tree), f"O={work / 'output'}", f"BR2_DL_DIR={downloads}"),
        f"BR2_EXTERNAL={work / 'source/guest-rootfs/buildroot'}",
    ]
    run(*make, f"BR2_DEFCONFIG={work / 'defconfig'}", "defconfig")

    actual = set((work / "output/.config").read_text().splitlines())
    wanted = re.findall(r"^BR2_.*", recipe.defconfig.read_text(), re.MULTILINE)
    if lost := [line for line in wanted if line not in actual]:
        raise FlexlabError(f"this Buildroot does not accept {', '.join(lost)}")
    return make


def _forget_stale_packages(make: list[str], work: Path) -> None:
    for package, inputs in BUILT_FROM.items():
        stamp, key = work / f"{package}.key", cache.key(*sorted(inputs))
        if stamp.exists() and stamp.read_text() != key:
            run(*make, f"{package}-dirclean")
        stamp.write_text(key)


def build(recipe: Recipe) -> Path:
    """Returns a directory with root.img, and with the same files as a kernel build has."""
    recipe.check()

    def make_guest(out: Path) -> None:
        work = cache.work_dir(f"buildroot-{cache.key(str(recipe.tree), recipe.defconfig)}")
        make = configure(recipe, work)
        _forget_stale_packages(make, work)
        with ui.progress("Running Buildroot", COLD_BUILD_S) as report:
            steps = itertools.count(1)

            def on_line(line: str) -> None:
                if step := re.search(r">>> ([^\x1b\n]*)", line):
                    report(1 - 100 / (100 + next(steps)), step[1])

            # Linux is patched first, so that a version that does not fit fails before the long
            # build.
            run(*make, "linux-patch", "all", on_line=on_line)

        (linux,) = (path.parent for path in work.glob("output/build/linux-*/vmlinux"))
        shutil.copy(work / "output/images/bzImage", out)
        shutil.copy(linux / "vmlinux", out)
        shutil.copy(linux / ".config", out / "config")
        shutil.copy(linux / "include/config/kernel.release", out / "release")
        rootfs.from_archive(work / "output/images/rootfs.tar", work / "root", out / "root.img")

    key = cache.key(str(recipe.tree), recipe.tree / "Makefile", recipe.defconfig, *INPUTS)
    return cache.artefact("buildroot", key, make_guest)
