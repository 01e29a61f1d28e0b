"""sysbench's OLTP test. An operation is one transaction."""

import re
from dataclasses import dataclass

from flexlab.model.experiment import Params
from flexlab.model.records import Metrics
from flexlab.workloads.base import InvalidRunError, Trial, number
from flexlab.workloads.loads.base import Load, percentile

# The first transactions run up to a third more instructions, and still touch new memory.
UNSETTLED_TRANSACTIONS = 256


@dataclass
class Sysbench(Load):
    rows: int
    read_only: bool
    # sysbench ends by closing its prepared statements, which gets no reply.
    replies_per_write = 1
    # Under emulation, one transaction for each connection can take this long.
    overrun_s = 600

    def __post_init__(self) -> None:
        # BEGIN, 14 reads, any 4 writes, and COMMIT.
        self.writes_per_op = 16 if self.read_only else 20

    def writes_to_skip(self, point: Params) -> int:
        return UNSETTLED_TRANSACTIONS * self.writes_per_op

    def words(self, trial: Trial) -> list[str]:
        test = "oltp_read_only" if self.read_only else "oltp_read_write"
        return [
            *("sysbench", test, f"--mysql-host={trial.server.address}"),
            # The default distribution is so skewed that row locks, not the server, set the pace.
            *(f"--table-size={self.rows}", "--rand-type=uniform", "--rand-seed=1"),
        ]

    def counted_command(self, trial: Trial, requests: int) -> list[str]:
        return [
            *(*self.words(trial), f"--threads={trial.params['concurrency']}", "--time=0"),
            *("--percentile=99", "--histogram", f"--events={requests}", "run"),
        ]

    def read(self, trial: Trial, output: str) -> Metrics:
        if number(r"^ +reconnects: +(\d+)", output):
            raise InvalidRunError("sysbench had to reconnect")
        rows = re.findall(r"^ *([\d.]+) \|\** +(\d+)$", output, re.MULTILINE)
        histogram = [(float(ms), int(count)) for ms, count in rows]
        return {
            "ops": int(number(r"^ +transactions: +(\d+)", output)),
            "ops_per_s": number(r"^ +transactions: +\d+ +\(([\d.]+) per", output),
            "latency_mean_us": 1000 * number(r"^ +avg: +([\d.]+)", output),
            "latency_p50_us": 1000 * percentile(histogram, 0.5, "sysbench"),
            "latency_p99_us": 1000 * number(r"^ +99th percentile: +([\d.]+)", output),
            # InnoDB rolls back after a deadlock or a lock's timeout, and sysbench tries again.
            "deadlocks": int(number(r"^ +ignored errors: +(\d+)", output)),
        }
