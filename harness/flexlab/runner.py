"""Turns experiments into runs, and runs into samples."""

import json
import os
from collections import Counter
from collections.abc import Iterator
from contextlib import closing
from dataclasses import asdict, dataclass, field
from pathlib import Path

from flexlab import provenance, schedule, ui, workloads
from flexlab.backends import BACKENDS
from flexlab.backends.base import Backend
from flexlab.backends.qemu import Tcg
from flexlab.build import Guest
from flexlab.errors import FlexlabError
from flexlab.experiment import Experiment, shipped
from flexlab.hardware import Hardware
from flexlab.hardware import load as load_hardware
from flexlab.measure import Run, spec_of
from flexlab.records import Records, Sample, Setup
from flexlab.schedule import Finished, Slurm, Todo

BOOT_S = 3


@dataclass(frozen=True)
class Plan:
    experiments: list[Experiment]
    profile: str
    out: Path
    hardware: Hardware = field(default_factory=load_hardware)
    # For a simulator: runs at a time, or else a cluster.
    jobs: int = 1
    slurm: Slurm | None = None
    label: str | None = None


def runs_of(experiment: Experiment, profile_name: str) -> Iterator[Run]:
    """One boot serves every point that needs the same machine.

    Within it the variants alternate, and take turns to go first, so that drift hits all alike.
    """
    workload, profile = workloads.create(experiment, profile_name), experiment.profile(profile_name)
    points = experiment.points(profile)
    variants = list(dict.fromkeys(profile.variants or experiment.variants))
    length = profile.seconds, profile.windows
    for spec in dict.fromkeys(map(spec_of, points)):
        for repeat in range(profile.repeats):
            first = repeat % len(variants)
            for params in (point for point in points if spec_of(point) == spec):
                for variant in variants[first:] + variants[:first]:
                    yield Run(experiment, workload, variant, params, repeat, *length)


def _runs_on(experiment: Experiment, profile_name: str, backend: type[Backend]) -> list[Run]:
    runs = list(runs_of(experiment, profile_name))
    if runs[0].workload.needs_cycles and not backend.abilities.counts_cycles:
        able = " or ".join(name for name, kind in BACKENDS.items() if kind.abilities.counts_cycles)
        raise FlexlabError(f"{experiment.id}: the {experiment.workload} workload needs {able}")
    return [run for run in runs if not (backend.abilities.runs_once and run.repeat)]


def estimate_s(experiment: Experiment, profile_name: str, backend: type[Backend] = Tcg) -> float:
    runs = _runs_on(experiment, profile_name, backend)
    return sum(run.estimate_on(backend) for run in runs) + BOOT_S * len({run.spec for run in runs})


def _work(sample: Sample) -> str:
    fields = {"backend", "variant", "params", "repeat", "setup", "label"}
    return json.dumps(sample.model_dump(include=fields), sort_keys=True)


def _identity(sample: Sample) -> tuple[str, str]:
    return sample.experiment, _work(sample)


def _split_off_doubles(todo: Todo, stored: list[Sample]) -> tuple[Todo, list[Sample]]:
    """A figure of latency and one of throughput are often two views of one simulation."""
    made = {_work(sample) for sample in stored if sample.valid}
    new: Todo = []
    doubles = []
    for run, sample in todo:
        if _work(sample) in made:
            doubles.append(sample)
        else:
            new.append((run, sample))
            made.add(_work(sample))
    return new, doubles


def _share(doubles: list[Sample], records: Records) -> None:
    made = {_work(s): s for s in reversed(records.samples()) if s.valid}
    found = [(blank, made[_work(blank)]) for blank in doubles if _work(blank) in made]
    for blank, sample in found:
        names = {"experiment": blank.experiment, "shared_from": sample.experiment}
        records.append(sample.model_copy(update=names))
    if found:
        ui.say(f"{len(found)} samples share a run with another experiment")


def _blank_sample(run: Run, backend: Backend, guest: Guest | None, label: str | None) -> Sample:
    return Sample(
        experiment=run.experiment.id,
        backend=backend.name,
        variant=run.variant,
        params=run.params,
        repeat=run.repeat,
        label=label,
        valid=False,
        setup=run.setup(backend, guest),
    )


