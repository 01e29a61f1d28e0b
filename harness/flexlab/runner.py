"""Turns experiments into runs, and runs into samples."""

import json
import re
import time
from collections.abc import Generator, Iterator
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import ExitStack, closing
from dataclasses import dataclass, field, replace
from pathlib import Path

from flexlab import provenance, ui, workloads
from flexlab.backends.base import Backend, CommandError, Machine, Spec
from flexlab.backends.qemu import Tcg
from flexlab.build import Guest, cache
from flexlab.errors import FlexlabError, GuestError
from flexlab.experiment import Experiment, Params
from flexlab.hardware import Hardware
from flexlab.hardware import load as load_hardware
from flexlab.records import Metrics, Records, Sample
from flexlab.workloads.base import InvalidRunError, Trial, Workload

BOOT_S = 3
MAX_CLIENT_CORES = 4
CLIENT_SATURATED = 0.95
TIMES = re.compile(r"cycles|_us(_|$)|^ns_|_per_s$|^mbps$")


@dataclass(frozen=True)
class Plan:
    experiments: list[Experiment]
    profile: str
    out: Path
    hardware: Hardware = field(default_factory=load_hardware)
    # Runs at a time, on a backend whose results cannot depend on the host's load.
    jobs: int = 1

    def __post_init__(self) -> None:
        for experiment in self.experiments:
            experiment.profile(self.profile)


@dataclass(frozen=True)
class Run:
    experiment: Experiment
    workload: Workload
    variant: str
    params: Params
    repeat: int
    seconds: float

    @property
    def spec(self) -> Spec:
        return replace(_spec(self.params), memory_mb=self.workload.memory_mb_at(self.params))

    @property
    def estimate_s(self) -> float:
        return self.workload.estimate_s(self.seconds)

    def estimate_on(self, backend: type[Backend]) -> float:
        return self.workload.simulated_s if backend.counts_cycles else self.estimate_s

    @property
    def name(self) -> str:
        point = " ".join(f"{name}={value}" for name, value in self.params.items())
        return f"{self.experiment.id} {self.variant} {point} repeat={self.repeat}"

    def setup(self, backend: Backend, guest: Guest) -> str:
        build = guest.kernel_dir.name + guest.disk.parent.name + backend.setup
        return cache.key(build, self.experiment.workload, self.workload.setup, str(self.seconds))


def _spec(params: Params) -> Spec:
    return Spec(cores=int(params["cores"]), mitigations=params["mitigations"] == "on")


def runs_of(experiment: Experiment, profile_name: str) -> Iterator[Run]:
    """One boot serves every point that needs the same machine.

    Within it the variants alternate, and take turns to go first, so that drift hits all alike.
    """
    workload, profile = workloads.create(experiment, profile_name), experiment.profile(profile_name)
    points = experiment.points(profile)
    for spec in dict.fromkeys(map(_spec, points)):
        for repeat in range(profile.repeats):
            first = repeat % len(experiment.variants)
            for params in (point for point in points if _spec(point) == spec):
                for variant in experiment.variants[first:] + experiment.variants[:first]:
                    yield Run(experiment, workload, variant, params, repeat, profile.seconds)


def _runs_on(experiment: Experiment, profile_name: str, backend: type[Backend]) -> list[Run]:
    runs = list(runs_of(experiment, profile_name))
    if runs[0].workload.needs_cycles and not backend.counts_cycles:
        raise FlexlabError(f"{experiment.id}: the {experiment.workload} workload needs gem5")
    return [run for run in runs if not (backend.deterministic and run.repeat)]


def estimate_s(experiment: Experiment, profile_name: str, backend: type[Backend] = Tcg) -> float:
    runs = _runs_on(experiment, profile_name, backend)
    return sum(run.estimate_on(backend) for run in runs) + BOOT_S * len({run.spec for run in runs})


class _Machines:
    """Keeps guests up for as long as consecutive runs can use them."""

    def __init__(self, backend: Backend, stack: ExitStack) -> None:
        self.backend = backend
        self._stack = stack
        self._purpose: tuple[str, Spec] | None = None
        self._machines: tuple[Machine, ...] = ()

    def get(self, run: Run) -> tuple[Machine, ...]:
        if self._purpose != (run.experiment.id, run.spec):
            self.discard()
            if run.workload.needs_client:
                spare = provenance.host_cores() - run.spec.cores
                client = Spec(cores=max(1, min(spare, MAX_CLIENT_CORES)))
                server = replace(run.spec, slowed=run.workload.outruns_client)
                pair = self.backend.boot_pair(server, client)
                self._machines = self._stack.enter_context(pair)
            else:
                self._machines = (self._stack.enter_context(self.backend.boot(run.spec)),)
            self._purpose = (run.experiment.id, run.spec)
        return self._machines

    def discard(self) -> None:
        self._purpose = None
        self._stack.close()


def _flags(backend: Backend, machines: tuple[Machine, ...], metrics: Metrics) -> list[str]:
    flags = []
    if (
        backend.gives_time
        and not backend.deterministic
        and sum(machine.spec.cores for machine in machines) > provenance.host_cores()
    ):
        flags.append("more virtual CPUs than real ones")
    if metrics.get("client_load", 0) > CLIENT_SATURATED:
        flags.append("client saturated")
    return flags


