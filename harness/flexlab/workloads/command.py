"""A user's own program, on NPTL and on FlexSC-Threads."""

from pathlib import Path
from typing import Annotated, Any

from pydantic import Field

from flexlab.build import cache
from flexlab.errors import FlexlabError
from flexlab.tomlfile import Table
from flexlab.workloads import counters
from flexlab.workloads.base import THREADED_VARIANTS, Trial, Workload, threads_launcher


class CommandSettings(Table):
    command: Annotated[list[str], Field(min_length=1)]
    # Copied into the working directory. Relative paths start at the experiment's file.
    files: list[str] = []
    # The program has FLEXMARK()s of its own. Otherwise its whole run counts.
    marked: bool = False
    timeout_s: Annotated[float, Field(gt=0)] = 600


class Command(Workload):
    variants = THREADED_VARIANTS
    optional_params = frozenset({"pages"})
    settings: CommandSettings

    def __init__(self, settings: dict[str, Any]) -> None:
        self.settings = CommandSettings.model_validate(settings)
        self._files: list[Path] = []

    def find_files(self, directory: Path) -> None:
        self._files = [directory / Path(name).expanduser() for name in self.settings.files]
        for path in self._files:
            if not path.is_file():
                raise FlexlabError(f"settings.files: there is no file {path}")
        if len({path.name for path in self._files}) < len(self._files):
            raise FlexlabError("settings.files: two files have the same name")

    @property
    def setup(self) -> str:
        return super().setup + cache.key(*self._files)

    def estimate_s(self, seconds: float) -> float:
        return seconds

    def measure(self, trial: Trial) -> None:
        for path in self._files:
            trial.server.put(path.name, path.read_bytes(), path.stat().st_mode & 0o777)
        marks = [] if self.settings.marked else ["flexmark", "run"]
        argv = [*counters.COUNT_TRAPS, *marks, *threads_launcher(trial), *self.settings.command]

        before, began = counters.read(trial.server), trial.server.now()
        trial.run(trial.server, argv, self.settings.timeout_s)
        elapsed = trial.server.now() - began
        trial.server.mark("off")
        counts = counters.read(trial.server) - before

        trial.metrics |= {"ops": 1, "ops_per_s": 1 / elapsed} | counters.to_metrics(counts, 1)
        # The kernel's counts cover the whole run, so they fit no part of it.
        trial.add_tallies(None if self.settings.marked else counters.calls(counts))
        counters.check_flexsc_use(trial, counts, 1)
