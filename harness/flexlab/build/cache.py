"""The build cache: finished artefacts, named by a hash of everything that went into them."""

import fcntl
import functools
import hashlib
import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path

from flexlab import ui
from flexlab.errors import FlexlabError
from flexlab.paths import cache_dir, write_atomically

VERSIONS_KEPT = 4
# pip compiles the scripts that we ship for the guest, and their bytecode holds a path and a time.
BYTECODE = "__pycache__"

_may_build = ContextVar("may_build", default=True)


def files_under(directory: Path) -> list[Path]:
    files = (path for path in directory.rglob("*") if path.is_file())
    return sorted(path for path in files if path.parent.name != BYTECODE)


def key(*inputs: str | Path) -> str:
    """Hashes strings, and the names, contents and execute bits of files and directories."""
    digest = hashlib.sha256()
    for item in inputs:
        if isinstance(item, str):
            digest.update(repr(item).encode())
            continue
        for path in files_under(item) if item.is_dir() else [item]:
            name = str(path.relative_to(item))
            content = hashlib.sha256(path.read_bytes()).hexdigest()
            digest.update(repr((name, path.stat().st_mode & 0o100, content)).encode())
    return digest.hexdigest()[:16]


def large_file_hash(path: Path) -> str:
    """The SHA-256 of a file, remembered for as long as the file is untouched."""
    status = path.stat()
    signature = key(str(path), f"{status.st_size} {status.st_mtime_ns}")
    memo = cache_dir() / "hashes" / signature
    if not memo.exists():
        with path.open("rb") as file:
            write_atomically(memo, hashlib.file_digest(file, "sha256").hexdigest().encode())
    return memo.read_text()


@contextmanager
def locked(name: str) -> Iterator[None]:
    path = cache_dir() / "locks" / name
    path.parent.mkdir(exist_ok=True)
    with path.open("w") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            ui.say(f"Waiting for another build of {name}")
            fcntl.flock(file, fcntl.LOCK_EX)
        yield


def fresh_directory(path: Path) -> Path:
    shutil.rmtree(path, ignore_errors=True)
    path.mkdir(parents=True)
    return path


def work_dir(name: str) -> Path:
    """Scratch space for one step. Nothing in it counts as finished."""
    path = cache_dir() / "work" / name
    path.mkdir(parents=True, exist_ok=True)
    return path


@contextmanager
def without_building() -> Iterator[None]:
    """Makes a missing artefact an error."""
    token = _may_build.set(False)
    try:
        yield
    finally:
        _may_build.reset(token)


def artefact(name: str, content_key: str, build: Callable[[Path], None]) -> Path:
    """Returns the directory that `build` fills. It gets its name only once it is complete."""
    versions = cache_dir() / "artefacts" / name
    path = versions / content_key
    if not path.exists():
        if not _may_build.get():
            raise FlexlabError(f"{name} is not built, or is out of date")
        with locked(name):
            if not path.exists():
                partial = fresh_directory(versions / ".partial")
                build(partial)
                partial.rename(path)
                path.touch()
                _prune(versions)
    path.touch()
    _hold(path)
    return path


@functools.cache
def _hold(path: Path) -> None:
    """Keeps other builds from pruning an artefact until this process ends."""
    fcntl.flock(os.open(path, os.O_RDONLY), fcntl.LOCK_SH)


def _is_held(path: Path) -> bool:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    finally:
        os.close(descriptor)
    return False


def _prune(versions: Path) -> None:
    by_use = sorted(versions.glob("[!.]*"), key=lambda path: path.stat().st_mtime, reverse=True)
    for old in (path for path in by_use[VERSIONS_KEPT:] if not _is_held(path)):
        # Rename before deleting, so that a half-deleted artefact never passes for a whole one.
        shutil.rmtree(old.rename(fresh_directory(versions / ".old")))


def write_if_changed(path: Path, data: bytes) -> None:
    """Leaves the time stamp of an unchanged file alone, so that make skips it."""
    if not path.exists() or path.read_bytes() != data:
        write_atomically(path, data)
