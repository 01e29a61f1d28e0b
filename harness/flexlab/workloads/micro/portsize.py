"""The size of each port, counted from the patches that we build it with."""

from collections.abc import Iterable
from pathlib import Path

from flexlab.build import apt, cache, ports
from flexlab.build.commands import run
from flexlab.model.records import Metrics
from flexlab.workloads.base import Measurement, Trial, Workload

# The server's own C, without tests and bundled libraries.
SOURCES = {"memcached": "*.[ch]", "nginx": "src/**/*.[ch]"}


def _lines(paths: Iterable[Path]) -> int:
    return sum(path.read_bytes().count(b"\n") for path in paths)


class PortSize(Workload):
    variants = tuple(SOURCES)

    def estimate_s(self, seconds: float) -> float:
        return 0.2

    def measure(self, trial: Trial) -> Measurement:
        source, change = apt.source_tree(trial.variant), ports.CHANGES[trial.variant]
        new_files = cache.files_under(change.files[0]) if change.files else []
        # git runs outside any repository, or it would skip the paths that are not in that one.
        listing = run("git", "apply", "--numstat", change.patch, cwd=Path("/"))
        trial.log.append(listing)

        changed, added = 0, _lines(new_files)
        rows = [line.split("\t") for line in listing.splitlines()]
        for inserted, deleted, name in rows:
            if (source / name).exists():
                changed += int(inserted) + int(deleted)
            else:
                added += int(inserted)
        metrics: Metrics = {
            "lines_in_all": _lines(source.glob(SOURCES[trial.variant])),
            "lines_changed": changed,
            "lines_added": added,
            "files_changed": len(rows) + len(new_files),
        }
        return Measurement(metrics)
