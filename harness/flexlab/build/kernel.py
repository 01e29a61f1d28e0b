"""Configuring and compiling our kernels."""

import lzma
import re
import shutil
from pathlib import Path

from flexlab import ui
from flexlab.build import cache, series, toolchain
from flexlab.build.commands import JOBS
from flexlab.build.kernel_source import KernelSource
from flexlab.errors import FlexlabError
from flexlab.paths import KERNEL_PATCHES

# Each flavour is tinyconfig plus base.config. All but the first add a fragment of their own name.
FLAVOURS = ("release", "debug", "distro", "off", "metal", "vng")
# This flavour is a fragment on Debian's configuration. It has modules, so no guest can use it.
SERVER = "server"
DEBIANS_CONFIG = "usr/src/linux-config-6.12/config.amd64_none_amd64.xz"

# Objects to compile, and seconds for each, for the progress bar. From cold builds on two cores.
OBJECTS = {"metal": 2150, SERVER: 9000}
OBJECTS_OF_A_GUEST = 1350
OBJECT_S = 0.35

REPRODUCIBLE = {
    "KBUILD_BUILD_USER": "flexlab",
    "KBUILD_BUILD_HOST": "flexlab",
    "KBUILD_BUILD_VERSION": "1",
    "KBUILD_BUILD_TIMESTAMP": "1970-01-01",
}
PACKAGING = {
    "KDEB_PKGVERSION": "0-1",
    "KDEB_COMPRESS": "none",
    "DEB_BUILD_PROFILES": "pkg.linux-upstream.nokernelheaders",
}


def _fragments(flavour: str) -> list[Path]:
    names = {"release": ["base"], SERVER: [SERVER]}.get(flavour, ["base", flavour])
    return [KERNEL_PATCHES / "config" / f"{name}.config" for name in names]


def _options(*configs: Path) -> dict[str, str]:
    pattern = r"^(?:# (CONFIG_\w+) is not set|(CONFIG_\w+)=(.*))$"
    return {
        unset or name: value or "n"
        for config in configs
        for unset, name, value in re.findall(pattern, config.read_text(), re.MULTILINE)
    }


def _configure(tree: Path, objects: Path, flavour: str) -> None:
    """Writes .config by way of a draft, since touching .config itself would rebuild everything."""
    stamp = objects / "config.key"
    key = cache.key(*_fragments(flavour), *(part / "hooks.patch" for part in series.parts()))
    if stamp.exists() and stamp.read_text() == key:
        return

    draft = objects / "draft.config"
    make = ["make", "-C", str(tree), f"O={objects}", f"KCONFIG_CONFIG={draft}"]
    if flavour == SERVER:
        draft.write_bytes(lzma.decompress((toolchain.root() / DEBIANS_CONFIG).read_bytes()))
    else:
        toolchain.run(*make, "tinyconfig")
    wanted = _options(*_fragments(flavour))
    merge = ["scripts/kconfig/merge_config.sh", "-m", draft, *_fragments(flavour)]
    toolchain.run(*map(str, merge), cwd=tree, env={"KCONFIG_CONFIG": str(draft)})
    toolchain.run(*make, "olddefconfig")

    actual = _options(draft)
    if lost := [f"{n}={v}" for n, v in wanted.items() if actual.get(n, "n") != v]:
        raise FlexlabError(f"this kernel source does not accept {', '.join(lost)}")
    cache.write_if_changed(objects / ".config", draft.read_bytes())
    stamp.write_text(key)


def _remove_unfinished(objects: Path) -> None:
    """Deletes the targets that an interrupted build may have cut short.

    Kbuild writes .NAME.cmd once NAME is complete, so a NAME that is newer is suspect.
    """
    for record in objects.rglob(".*.cmd"):
        target = record.with_name(record.name[1:].removesuffix(".cmd"))
        if target.is_file() and target.stat().st_mtime_ns > record.stat().st_mtime_ns:
            target.unlink()


def _compile(tree: Path, objects: Path, flavour: str) -> None:
    running = objects / "running"
    if running.exists():
        _remove_unfinished(objects)
    running.touch()

    done = sum(1 for _ in objects.rglob("*.o"))
    missing = max(OBJECTS.get(flavour, OBJECTS_OF_A_GUEST) - done, 40)
    estimate = OBJECT_S * missing * 2 / int(JOBS[2:]) + 15
    with ui.progress(f"Compiling the {flavour} kernel", estimate) as report:
        compiled = 0

        def on_line(line: str) -> None:
            nonlocal compiled
            compiled += line.rstrip().endswith(".o")
            report(compiled / missing, "")

        target = "bindeb-pkg" if flavour == SERVER else "bzImage"
        make = ["make", "-C", str(tree), f"O={objects}", JOBS, target]
        toolchain.run(*make, env=REPRODUCIBLE | PACKAGING, on_line=on_line)
    running.unlink()


def build(source: KernelSource, flavour: str) -> Path:
    """Returns a directory with bzImage, vmlinux, config and release. SERVER adds image.deb."""

    def make(out: Path) -> None:
        with cache.locked("linux"):
            source.unpack()
            source.patch()
            objects = source.home / flavour
            objects.mkdir(exist_ok=True)
            _configure(source.tree, objects, flavour)
            _compile(source.tree, objects, flavour)
            shutil.copy(objects / "arch/x86/boot/bzImage", out)
            shutil.copy(objects / "vmlinux", out)
            shutil.copy(objects / ".config", out / "config")
            shutil.copy(objects / "include/config/kernel.release", out / "release")
            if flavour == SERVER:
                release = (out / "release").read_text().strip()
                next(source.home.glob(f"linux-image-{release}_*.deb")).rename(out / "image.deb")

    tools = toolchain.versions("gcc", "binutils")
    key = cache.key(source.key, tools, Path(__file__), *series.parts(), *_fragments(flavour))
    return cache.artefact(f"kernel-{flavour}", key, make)
