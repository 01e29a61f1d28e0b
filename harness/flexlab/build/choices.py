"""Paths that the user has given to `flexlab build`, which this checkout then remembers."""

from pathlib import Path

from flexlab.build import cache
from flexlab.paths import PROJECT, cache_dir, write_atomically


def _file(what: str) -> Path:
    return cache_dir() / f"chosen-{what}" / cache.key(str(PROJECT))


def chosen(what: str) -> Path | None:
    return Path(_file(what).read_text()) if _file(what).exists() else None


def choose(what: str, path: Path | None) -> None:
    if path:
        write_atomically(_file(what), str(path.resolve()).encode())
    else:
        _file(what).unlink(missing_ok=True)
