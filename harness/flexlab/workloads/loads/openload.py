"""Our own open-loop load, over persistent connections. It shows tail latency at a given rate."""

import json
from dataclasses import dataclass

from flexlab.model.experiment import Params
from flexlab.model.records import Metrics
from flexlab.workloads.base import Trial
from flexlab.workloads.loads.base import Load


@dataclass
class Openload(Load):
    usual: Load  # the server's closed-loop load, which gives the request to send
    port: int
    open_loop = True
    # Below its peak, a port makes some replies in one write and others in two.
    splits_replies = True

    def writes_to_skip(self, point: Params) -> int:
        return self.usual.writes_to_skip(point)

    def prepare(self, trial: Trial) -> None:
        self.usual.prepare(trial)
        # Replies must be of one length, and Apache's ETag is longer for a file's first second.
        trial.server.sleep(1.1)

    def counted_command(self, trial: Trial, requests: int) -> list[str]:
        sizes = (self.port, self.connections(trial.params), trial.params["rate"], requests)
        return ["openload", trial.server.address, *map(str, sizes), *self.usual.exchange]

    def timing(self, first: int, count: int) -> list[str]:
        return [str(first), str(count)]

    def read(self, trial: Trial, output: str) -> Metrics:
        return dict(json.loads(output))
