"""Where runs are made: one after another, in parallel on this machine, or on a Slurm cluster."""

from collections.abc import Generator
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from shutil import which
from types import ModuleType

from flexlab import ui
from flexlab.errors import FlexlabError
from flexlab.run.measure import Machines, Outcome, Task, measure

# Each run as it finishes.
Finished = Generator[tuple[Task, Outcome], None, None]

SLURM_POLL_S = 2
SLURM_MEMORY_MB = 2048  # beside the guests'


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
    """A run that loses its connection is recorded as invalid, and made once more."""
    with ExitStack() as stack:
        machines = Machines(stack)
        for task in tasks:
            yield task, (outcome := measure(task, machines))
            if outcome.connection_lost:
                yield task, measure(task, machines)


def _alone(task: Task) -> Outcome:
    with ExitStack() as stack:
        return measure(task, Machines(stack))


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


def on_slurm(tasks: list[Task], slurm: Slurm, logs: Path) -> Finished:
    """One job array. The nodes must share the cache, `logs` and this Python with this machine."""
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
    try:
        jobs = executor.map_array(_alone, tasks)
    except submitit.core.utils.FailedJobError as error:
        raise FlexlabError(f"Slurm refused the runs: {error}") from None

    waiting = dict(zip(jobs, tasks, strict=True))
    try:
        for job in submitit.helpers.as_completed(jobs, poll_frequency=SLURM_POLL_S):
            task = waiting.pop(job)
            try:
                outcome = job.result()
            except submitit.core.utils.UncompletedJobError as error:
                failed = {"reason": f"Slurm job {job.job_id} failed"}
                outcome = Outcome(task.blank.model_copy(update=failed), f"{error}\n")
            yield task, outcome
    finally:
        if waiting:
            ui.say(f"Cancelling {len(waiting)} Slurm jobs")
        for job in waiting:
            job.cancel(check=False)
