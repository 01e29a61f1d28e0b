"""One run: its machines, its workload and its sample."""

import time
from contextlib import ExitStack
from dataclasses import dataclass, replace

from flexlab import methods, metrics, provenance
from flexlab.abilities import Abilities
from flexlab.backends.base import Backend, CommandError, Machine, Spec
from flexlab.build import Guest, cache
from flexlab.errors import ConnectionLostError, GuestError
from flexlab.experiment import Experiment, Params
from flexlab.hardware import Hardware
from flexlab.methods.windowed import is_throttled
from flexlab.records import Metrics, Sample
from flexlab.workloads.base import BaseWorkload, InvalidRunError, Trial

MAX_CLIENT_CORES = 4
CLIENT_SATURATED = 0.95
# TCP backs off before a link is quite full.
LINK_SATURATED = 0.9
# How many times as fast a run is where time is modelled as where it is simulated.
MODEL_SPEED = 20


@dataclass(frozen=True)
class Run:
    experiment: Experiment
    workload: BaseWorkload
    variant: str
    params: Params
    repeat: int
    seconds: float
    windows: int | None = None

    @property
    def spec(self) -> Spec:
        return replace(spec_of(self.params), memory_mb=self.workload.memory_mb_at(self.params))

    def specs_on(self, able: Abilities) -> tuple[Spec, ...]:
        """The server's, and then the client's if there is one."""
        if not self.workload.needs_client:
            return (self.spec,)
        server = replace(
            self.spec, slowed=self.workload.outruns_client, throttled=is_throttled(self.params)
        )
        if able.time == "real":
            server = replace(server, memory_mb=self.workload.memory_mb_at_speed(self.params))
        spare = provenance.host_cores() - server.cores
        return server, Spec(cores=max(1, min(spare, MAX_CLIENT_CORES)))

    @property
    def estimate_s(self) -> float:
        return self.workload.estimate_s(self.seconds)

    def estimate_on(self, backend: type[Backend]) -> float:
        if not backend.abilities.counts_cycles:
            return self.estimate_s
        faster = MODEL_SPEED if backend.abilities.time == "modelled" else 1
        return self.workload.simulated_s_at(self.params) / faster

    @property
    def name(self) -> str:
        point = " ".join(f"{name}={value}" for name, value in self.params.items())
        return f"{self.experiment.id} {self.variant} {point} repeat={self.repeat}"

    def setup(self, backend: Backend, guest: Guest | None) -> str:
        build = (guest.kernel_dir.name + guest.disk.parent.name if guest else "") + backend.setup
        length = str(self.seconds) + (f" in {self.windows} windows" if self.windows else "")
        swept = self.experiment.sweeps.values().keys()
        work = self.workload.setup + self.workload.defaults_beside(swept)
        if not (module := type(self.workload).__module__).startswith("flexlab."):
            work += module
        return cache.key(build, self.experiment.workload, work, length)


def spec_of(params: Params) -> Spec:
    return Spec(cores=int(params["cores"]), mitigations=params["mitigations"] == "on")


class Machines:
    """Keeps guests up for as long as consecutive runs can use them."""

    def __init__(self, backend: Backend, stack: ExitStack) -> None:
        self.backend = backend
        self.connection_lost = False  # in the last run
        self._stack = stack
        self._purpose: tuple[str, tuple[Spec, ...]] | None = None
        self._machines: tuple[Machine, ...] = ()

    def get(self, run: Run) -> tuple[Machine, ...]:
        specs = run.specs_on(self.backend.abilities)
        if self._purpose != (run.experiment.id, specs) or run.workload.needs_fresh_machines:
            self.discard()
            if run.workload.needs_client:
                self._machines = self._stack.enter_context(self.backend.boot_pair(*specs))
            else:
                self._machines = (self._stack.enter_context(self.backend.boot(*specs)),)
            self._purpose = (run.experiment.id, specs)
        return self._machines

    def discard(self) -> None:
        self._purpose = None
        self._stack.close()


def _flags(backend: Backend, machines: tuple[Machine, ...], trial: Trial) -> list[str]:
    flags, able = [*backend.flags(machines[0].spec), *trial.flags], backend.abilities
    if (
        able.time in ("emulated", "real")
        and able.uses_host
        and sum(machine.spec.cores for machine in machines) > provenance.host_cores()
    ):
        flags.append("more virtual CPUs than real ones")
    if trial.metrics.get("client_load", 0) > CLIENT_SATURATED:
        flags.append("client saturated")
    if trial.metrics.get("link_load", 0) > LINK_SATURATED:
        flags.append("link saturated")
    return flags


def _recorded(measured: Metrics, backend: Backend) -> Metrics:
    able = backend.abilities
    return {name: value for name, value in measured.items() if metrics.get(name).recorded_by(able)}


def measure(run: Run, machines: Machines, hardware: Hardware, blank: Sample) -> tuple[Sample, str]:
    """Returns the sample filled in, and the raw output. A guest that cannot boot ends it all."""
    sample = blank.model_copy()
    guests = machines.get(run)
    machines.connection_lost = False
    trial = Trial(run.variant, run.params, run.seconds, guests[0], guests[-1], hardware=hardware)
    trial.windows_wanted = run.windows
    trial.log.extend(f"# {machine.description}\n" for machine in guests)
    began = time.monotonic()
    try:
        try:
            methods.measure(run.workload, trial)
        finally:
            for machine in guests:
                machine.check_kernel_log()
        sample.valid = True
    except (InvalidRunError, CommandError, GuestError) as error:
        sample.reason = str(error).partition("\n")[0].rstrip(":")
        trial.log.append(f"# invalid: {error}\n")
        # The run may have left a server or a tainted kernel behind.
        machines.discard()
        machines.connection_lost = isinstance(error, ConnectionLostError)
    sample.host_seconds = round(time.monotonic() - began, 1)
    sample.metrics = _recorded(trial.metrics, machines.backend)
    sample.windows = [_recorded(each, machines.backend) for each in trial.windows or []] or None
    sample.flags = _flags(machines.backend, guests, trial)
    sample.trapped, sample.why_not = trial.trapped or None, trial.why_not or None
    sample.counters = trial.counter_notes or None
    return sample, provenance.portable("\n".join(trial.log))
