"""Installing a Debian system into an archive, without being root."""

import re
from collections.abc import Sequence
from pathlib import Path

from flexlab import ui
from flexlab.build import cache, mirrors
from flexlab.build.commands import run
from flexlab.errors import FlexlabError

LEFT_OUT = ["/usr/share/doc/*", "/usr/share/info/*", "/usr/share/locale/*", "/usr/share/man/*"]
# Some packages, such as Java's, fail to install unless they can put links in these directories.
KEPT = ["/usr/share/man/man[0-9]"]
LAST_WORDS = 5


def listed(path: Path) -> list[str]:
    """The packages in one of our lists."""
    return [line for line in path.read_text().splitlines() if line and not line.startswith("#")]


def first_failure(lines: Sequence[str]) -> str:
    """Describes the first package that failed. dpkg goes on, so its last lines lack the cause."""
    for at, line in enumerate(lines):
        if found := re.match(r"dpkg: error processing package (\S+)", line):
            words = "".join(lines[max(at - LAST_WORDS, 0) : at + 2])
            return f"cannot install {found[1]} in the guest:\n{words}"
    return ""


def install(packages: Sequence[str], work: Path) -> Path:
    """Installs Debian into a tar archive. If the host has no mirror, mmdebstrap chooses one."""
    (work / "apt.conf").write_text("\n".join(mirrors.download_options()) + "\n")
    lines: list[str] = []
    try:
        run(
            *("mmdebstrap", "--variant=essential", f"--include={','.join(packages)}"),
            f"--aptopt={work / 'apt.conf'}",
            *(f"--dpkgopt=path-exclude={pattern}" for pattern in LEFT_OUT),
            *(f"--dpkgopt=path-include={pattern}" for pattern in KEPT),
            *(mirrors.RELEASE, work / "root.tar"),
            *mirrors.signed(f"deb {mirror}" for mirror in mirrors.of_host()),
            on_line=lines.append,
        )
    except FlexlabError as error:
        raise FlexlabError(first_failure(lines) or str(error)) from None
    return work / "root.tar"


def tree(name: str, packages: Sequence[str], what: str) -> Path:
    """Installs Debian into a directory in the cache, with every file owned by this user."""

    def make(out: Path) -> None:
        ui.say(f"Installing {what} in the cache (about 1 min)")
        archive = install(packages, work := cache.fresh_directory(cache.work_dir(name)))
        run("tar", "--no-same-owner", "--exclude=./dev/*", "-xf", archive, "-C", out)
        cache.fresh_directory(work)

    return cache.artefact(name, cache.key(mirrors.RELEASE, *packages), make)
