"""Makes the runs that a directory lacks, and stores their samples."""

import functools
import json
import os
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path

import tomli_w

from flexlab import ui, variants
from flexlab.backends.base import Backend
from flexlab.build import cache
from flexlab.errors import FlexlabError
from flexlab.model import profiles
from flexlab.model.experiment import Experiment, shipped
from flexlab.model.hardware import Hardware
from flexlab.model.hardware import load as load_hardware
from flexlab.model.records import REPLY_BYTES, Records, Sample, Setup
from flexlab.run import provenance, schedule
from flexlab.run.measure import Outcome, Task
from flexlab.run.plan import Run, runs_of
from flexlab.run.schedule import Finished, Slurm

# Replies count as wrong if their size differs from the baseline's by more than both of these.
REPLY_SHARE, REPLY_SLACK_BYTES = 0.1, 4


@dataclass(frozen=True)
class Plan:
    experiments: list[Experiment]
    profile: str
    out: Path
    hardware: Hardware = field(default_factory=load_hardware)
    # For a simulator: how many runs to make at a time, or else the cluster to make them on.
    jobs: int | None = None
    slurm: Slurm | None = None
    label: str | None = None
    # The options with which `flexlab run` would measure the same.
    options: tuple[str, ...] = ()


def _work(sample: Sample, *leaving_out: str) -> str:
    fields = {"backend", "variant", "params", "repeat", "setup", "label"}.difference(leaving_out)
    return json.dumps(sample.model_dump(include=fields), sort_keys=True)


def _blank(run: Run, backend: Backend, plan: Plan) -> Sample:
    guest = getattr(backend, "guest", None)
    build = (guest.kernel_dir.name + guest.disk.parent.name if guest else "") + backend.setup
    build += backend.client_setup if run.workload.needs_client else ""
    is_own = any(name.startswith("machine") for name in run.params)
    return Sample(
        experiment=run.experiment.id,
        backend=backend.name,
        variant=run.variant,
        params=run.params,
        repeat=run.repeat,
        label=plan.label,
        valid=False,
        repeatable=run.workload.repeats_closely(run.params),
        machine=run.hardware.model_dump() if is_own else None,
        setup=cache.key(build, run.work),
    )


def _tasks(plan: Plan, backend_for: Callable[[Hardware], Backend]) -> list[Task]:
    backend = backend_for(plan.hardware)
    given = plan.profile, type(backend), plan.hardware
    runs = [run for experiment in plan.experiments for run in runs_of(experiment, *given)]
    backend.check(any(run.workload.needs_client for run in runs))
    why = [backend.why_not(r.specs[0]) or backend.lacks(variants.get(r.variant)) for r in runs]
    if all(why):
        raise FlexlabError(f"no run is possible: {'; '.join(dict.fromkeys(why))}")
    for reason, count in Counter(filter(None, why)).items():
        ui.say(f"Leaving out {count} runs: {reason}")
    possible = (run for run, reason in zip(runs, why, strict=True) if not reason)
    return [Task(run, backend_for(run.hardware), _blank(run, backend, plan)) for run in possible]


def _against(outcome: Outcome, baseline: Sample) -> Outcome:
    ours, theirs = (sample.metrics[REPLY_BYTES] for sample in (outcome.sample, baseline))
    if abs(ours - theirs) <= max(REPLY_SHARE * theirs, REPLY_SLACK_BYTES):
        return outcome
    reason = (
        f"its replies had {ours:.0f} bytes for each operation, and {baseline.variant}'s "
        f"{theirs:.0f}, so it did other work. If they should differ, set same_replies = false"
    )
    sample = outcome.sample.model_copy(update={"valid": False, "reason": reason})
    return replace(outcome, sample=sample)


def _checked(finished: Finished, stored: list[Sample]) -> Iterator[tuple[Task, Outcome]]:
    """Passes runs on, and invalidates any whose reply size differs from its baseline's.

    Only a load that cannot check its replies records their size. Such a run is held back until its
    baseline has finished.
    """
    sized = {_work(s, "repeat"): s for s in stored if s.valid and REPLY_BYTES in s.metrics}

    def baseline(task: Task) -> Sample | None:
        first = {"variant": task.run.experiment.variants[0]}
        return sized.get(_work(task.blank.model_copy(update=first), "repeat"))

    held: list[tuple[Task, Outcome]] = []
    for task, outcome in finished:
        if REPLY_BYTES not in outcome.sample.metrics:
            yield task, outcome
            continue
        sized.setdefault(_work(outcome.sample, "repeat"), outcome.sample)
        held.append((task, outcome))
        yield from ((t, _against(o, base)) for t, o in held if (base := baseline(t)))
        held = [(t, o) for t, o in held if not baseline(t)]
    yield from held


