"""The Linux source: Debian's tarball or the user's own, and our private, patched copy of it."""

import json
from dataclasses import dataclass
from pathlib import Path

from flexlab import ui
from flexlab.build import cache, choices, series, toolchain
from flexlab.build.commands import run
from flexlab.errors import FlexlabError
from flexlab.paths import cache_dir, write_atomically

# This path is inside the Debian root that we build in.
DEBIAN_TARBALL = Path("/usr/src/linux-source-6.12.tar.xz")


def chosen() -> Path:
    """The source that this checkout last built from."""
    return choices.chosen("kernel") or DEBIAN_TARBALL


def _check_tree(tree: Path, name: Path) -> None:
    if "." not in (release := series.release(tree / "Makefile")):
        raise FlexlabError(f"{name} is not a Linux source tree")
    if not series.OLDEST <= tuple(map(int, release.split("."))) < (6, 13):
        raise FlexlabError(f"{name} is Linux {release}, but FlexSC needs another. {series.WAY_OUT}")
    if (tree / ".config").exists() or (tree / "include/config").exists():
        raise FlexlabError(f"{name} has been built in. Run `make mrproper` there first.")
    series.patched_files(tree.joinpath)  # A tree that the patches do not fit is not worth copying.


def _tree_signature(tree: Path) -> str:
    """Hashes a tree's names, sizes and times. Its contents would take too long to read."""
    listing = run("find", ".", "-name", ".git", "-prune", "-o", "-printf", r"%p %s %T@\n", cwd=tree)
    return cache.key(listing)


@dataclass(frozen=True)
class KernelSource:
    path: Path
    key: str
    home: Path  # holds the copy and its object directories

    @classmethod
    def at(cls, path: Path) -> "KernelSource":
        if path == DEBIAN_TARBALL:
            path = toolchain.root() / path.relative_to("/")
        if path.is_dir():
            _check_tree(path, path)
            # One copy for each path, so that editing the tree rebuilds only what changed.
            key, name = _tree_signature(path), cache.key(str(path.resolve()))
        elif path.is_file():
            key = name = cache.large_file_hash(path)[:16]
        elif path == DEBIAN_TARBALL:
            raise FlexlabError(f"{path} is missing. Run `make guest`, which installs it.")
        else:
            raise FlexlabError(
                f"the kernel source {path} does not exist. "
                "`make guest KERNEL=debian` goes back to Debian's."
            )
        return cls(path.resolve(), key, cache_dir() / "work" / f"linux-{name}")

    @property
    def tree(self) -> Path:
        return self.home / "tree"

    def export(self, destination: Path) -> list[Path]:
        """Writes the series for `git am`. It takes the lock only if originals are missing."""
        if series.hooked_files() <= set(self._written()):
            return series.export(self.original, destination)
        with cache.locked("linux"):
            self.unpack()
            return series.export(self.original, destination)

    def unpack(self) -> None:
        """Makes or updates our copy. This and the methods below need the "linux" lock."""
        if self.path.is_dir():
            self.tree.mkdir(parents=True, exist_ok=True)
            ours = [f"--exclude=/{name}" for name in self._written()]
            run("rsync", "-rlpc", "--delete", "--exclude=.git", *ours, f"{self.path}/", self.tree)
        elif not self.tree.exists():
            ui.say(f"Unpacking {self.path}")
            partial = cache.fresh_directory(self.home / "partial")
            run("tar", "--no-same-owner", "--strip-components=1", "-xf", self.path, "-C", partial)
            _check_tree(partial, self.path)
            partial.rename(self.tree)

    def original(self, name: str) -> Path:
        """Returns a file as it was before the series. Call this before overwriting the file."""
        if self.path.is_dir():
            return self.path / name
        saved = self.home / "originals" / name
        if not saved.exists() and name not in self._written() and (self.tree / name).exists():
            write_atomically(saved, (self.tree / name).read_bytes())
        return saved

    def patch(self) -> None:
        """Brings the copy to the current series, touching only the files that differ."""
        files = series.patched_files(self.original)
        names = sorted({*files, *self._written()})
        # Names are never removed from the record, so a file that the series drops is restored.
        write_atomically(self.home / "written.json", json.dumps(names).encode())
        for name in names:
            if name in files:
                cache.write_if_changed(self.tree / name, files[name])
            elif (original := self.original(name)).exists():
                cache.write_if_changed(self.tree / name, original.read_bytes())
            else:
                (self.tree / name).unlink(missing_ok=True)

    def _written(self) -> list[str]:
        record = self.home / "written.json"
        return list(json.loads(record.read_text())) if record.exists() else []
