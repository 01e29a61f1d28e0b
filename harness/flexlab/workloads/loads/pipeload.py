"""Our own load of pipelined gets for memcached. An operation is one burst, of `batch` gets."""

import json
from dataclasses import dataclass

from flexlab.model.records import Metrics
from flexlab.workloads.base import Trial
from flexlab.workloads.loads.base import Load

# pipeload ends at its count or after a time, whichever comes first.
NEVER_S = 1_000_000


@dataclass
class Pipeload(Load):
    port: int

    def counted_command(self, trial: Trial, requests: int) -> list[str]:
        sizes = (self.port, trial.params["concurrency"], trial.params["batch"], requests, NEVER_S)
        return ["pipeload", trial.server.address, *map(str, sizes)]

    def read(self, trial: Trial, output: str) -> Metrics:
        return dict(json.loads(output))
