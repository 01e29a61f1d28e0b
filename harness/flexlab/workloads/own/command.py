"""A user's own program, run to its end: plain, and under each launcher."""

from flexlab.backends import transfer
from flexlab.variants import SOCKETS
from flexlab.workloads import counters
from flexlab.workloads.base import (
    THREADED_VARIANTS,
    InvalidRunError,
    Measurement,
    Trial,
    Workload,
    threads_launcher,
)
from flexlab.workloads.own.base import CommandLine, Own, OwnSettings


class CommandSettings(OwnSettings):
    command: CommandLine
    # The program has FLEXMARK()s of its own. Otherwise its whole run counts.
    marked: bool = False
    # If false, a run in which the launcher found nothing to post is valid, and says why.
    must_post: bool = True


class Command(Own, Workload):
    variants = (*THREADED_VARIANTS, SOCKETS)
    optional_params = frozenset({"pages"})
    settings: CommandSettings

    def estimate_s(self, seconds: float) -> float:
        return seconds

    def measure(self, trial: Trial) -> Measurement:
        machine, given = trial.server, self.settings
        transfer.put(machine, self.files)
        marks = [] if given.marked else ["flexmark", "run"]
        argv = [*counters.watching(trial), *marks, *threads_launcher(trial), *given.command]

        before, began = counters.read(machine), machine.now()
        trial.run_within(machine, argv, given.timeout_s)
        elapsed = machine.now() - began
        machine.mark("off")
        counts = counters.read(machine) - before

        use = counters.use(trial, counts, 1, None)
        # A thread's first calls trap by design, so a short program may post none.
        refusals = [c.text for c in use.caveats if not c.code.endswith(counters.BY_DESIGN)]
        if given.must_post and refusals:
            raise InvalidRunError(f"FlexSC ran no call: {refusals[0]}")
        # The kernel counts calls over the whole run, so they do not match a marked part of it.
        calls = None if given.marked else counters.calls(counts)
        counted = counters.of_region(trial, machine.take_tallies(), 1, calls)
        return Measurement({"ops": 1, "ops_per_s": 1 / elapsed}) | use | counted
