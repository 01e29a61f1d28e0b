"""Our changes to Linux. Each part is a directory of new files and a patch to existing ones.

A part's patch may also change the files that an earlier part added.
"""

import re
import shutil
import tempfile
from collections.abc import Callable
from pathlib import Path

from flexlab.build.cache import files_under
from flexlab.build.commands import run
from flexlab.errors import FlexlabError
from flexlab.paths import KERNEL_PATCHES

# Takes a path inside the kernel tree, and returns that file as the user supplied it.
Original = Callable[[str], Path]

AUTHOR = ("The FlexSC project", "flexsc@example.invalid")


def parts() -> list[Path]:
    return sorted(patch.parent for patch in KERNEL_PATCHES.glob("*/hooks.patch"))


def hooked_files() -> set[str]:
    """The files of Linux's own that the series changes."""
    patches = "".join((part / "hooks.patch").read_text() for part in parts())
    roots = [part / "files" for part in parts()]
    ours = {str(path.relative_to(root)) for root in roots for path in files_under(root)}
    return set(re.findall(r"^--- a/(\S+)", patches, re.MULTILINE)) - ours


def copy_originals(original: Original, tree: Path) -> None:
    for name in hooked_files():
        (tree / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(original(name), tree / name)


def _apply(part: Path, tree: Path) -> None:
    try:
        run("patch", "-p1", "-fN", "--no-backup-if-mismatch", "-i", part / "hooks.patch", cwd=tree)
    except FlexlabError as error:
        raise FlexlabError(f"{part.name} does not apply to this kernel source: {error}") from None
    shutil.copytree(part / "files", tree, dirs_exist_ok=True)


def patched_files(original: Original, count: int | None = None) -> dict[str, bytes]:
    """Every file that the series adds or changes, by path, as its first `count` parts leave it."""
    with tempfile.TemporaryDirectory() as scratch:
        tree = Path(scratch)
        copy_originals(original, tree)
        for part in parts()[:count]:
            _apply(part, tree)
        return {str(path.relative_to(tree)): path.read_bytes() for path in files_under(tree)}


def export(original: Original, destination: Path) -> list[Path]:
    """Writes the series for `git am`."""
    git = ["git", "-c", f"user.name={AUTHOR[0]}", "-c", f"user.email={AUTHOR[1]}"]
    plain = {"GIT_CONFIG_GLOBAL": "/dev/null"}
    with tempfile.TemporaryDirectory() as scratch:
        tree = Path(scratch)

        def commit(message: str) -> None:
            run(*git, "add", "--all", "--force", cwd=tree, env=plain)
            run(*git, "commit", "--signoff", "--message", message, cwd=tree, env=plain)

        run(*git, "init", cwd=tree, env=plain)
        copy_originals(original, tree)
        commit("Linux")
        for part in parts():
            _apply(part, tree)
            commit((part / "hooks.patch").read_text().split("\n---\n")[0].removeprefix("Subject: "))
        count = f"-{len(parts())}"
        names = run(*git, "format-patch", count, "-o", destination.resolve(), cwd=tree, env=plain)
    return [Path(name) for name in names.splitlines()]
