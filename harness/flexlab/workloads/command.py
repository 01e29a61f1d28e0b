"""A user's own program, run to its end: plain, and under each launcher."""

from typing import Any

from flexlab import transfer
from flexlab.variants import SOCKETS
from flexlab.workloads import counters
from flexlab.workloads.base import THREADED_VARIANTS, WITH_STATS, Trial, Workload, launcher_for
from flexlab.workloads.own import CommandLine, Own, OwnSettings


class CommandSettings(OwnSettings):
    command: CommandLine
    # The program has FLEXMARK()s of its own. Otherwise its whole run counts.
    marked: bool = False
    # If not, a run in which the launcher found nothing to post is valid, and says why.
    must_post: bool = True


class Command(Own, Workload):
    variants = (*THREADED_VARIANTS, SOCKETS)
    optional_params = frozenset({"pages"})
    settings: CommandSettings

    def __init__(self, settings: dict[str, Any]) -> None:
        self.settings = CommandSettings.model_validate(settings)

    def estimate_s(self, seconds: float) -> float:
        return seconds

    def measure(self, trial: Trial) -> None:
        transfer.put(trial.server, self.files)
        marks = [] if self.settings.marked else ["flexmark", "run"]
        launcher = launcher_for(trial)
        # What makes the file for the statistics is not the program's work.
        making, launcher = launcher[: len(WITH_STATS)], launcher[len(WITH_STATS) :]
        argv = [*making, *counters.COUNT_TRAPS, *marks, *(["env", *launcher] if launcher else [])]

        before, began = counters.read(trial.server), trial.server.now()
        trial.run_within(trial.server, argv + self.settings.command, self.settings.timeout_s)
        elapsed = trial.server.now() - began
        trial.server.mark("off")
        counts = counters.read(trial.server) - before

        trial.metrics |= {"ops": 1, "ops_per_s": 1 / elapsed} | counters.to_metrics(counts, 1)
        # The kernel's counts cover the whole run, so they fit no part of it.
        trial.add_tallies(None if self.settings.marked else counters.calls(counts))
        counters.explain_use(trial, counts, 1)
        if self.settings.must_post:
            # A thread's first calls trap by design, so a short program may post none.
            counters.check_flexsc_use(trial, counts, int(trial.why_not != counters.FEW_CALLS))
