"""memcached under bursts of pipelined gets. An operation is one burst, of `batch` gets."""

import json

from flexlab.workloads.base import Trial
from flexlab.workloads.memcached import Memcached

# pipeload ends at whichever of its two limits comes first.
MAX_BURSTS, MAX_SECONDS = 10_000_000, 1_000_000


class PipelinedMemcached(Memcached):
    params = frozenset({"concurrency", "batch"})
    load_starts_slowly = False
    rounds_in_mix = 1
    splits_load = False

    def prepare(self, trial: Trial) -> None:
        """pipeload stores its own values."""

    def _pipeload(self, trial: Trial, bursts: int, seconds: int) -> list[str]:
        sizes = (trial.params["concurrency"], trial.params["batch"], bursts, seconds)
        return ["pipeload", trial.server.address, str(self.port), *map(str, sizes)]

    def load_command(self, trial: Trial, seconds: int) -> list[str]:
        return self._pipeload(trial, MAX_BURSTS, seconds)

    def counted_load_command(self, trial: Trial, requests: int) -> list[str]:
        return self._pipeload(trial, requests, MAX_SECONDS)

    def read_load(self, trial: Trial, output: str) -> None:
        trial.metrics |= json.loads(output)
