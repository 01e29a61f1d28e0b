"""The released name of the windowed method, which is in flexlab.methods."""

from flexlab.workloads.base import Trial
from flexlab.workloads.server import GATE as GATE
from flexlab.workloads.server import ServerWorkload


def measure(workload: ServerWorkload, trial: Trial) -> None:
    ServerWorkload.measure(workload, trial)
