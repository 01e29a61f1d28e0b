"""Where runs are made: one after another, in parallel on this machine, or on a Slurm cluster."""

import getpass
import subprocess
import time
from collections import Counter
from collections.abc import Generator
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import dataclass
from pathlib import Path
from shutil import which
from types import ModuleType
from typing import Any

from flexlab import ui
from flexlab.errors import FlexlabError
from flexlab.run.measure import Machines, Outcome, Task, measure

# Yields each run as it finishes.
Finished = Generator[tuple[Task, Outcome], None, None]

SLURM_POLL_S = 10
# Slurm's usual MaxArraySize is 1,001.
SLURM_ARRAY = 1000
# A job that has left the queue gets this many polls for its result to cross the file system.
SLURM_GRACE = 9
SLURM_MEMORY_MB = 2048  # for each job, on top of its guests' memory


@dataclass(frozen=True)
class Slurm:
    partition: str
    minutes: int

    def check(self) -> None:
        _submitit()
        if not which("sbatch"):
            raise FlexlabError("there is no sbatch here. Run this on the cluster's login node.")


def _submitit() -> ModuleType:
    try:
        import submitit
    except ImportError:
        raise FlexlabError("Slurm needs submitit: pip install 'flexlab[slurm]'") from None
    return submitit


def in_turn(tasks: list[Task]) -> Finished:
    """Makes the runs one by one. A run that loses its connection is invalid, and is tried again."""
    with Machines() as machines:
        for task in tasks:
            yield task, (outcome := measure(task, machines))
            if outcome.connection_lost:
                yield task, measure(task, machines)


def _alone(task: Task) -> Outcome:
    with Machines() as machines:
        return measure(task, machines)


def in_parallel(tasks: list[Task], jobs: int) -> Finished:
    with ThreadPoolExecutor(jobs) as pool:
        try:
            futures = {pool.submit(_alone, task): task for task in tasks}
            for future in as_completed(futures):
                yield futures[future], future.result()
        except BaseException:
            pool.shutdown(wait=False, cancel_futures=True)
            for backend in {task.backend for task in tasks}:
                backend.cancel()
            raise


def _queued() -> set[str] | None:
    """Our jobs, or None if Slurm does not answer. Unlike sacct, squeue needs no accounting."""
    argv = ["squeue", "--noheader", "--all", "--array", "--format=%i", "--user", getpass.getuser()]
    listed = subprocess.run(argv, capture_output=True, text=True, check=False)
    return None if listed.returncode else set(listed.stdout.split())


def _failed(task: Task, job: Any, why: object) -> Outcome:
    failed = {"reason": f"Slurm job {job.job_id} failed"}
    return Outcome(task.blank.model_copy(update=failed), f"{why}\n")


def _collect(waiting: dict[Any, Task]) -> Finished:
    """Takes each job out of `waiting` as it ends."""
    absences: Counter[str] = Counter()
    while waiting:
        time.sleep(SLURM_POLL_S)
        queued = _queued()
        for job, task in list(waiting.items()):
            absences[job.job_id] += queued is not None and job.job_id not in queued
            if job.paths.result_pickle.exists():
                try:
                    outcome = job.result()
                except _submitit().core.utils.UncompletedJobError as error:
                    outcome = _failed(task, job, error)
            elif absences[job.job_id] > SLURM_GRACE:
                outcome = _failed(
                    task, job, f"It ended without a result. See {job.paths.stderr.name}"
                )
            else:
                continue
            yield waiting.pop(job), outcome


def on_slurm(tasks: list[Task], slurm: Slurm, logs: Path) -> Finished:
    """Makes the runs in job arrays. The nodes must share our cache, `logs` and Python."""
    submitit = _submitit()
    executor = submitit.SlurmExecutor(logs)
    guests = max(len(task.run.specs) for task in tasks)
    executor.update_parameters(
        job_name="flexlab",
        partition=slurm.partition,
        time=slurm.minutes,
        cpus_per_task=1 if tasks[0].backend.abilities.runs_once else guests,
        mem=f"{guests * max(task.run.specs[0].memory_mb for task in tasks) + SLURM_MEMORY_MB}M",
    )
    waiting: dict[Any, Task] = {}
    try:
        for first in range(0, len(tasks), SLURM_ARRAY):
            array = tasks[first : first + SLURM_ARRAY]
            waiting.update(zip(executor.map_array(_alone, array), array, strict=True))
        yield from _collect(waiting)
    except submitit.core.utils.FailedJobError as error:
        raise FlexlabError(f"Slurm refused the runs: {error}") from None
    finally:
        if waiting:
            ui.say(f"Cancelling {len(waiting)} Slurm jobs")
        for job in waiting:
            job.cancel(check=False)
