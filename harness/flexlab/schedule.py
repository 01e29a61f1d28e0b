"""Where runs are made: one after another, in parallel on this machine, or on a Slurm cluster."""

import time
from collections.abc import Generator
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from shutil import which
from types import ModuleType

from flexlab import ui
from flexlab.backends.base import Backend
from flexlab.errors import FlexlabError
from flexlab.hardware import Hardware
from flexlab.measure import Machines, Run, measure
from flexlab.records import Sample

Todo = list[tuple[Run, Sample]]
# Each run as it finishes, with its filled-in sample and its raw output.
Finished = Generator[tuple[Run, Sample, str], None, None]

SLURM_POLL_S = 2
SLURM_MEMORY_MB = 2048  # beside the guests'


@dataclass(frozen=True)
class Slurm:
    partition: str
    minutes: int

    def __post_init__(self) -> None:
        _submitit()
        if not which("sbatch"):
            raise FlexlabError("there is no sbatch here. Run this on the cluster's login node.")


def _submitit() -> ModuleType:
    try:
        import submitit
    except ImportError:
        raise FlexlabError("Slurm needs submitit: pip install 'flexlab[slurm]'") from None
    return submitit


def in_turn(todo: Todo, backend: Backend, hardware: Hardware) -> Finished:
    """A run that loses its connection is recorded as invalid, and made once more."""
    with ExitStack() as stack:
        machines = Machines(backend, stack)
        for run, blank in todo:
            for _ in range(2):
                yield run, *measure(run, machines, hardware, blank)
                if not machines.connection_lost:
                    break


def _alone(run: Run, blank: Sample, backend: Backend, hardware: Hardware) -> tuple[Sample, str]:
    with ExitStack() as stack:
        return measure(run, Machines(backend, stack), hardware, blank)


def in_parallel(todo: Todo, backend: Backend, hardware: Hardware, jobs: int) -> Finished:
    with ThreadPoolExecutor(jobs) as pool:
        try:
            runs = {pool.submit(_alone, run, blank, backend, hardware): run for run, blank in todo}
            for future in as_completed(runs):
                yield runs[future], *future.result()
        except BaseException:
            backend.cancel()
            pool.shutdown(cancel_futures=True)
            raise


def on_slurm(
    todo: Todo, backend: Backend, hardware: Hardware, slurm: Slurm, logs: Path
) -> Finished:
    """One job array. The nodes must share the cache, `logs` and this Python with this machine."""
    submitit = _submitit()
    executor = submitit.SlurmExecutor(logs)
    guests = 2 if any(run.workload.needs_client for run, _ in todo) else 1
    executor.update_parameters(
        job_name="flexlab",
        partition=slurm.partition,
        time=slurm.minutes,
        cpus_per_task=1 if backend.abilities.runs_once else guests,
        mem=f"{guests * max(run.spec.memory_mb for run, _ in todo) + SLURM_MEMORY_MB}M",
    )
    try:
        with executor.batch():
            jobs = [executor.submit(_alone, run, blank, backend, hardware) for run, blank in todo]
    except submitit.core.utils.FailedJobError as error:
        raise FlexlabError(f"Slurm refused the runs: {error}") from None

    waiting = dict(zip(jobs, todo, strict=True))
    try:
        while waiting:
            time.sleep(SLURM_POLL_S)
            for job in [job for job in waiting if job.done()]:
                run, blank = waiting.pop(job)
                try:
                    sample, raw = job.result()
                except submitit.core.utils.UncompletedJobError as error:
                    sample = blank.model_copy(update={"reason": f"Slurm job {job.job_id} failed"})
                    raw = f"{error}\n"
                yield run, sample, raw
    finally:
        if waiting:
            ui.say(f"Cancelling {len(waiting)} Slurm jobs")
        for job in waiting:
            job.cancel(check=False)
