"""One run: its machines, its method and its sample."""

import time
from collections import Counter
from contextlib import ExitStack
from dataclasses import dataclass, field

from flexlab import metrics
from flexlab.backends import pinning
from flexlab.backends.base import Backend, CommandError, Machine
from flexlab.backends.simulated import Simulated
from flexlab.errors import ConnectionLostError, GuestError
from flexlab.model import caveats
from flexlab.model.caveats import Caveat
from flexlab.model.profiles import Profile
from flexlab.model.records import Metrics, Sample
from flexlab.run import provenance, timed, windowed
from flexlab.run.plan import Run
from flexlab.workloads.base import BaseWorkload, InvalidRunError, Measurement, Trial, Workload
from flexlab.workloads.server import Server

CLIENT_SATURATED = 0.95
# TCP backs off before a link is quite full.
LINK_SATURATED = 0.9
# After so many failures in a row, the same machines are not tried again.
BOOT_TRIES = 2
# The raw record keeps this many characters from each end of a command's output.
LOGGED = 100_000


@dataclass(frozen=True)
class Task:
    run: Run
    backend: Backend
    blank: Sample  # a sample that identifies the run, with no results yet


@dataclass(frozen=True)
class Outcome:
    sample: Sample
    raw: str
    profile: Profile = field(default_factory=dict)
    connection_lost: bool = False


class Machines(ExitStack):
    """Keeps machines up for as long as consecutive runs can use them."""

    def __init__(self) -> None:
        super().__init__()
        self._purpose: object = None
        self._machines: tuple[Machine, ...] = ()
        self._failures: Counter[object] = Counter()

    def get(self, run: Run, backend: Backend) -> tuple[Machine, ...]:
        purpose = run.experiment.id, run.specs, backend
        # Only a known workload reuses machines. Any other may leave a process or a file behind.
        if self._purpose == purpose and run.workload.is_known:
            return self._machines
        self.discard()
        if self._failures[purpose] >= BOOT_TRIES:
            raise InvalidRunError(f"its machines failed to start {BOOT_TRIES} times in a row")
        self._failures[purpose] += 1
        if len(run.specs) > 1:
            self._machines = self.enter_context(backend.boot_pair(*run.specs))
        else:
            self._machines = (self.enter_context(backend.boot(*run.specs)),)
        self._purpose, self._failures[purpose] = purpose, 0
        return self._machines

    def discard(self) -> None:
        self._purpose = None
        self.close()


def by_its_method(workload: BaseWorkload, trial: Trial) -> Measurement:
    if isinstance(workload, Workload):
        return (workload.measure(trial) or Measurement()) | Measurement(trial.metrics)
    assert isinstance(workload, Server)
    if isinstance(trial.server, Simulated):
        found = windowed.measure(workload, trial, trial.server)
    else:
        found = timed.measure(workload, trial)
    return found | Measurement(trial.metrics, caveats=workload.caveats(trial))


def _caveats(task: Task, found: Measurement) -> list[Caveat]:
    able, cores = task.backend.abilities, sum(spec.cores for spec in task.run.specs)
    is_virtual = able.uses_host and not able.simulates and not able.as_it_is
    held = {
        caveats.OVERCOMMITTED: is_virtual and cores > len(pinning.own_cores()),
        caveats.CLIENT_SATURATED: found.metrics.get("client_load", 0) > CLIENT_SATURATED,
        caveats.LINK_SATURATED: found.metrics.get("link_load", 0) > LINK_SATURATED,
    }
    return [*task.backend.caveats(task.run.specs[0]), *found.caveats, *filter(held.get, held)]


def _fields(task: Task, found: Measurement) -> dict[str, object]:
    def recorded(measured: Metrics) -> Metrics:
        able = task.backend.abilities
        return {name: n for name, n in measured.items() if metrics.get(name).recorded_by(able)}

    noted = _caveats(task, found)
    return {
        "valid": True,
        "metrics": recorded(found.metrics),
        "windows": [*map(recorded, found.windows)] or None,
        "trapped": found.trapped or None,
        "caveats": noted,
        "flags": [caveat.text for caveat in noted if caveat.spoils],
        "why_not": next((c.text for c in noted if c.code.startswith(caveats.UNUSED)), None),
        "counters": [c.text for c in noted if c.code == caveats.COUNTERS] or None,
    }


def measure(task: Task, machines: Machines) -> Outcome:
    run, found, began, lost = task.run, Measurement(), time.monotonic(), False
    log: list[str] = []
    started = provenance.now()
    try:
        guests = machines.get(run, task.backend)
        log += (f"# {machine.description}\n" for machine in guests)
        began = time.monotonic()
        given = run.variant, run.params, run.seconds, guests[0], guests[-1]
        hardware = guests[0].as_built(run.hardware)
        try:
            found = by_its_method(run.workload, Trial(*given, {}, log, hardware, run.windows))
        finally:
            for machine in guests:
                machine.check_kernel_log()
        state, noted = guests[0].read_back()
        fields = _fields(task, Measurement(caveats=noted) | found) | {"state": state or None}
    except (InvalidRunError, CommandError, GuestError) as error:
        fields = {"reason": str(error).partition("\n")[0].rstrip(":")}
        log.append(f"# invalid: {error}\n")
        # The run may have left a server or a tainted kernel behind.
        machines.discard()
        lost = isinstance(error, ConnectionLostError)
    fields |= {"started": started, "host_seconds": round(time.monotonic() - began, 1)}
    parts = (t if len(t) <= 2 * LOGGED else f"{t[:LOGGED]}\n[...]\n{t[-LOGGED:]}" for t in log)
    raw = provenance.portable("\n".join(parts))
    return Outcome(task.blank.model_copy(update=fields), raw, found.profile, lost)
