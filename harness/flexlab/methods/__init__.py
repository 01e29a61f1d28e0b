"""How a server is measured: for a set time, or in windows where cycles are simulated."""

from flexlab.backends.simulated import Simulated
from flexlab.methods import open_ended, timed, windowed
from flexlab.workloads.base import Trial, Workload
from flexlab.workloads.server import ServerWorkload


def measure_server(workload: ServerWorkload, trial: Trial) -> None:
    if isinstance(trial.server, Simulated) and workload.has_own_load:
        open_ended.measure(workload, trial, trial.server)
    elif isinstance(trial.server, Simulated):
        windowed.measure(workload, trial, trial.server)
    else:
        timed.measure(workload, trial)


def measure(workload: Workload, trial: Trial) -> None:
    """A workload that has a `measure` of its own keeps it."""
    workload = workload.at(trial.params)
    if isinstance(workload, ServerWorkload) and type(workload).measure is ServerWorkload.measure:
        measure_server(workload, trial)
    else:
        workload.measure(trial)