def _measure(run: Run, machines: _Machines, hardware: Hardware, sample: Sample) -> str:
    """Fills in the sample, and returns the raw output. A guest that cannot boot ends it all."""
    guests = machines.get(run)
    trial = Trial(run.variant, run.params, run.seconds, guests[0], guests[-1], hardware=hardware)
    trial.log.extend(f"# {machine.description}\n" for machine in guests)
    began = time.monotonic()
    try:
        try:
            run.workload.measure(trial)
        finally:
            for machine in guests:
                machine.check_kernel_log()
        sample.valid = True
    except (InvalidRunError, CommandError, GuestError) as error:
        sample.reason = str(error).partition("\n")[0].rstrip(":")
        trial.log.append(f"# invalid: {error}\n")
        # The run may have left a server or a tainted kernel behind.
        machines.discard()
    sample.host_seconds = round(time.monotonic() - began, 1)
    sample.metrics = {
        name: value
        for name, value in trial.metrics.items()
        if machines.backend.gives_time or not TIMES.search(name)
    }
    sample.flags = _flags(machines.backend, guests, trial.metrics)
    return provenance.portable("\n".join(trial.log))


def _identity(sample: Sample) -> str:
    fields = {"experiment", "backend", "variant", "params", "repeat", "setup"}
    return json.dumps(sample.model_dump(include=fields), sort_keys=True)


def _blank_sample(run: Run, backend: Backend, guest: Guest) -> Sample:
    return Sample(
        experiment=run.experiment.id,
        backend=backend.name,
        variant=run.variant,
        params=run.params,
        repeat=run.repeat,
        valid=False,
        setup=run.setup(backend, guest),
    )


Todo = list[tuple[Run, Sample]]
# Each run as it finishes, with its filled-in sample and its raw output.
Finished = Generator[tuple[Run, Sample, str], None, None]


def _in_turn(todo: Todo, plan: Plan, backend: Backend) -> Finished:
    with ExitStack() as stack:
        machines = _Machines(backend, stack)
        for run, sample in todo:
            yield run, sample, _measure(run, machines, plan.hardware, sample)


def _each_afresh(todo: Todo, plan: Plan, backend: Backend) -> Finished:
    def one(run: Run, sample: Sample) -> tuple[Run, Sample, str]:
        with ExitStack() as stack:
            return run, sample, _measure(run, _Machines(backend, stack), plan.hardware, sample)

    with ThreadPoolExecutor(plan.jobs) as pool:
        try:
            for future in as_completed([pool.submit(one, *pair) for pair in todo]):
                yield future.result()
        except BaseException:
            backend.cancel()
            pool.shutdown(cancel_futures=True)
            raise


def _execute(todo: Todo, plan: Plan, backend: Backend, line: int) -> None:
    total_s, done_s = sum(run.estimate_on(type(backend)) for run, _ in todo), 0.0
    records = Records(plan.out)
    schedule, jobs = (_each_afresh, plan.jobs) if backend.deterministic else (_in_turn, 1)
    with (
        ui.progress(f"Measuring {len(todo)} runs", total_s / jobs) as report,
        closing(schedule(todo, plan, backend)) as finished,
    ):
        for number, (run, sample, raw) in enumerate(finished, line):
            sample.raw = records.store(
                f"raw/{run.experiment.id}/{number:05}-{run.variant}.txt", raw
            )
            records.append(sample)
            done_s += run.estimate_on(type(backend))
            report(done_s / total_s, f"after {run.name}")
            if not sample.valid:
                ui.say(f"Invalid: {run.name}: {sample.reason} ({records.directory / sample.raw})")


def run(plan: Plan, backend: Backend, guest: Guest) -> int:
    """Makes the runs that have no valid sample yet. Returns how many of them were invalid."""
    records = Records(plan.out)
    emulated = backend.gives_time and not backend.real_time
    ui.say(f"Backend: {backend.name}" + (" (times are emulated)" if emulated else ""))
    with records.writing():
        stored = records.samples()
        done = {_identity(sample) for sample in stored if sample.valid}
        wanted = [
            (run, _blank_sample(run, backend, guest))
            for experiment in plan.experiments
            for run in _runs_on(experiment.for_backend(backend.name), plan.profile, type(backend))
        ]
        todo = [(run, sample) for run, sample in wanted if _identity(sample) not in done]
        if len(todo) < len(wanted):
            ui.say(f"{len(wanted) - len(todo)} of {len(wanted)} runs are in {plan.out} already")
        for experiment in plan.experiments:
            records.store_experiment(experiment)
        if todo:
            line = len(stored) + 1
            facts = provenance.collect(guest)
            facts["tools"] |= backend.tools
            if backend.setup:
                facts["machine"] = plan.hardware.model_dump()
            name = records.store(f"provenance/{line:05}.json", json.dumps(facts, indent=1) + "\n")
            for _, sample in todo:
                sample.provenance = name
            _execute(todo, plan, backend, line)

    invalid = sum(not sample.valid for _, sample in todo)
    ui.say(f"{len(todo) - invalid} valid and {invalid} invalid runs added to {records.path}")
    return invalid