def _execute(tasks: list[Task], plan: Plan, records: Records, stored: list[Sample]) -> int:
    """Returns how many of the runs are valid in the end."""
    backend, line = tasks[0].backend, len(stored) + 1
    able = backend.abilities
    facts = provenance.collect(getattr(backend, "guest", None))
    facts |= backend.facts | {"tools": facts["tools"] | backend.facts.get("tools", {})}
    own = {e.id: os.path.relpath(e.file) for e in plan.experiments if e.id not in shipped()}
    facts |= {"abilities": asdict(able), "files": own, "options": plan.options}
    facts |= {"machine": plan.hardware.model_dump()} if able.simulates else {}
    made_by = records.store(f"provenance/{line:05}.json", json.dumps(facts, indent=1) + "\n")
    if able.simulates:
        records.store(f"machines/{line:05}.toml", tomli_w.dumps(plan.hardware.model_dump()))

    jobs = plan.jobs or (provenance.host_cores() if able.runs_once else 1)
    if plan.slurm:
        finished = schedule.on_slurm(tasks, plan.slurm, plan.out / "slurm")
    elif able.runs_once or jobs > 1:
        finished = schedule.in_parallel(tasks, jobs)
    else:
        finished = schedule.in_turn(tasks)
    total_s, done_s, valid = sum(task.run.estimate_s for task in tasks), 0.0, 0
    with ui.progress(f"Measuring {len(tasks)} runs", total_s / jobs) as report, closing(finished):
        for number, (task, outcome) in enumerate(_checked(finished, stored), line):
            run, sample = task.run, outcome.sample
            stem = f"{run.experiment.id}/{number:05}-{run.variant}"
            sample.provenance, sample.raw = made_by, records.store(f"raw/{stem}.txt", outcome.raw)
            if table := outcome.profile and profiles.as_csv(outcome.profile):
                sample.profile = records.store(f"profiles/{stem}.csv", table)
            records.append(sample)
            valid, done_s = valid + sample.valid, done_s + run.estimate_s
            report(min(done_s / total_s, 1), f"after {run.name}")
            if not sample.valid:
                ui.say(f"Invalid: {run.name}: {sample.reason} ({records.directory / sample.raw})")
    return valid


def _share(wanted: list[Task], records: Records) -> None:
    """Copies samples to the experiments that want a run that another experiment has made.

    A figure of latency and one of throughput are often two views of one simulation.
    """
    valid = [sample for sample in records.samples() if sample.valid]
    made, done = {_work(s): s for s in reversed(valid)}, {(s.experiment, _work(s)) for s in valid}
    blanks = [t.blank for t in wanted if (t.blank.experiment, _work(t.blank)) not in done]
    found = [(blank, made[_work(blank)]) for blank in blanks if _work(blank) in made]
    for blank, sample in found:
        names = {"experiment": blank.experiment, "shared_from": sample.experiment}
        records.append(sample.model_copy(update=names))
    if found:
        ui.say(f"{len(found)} samples share a run with another experiment")


def run(plan: Plan, backend_for: Callable[[Hardware], Backend]) -> int:
    """Makes the runs that have no valid sample yet. Returns how many of them were invalid."""
    backend = (backend_for := functools.cache(backend_for))(plan.hardware)
    records, able = Records(plan.out), backend.abilities
    if notice := backend.preflight():
        ui.say(notice)
    ui.say(f"Backend: {backend.name}" + " (times are emulated)" * (able.time == "emulated"))
    wanted = _tasks(plan, backend_for)

    def identity(sample: Sample) -> tuple[str, str]:
        return "" if able.runs_once else sample.experiment, _work(sample)

    with records.writing():
        stored = records.samples()
        done = {identity(sample) for sample in stored if sample.valid}
        lacking = [task for task in wanted if identity(task.blank) not in done]
        if len(lacking) < len(wanted):
            ui.say(f"{len(wanted) - len(lacking)} of {len(wanted)} runs are in {plan.out} already")
        firsts = {identity(task.blank): task for task in reversed(lacking)}
        tasks = [task for task in lacking if firsts[identity(task.blank)] is task]
        for experiment in plan.experiments:
            records.store_experiment(experiment)
            for setup in {t.blank.setup for t in wanted if t.blank.experiment == experiment.id}:
                named = {"backend": backend.name, "label": plan.label, "setup": setup}
                records.store_setup(Setup(experiment=experiment, after=len(stored), **named))
        valid = _execute(tasks, plan, records, stored) if tasks else 0
        if able.runs_once:
            _share(wanted, records)

    ui.say(f"{valid} valid and {len(tasks) - valid} invalid runs added to {records.path}")
    return len(tasks) - valid
