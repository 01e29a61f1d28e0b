"""Our changes to Linux. Each part is a directory of new files and a patch to existing ones.

A part's patch may also change the files that an earlier part added.
"""

import re
import shutil
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

from flexlab.build.cache import files_under, write_if_changed
from flexlab.build.commands import run
from flexlab.errors import FlexlabError
from flexlab.paths import KERNEL_PATCHES

# Takes a path inside the kernel tree, and returns that file as the user supplied it.
Original = Callable[[str], Path]

AUTHOR = ("The FlexSC project", "flexsc@example.invalid")
# The patches apply to some older releases, whose tcp_send_active_reset() then fails the build.
OLDEST = (6, 12, 111)
FITS = "6.12.111 to 6.12.124"
WAY_OUT = f"Linux {FITS} are known to fit. Get one, and run `make guest KERNEL=TARBALL`."
PATCH = ("patch", "-p1", "-fNs", "--fuzz=0", "--no-backup-if-mismatch")


def parts() -> list[Path]:
    return sorted(patch.parent for patch in KERNEL_PATCHES.glob("*/hooks.patch"))


def hooked_files() -> set[str]:
    """The files of Linux's own that the series changes."""
    patches = "".join((part / "hooks.patch").read_text() for part in parts())
    roots = [part / "files" for part in parts()]
    ours = {str(path.relative_to(root)) for root in roots for path in files_under(root)}
    return set(re.findall(r"^--- a/(\S+)", patches, re.MULTILINE)) - ours


def release(makefile: Path) -> str:
    """Returns the version in Linux's top Makefile, or "" if this is not that file."""
    text = makefile.read_text(errors="replace") if makefile.is_file() else ""
    return ".".join(re.findall(r"(?m)^(?:VERSION|PATCHLEVEL|SUBLEVEL) = (\d+)$", text))


def copy_originals(original: Original, tree: Path) -> None:
    for name in hooked_files():
        if original(name).is_file():
            write_if_changed(tree / name, original(name).read_bytes())


def _steps(original: Original, tree: Path) -> Iterator[str]:
    """Lays out the originals, then applies each part. Yields a commit message after each step."""
    copy_originals(original, tree)
    yield "Linux"
    for part in parts():
        try:
            run(*PATCH, "-i", part / "hooks.patch", cwd=tree)
        except FlexlabError as error:
            misfit = f"{part.name} does not apply to this Linux {release(original('Makefile'))}"
            raise FlexlabError(f"{misfit}. {WAY_OUT}\n{error}") from None
        shutil.copytree(part / "files", tree, dirs_exist_ok=True)
        yield (part / "hooks.patch").read_text().split("\n---\n")[0].removeprefix("Subject: ")


def patched_files(original: Original, count: int | None = None) -> dict[str, bytes]:
    """Every file that the series adds or changes, by path, as its first `count` parts leave it."""
    with tempfile.TemporaryDirectory() as scratch:
        for done, _ in enumerate(_steps(original, tree := Path(scratch))):
            if done == count:
                break
        return {str(path.relative_to(tree)): path.read_bytes() for path in files_under(tree)}


def export(original: Original, destination: Path) -> list[Path]:
    """Writes the series for `git am`."""
    git = ["git", "-c", f"user.name={AUTHOR[0]}", "-c", f"user.email={AUTHOR[1]}"]
    plain = {"GIT_CONFIG_GLOBAL": "/dev/null"}
    with tempfile.TemporaryDirectory() as scratch:
        run(*git, "init", cwd=(tree := Path(scratch)), env=plain)
        for message in _steps(original, tree):
            run(*git, "add", "--all", "--force", cwd=tree, env=plain)
            run(*git, "commit", "--signoff", "--message", message, cwd=tree, env=plain)
        count = f"-{len(parts())}"
        names = run(*git, "format-patch", count, "-o", destination.resolve(), cwd=tree, env=plain)
    return [Path(name) for name in names.splitlines()]
