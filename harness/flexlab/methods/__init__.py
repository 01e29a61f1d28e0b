"""How a server is measured: for a set time, or in windows where cycles are simulated."""

from flexlab.backends.simulated import Simulated
from flexlab.methods import open_ended, timed, windowed
from flexlab.workloads.base import BaseWorkload, Trial, Workload
from flexlab.workloads.server import ServerWorkload


def measure(workload: BaseWorkload, trial: Trial) -> None:
    workload = workload.at(trial.params)
    if isinstance(workload, Workload):
        workload.measure(trial)
        return
    assert isinstance(workload, ServerWorkload)
    if not isinstance(trial.server, Simulated):
        timed.measure(workload, trial)
    elif workload.has_own_load:
        open_ended.measure(workload, trial, trial.server)
    else:
        windowed.measure(workload, trial, trial.server)
