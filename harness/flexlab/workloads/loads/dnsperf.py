"""dnsperf, which asks for each of some names in turn."""

import re
from dataclasses import dataclass

from flexlab.model.experiment import Params
from flexlab.model.records import Metrics
from flexlab.workloads.base import InvalidRunError, Trial, number
from flexlab.workloads.loads import failures
from flexlab.workloads.loads.base import Load

QUERIES = "/tmp/queries"
# Each of BIND's threads has a socket of its own, so the queries come from several ports.
MOST_PORTS = 64
# Queries to skip. FlexSC-Threads takes a thousand calls to find that batches are small, and a query
# makes few calls.
FIRST_TRY = 7000


@dataclass
class Dnsperf(Load):
    names: list[str]
    ops_per_call = 20  # by recvmmsg() and sendmmsg()

    def writes_to_skip(self, point: Params) -> int:
        return FIRST_TRY

    def prepare(self, trial: Trial) -> None:
        trial.client.put(QUERIES, "".join(f"{name} A\n" for name in self.names).encode())

    def counted_command(self, trial: Trial, requests: int) -> list[str]:
        concurrency = self.connections(trial.params)
        return [
            *("sh", "-c", f'while cat {QUERIES}; do :; done | head -n {requests} | "$@"', "sh"),
            *("dnsperf", "-s", trial.server.address, "-t", "30"),
            *("-q", str(concurrency), "-c", str(min(concurrency, MOST_PORTS))),
        ]

    def read(self, trial: Trial, output: str) -> Metrics:
        failures.check(output)
        if not re.search(r"^ +Response codes: +NOERROR \d+ \(100.00%\)$", output, re.MULTILINE):
            raise InvalidRunError("some answers were errors")
        return {
            "ops": int(number(r"^ +Queries completed: +(\d+)", output)),
            "ops_per_s": number(r"^ +Queries per second: +([\d.]+)", output),
            "latency_mean_us": 1e6 * number(r"^ +Average Latency \(s\): +([\d.]+)", output),
        }