def _schedule(todo: Todo, plan: Plan, backend: Backend) -> Finished:
    if plan.slurm:
        return schedule.on_slurm(todo, backend, plan.hardware, plan.slurm, plan.out / "slurm")
    if backend.abilities.runs_once or plan.jobs > 1:
        return schedule.in_parallel(todo, backend, plan.hardware, plan.jobs)
    return schedule.in_turn(todo, backend, plan.hardware)


def _execute(todo: Todo, plan: Plan, backend: Backend, line: int) -> int:
    """Returns how many of the runs are valid in the end."""
    total_s, done_s = sum(run.estimate_on(type(backend)) for run, _ in todo), 0.0
    records, valid = Records(plan.out), 0
    with (
        ui.progress(f"Measuring {len(todo)} runs", total_s / plan.jobs) as report,
        closing(_schedule(todo, plan, backend)) as finished,
    ):
        for number, (run, sample, raw) in enumerate(finished, line):
            sample.raw = records.store(
                f"raw/{run.experiment.id}/{number:05}-{run.variant}.txt", raw
            )
            records.append(sample)
            valid += sample.valid
            done_s += run.estimate_on(type(backend))
            report(min(done_s / total_s, 1), f"after {run.name}")
            if not sample.valid:
                ui.say(f"Invalid: {run.name}: {sample.reason} ({records.directory / sample.raw})")
    return valid


def _possible_runs(plan: Plan, backend: Backend) -> list[Run]:
    forms = [each.for_backend(backend.name, backend.abilities) for each in plan.experiments]
    runs = [run for form in forms for run in _runs_on(form, plan.profile, type(backend))]
    backend.check(any(run.workload.needs_client for run in runs))
    reasons = Counter(filter(None, (backend.why_not(run.spec) for run in runs)))
    if reasons.total() == len(runs):
        raise FlexlabError(f"no run is possible: {'; '.join(reasons)}")
    for reason, count in reasons.items():
        ui.say(f"Leaving out {count} runs: {reason}")
    return [run for run in runs if not backend.why_not(run.spec)]


def run(plan: Plan, backend: Backend, guest: Guest | None) -> int:
    """Makes the runs that have no valid sample yet. Returns how many of them were invalid.

    There is no guest on the user's own machines.
    """
    records, valid = Records(plan.out), 0
    emulated = backend.abilities.time == "emulated"
    ui.say(f"Backend: {backend.name}" + (" (times are emulated)" if emulated else ""))
    wanted = [
        (run, _blank_sample(run, backend, guest, plan.label))
        for run in _possible_runs(plan, backend)
    ]
    with records.writing():
        stored = records.samples()
        done = {_identity(sample) for sample in stored if sample.valid}
        todo = [(run, sample) for run, sample in wanted if _identity(sample) not in done]
        if len(todo) < len(wanted):
            ui.say(f"{len(wanted) - len(todo)} of {len(wanted)} runs are in {plan.out} already")
        doubles: list[Sample] = []
        if backend.abilities.runs_once:
            todo, doubles = _split_off_doubles(todo, stored)
        for experiment in plan.experiments:
            records.store_experiment(experiment)
            for setup in {s.setup for _, s in wanted if s.experiment == experiment.id}:
                records.store_setup(
                    Setup(
                        experiment=experiment,
                        backend=backend.name,
                        label=plan.label,
                        setup=setup,
                        after=len(stored),
                    )
                )
        if todo:
            line = len(stored) + 1
            facts = provenance.collect(guest) | backend.facts
            facts["tools"] |= backend.tools
            facts["abilities"] = asdict(backend.abilities)
            own = [each for each in plan.experiments if each.id not in shipped()]
            facts["files"] = {each.id: os.path.relpath(each.file) for each in own}
            if backend.abilities.simulates:
                facts["machine"] = plan.hardware.model_dump()
            name = records.store(f"provenance/{line:05}.json", json.dumps(facts, indent=1) + "\n")
            for _, sample in todo:
                sample.provenance = name
            valid = _execute(todo, plan, backend, line)
        _share(doubles, records)

    ui.say(f"{valid} valid and {len(todo) - valid} invalid runs added to {records.path}")
    return len(todo) - valid
