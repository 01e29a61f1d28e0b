"""Debian's MariaDB, on NPTL and on FlexSC-Threads, under sysbench's OLTP test."""

import re
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field, StrictInt

from flexlab import transfer
from flexlab.build import cache
from flexlab.errors import FlexlabError
from flexlab.experiment import Params
from flexlab.tomlfile import Table
from flexlab.workloads.base import (
    THREADED_VARIANTS,
    InvalidRunError,
    Trial,
    number,
    threads_launcher,
)
from flexlab.workloads.tuning import TUNING_AND_THREADS, Tuned, split

CONFIG_FILE = "/etc/flexlab/mariadb.cnf"
CONFIG = f"--defaults-file={CONFIG_FILE}"
DATA = "/var/lib/flexlab/mariadb"
SET_UP = "CREATE DATABASE sbtest; CREATE USER sbtest@'%'; GRANT ALL ON sbtest.* TO sbtest@'%'"
# With the index, and room for the table to be rewritten.
POOL_BYTES_PER_ROW = 400
# Far below what even a slowed emulated server loads.
MIN_ROWS_PER_S = 100
# The first ones run up to a third more instructions, and still touch new memory.
UNSETTLED_TRANSACTIONS = 256


class MariaDbSettings(Table):
    rows: Annotated[StrictInt, Field(ge=1000, le=5_000_000)] = 10_000
    read_only: bool = False


class MariaDb(Tuned):
    variants = THREADED_VARIANTS
    params = frozenset({"concurrency"})
    optional_params = TUNING_AND_THREADS | {"pages"}
    server_name = "mariadb"
    own_switches = dict.fromkeys(THREADED_VARIANTS, frozenset({"pool"}))
    port = 3306
    outruns_client = False
    # sysbench ends by closing its prepared statements, which gets no reply.
    writes_per_message = 1
    # sysbench finishes the transactions that it has begun, which under emulation takes long.
    overrun_s = 600
    # A transaction has four million instructions, and a round at the usual concurrency 256 of them.
    simulated_s = 5 * 3600
    settings: MariaDbSettings

    def __init__(self, settings: dict[str, Any]) -> None:
        self.settings = MariaDbSettings.model_validate(settings)

    @property
    def _pool_mb(self) -> int:
        return 128 + self.settings.rows * POOL_BYTES_PER_ROW // (1 << 20)

    @property
    def memory_mb(self) -> int:
        return 1024 + self._pool_mb

    @property
    def messages_per_op(self) -> int:
        """BEGIN, 14 reads, any 4 writes, and COMMIT."""
        return 16 if self.settings.read_only else 20

    @property
    def writes_to_skip(self) -> int:
        return UNSETTLED_TRANSACTIONS * self.messages_per_op

    def estimate_s(self, seconds: float) -> float:
        return super().estimate_s(seconds) + 30

    def check_point(self, variant: str, point: Params) -> None:
        super().check_point(variant, point)
        if "threads" in point and "pool" not in split(str(point.get("tuning", ""))):
            raise FlexlabError('threads is the size of MariaDB\'s pool, and needs tuning = "pool"')

    def server_command(self, trial: Trial) -> list[str]:
        options = [f"--innodb-buffer-pool-size={self._pool_mb}M"]
        if "pool" in self.switches(trial):
            size = self.threads(trial)
            options += ["--thread-handling=pool-of-threads", f"--thread-pool-size={size}"]
        return [*threads_launcher(trial), "mariadbd", CONFIG, *options]

    def query(self, trial: Trial, sql: str) -> str:
        client = ["mariadb", "--no-defaults", "--socket=/tmp/mariadb.sock", "--batch", "-N"]
        return trial.run(trial.server, [*client, "-e", sql], self._loading_s).strip()

    def is_ready(self, trial: Trial) -> bool:
        """It listens before it has opened its tables, and answers only afterwards."""
        return self.query(trial, "SELECT 1") == "1"

    @property
    def _loading_s(self) -> float:
        return self.overrun_s + self.settings.rows / MIN_ROWS_PER_S

    def _sysbench(self, trial: Trial) -> list[str]:
        test = "oltp_read_only" if self.settings.read_only else "oltp_read_write"
        return [
            *("sysbench", test, f"--mysql-host={trial.server.address}"),
            # Its default distribution is so skewed that row locks, not the server, set the pace.
            *(f"--table-size={self.settings.rows}", "--rand-type=uniform", "--rand-seed=1"),
        ]

    def _create(self, trial: Trial) -> None:
        def run(*argv: str) -> None:
            trial.run(trial.server, list(argv), self._loading_s)

        run("rm", "-rf", DATA)
        run("install", "-d", "-o", "nobody", DATA)
        run("mariadb-install-db", CONFIG, "--skip-test-db", "--skip-name-resolve", "--force")
        native = Trial("sync", trial.params, 0, trial.server, trial.client, log=trial.log)
        with self.serving(native) as job:
            self.query(trial, SET_UP)
            trial.run(trial.client, [*self._sysbench(trial), "prepare"], self._loading_s)
            self.query(trial, "SHUTDOWN")
            job.wait(self._loading_s)

    def _copy_in(self, trial: Trial) -> None:
        def make(directory: Path) -> None:
            self._create(trial)
            (directory / "data.tar").write_bytes(transfer.pack(trial.server, DATA, "--sparse"))

        version = trial.server.run("mariadbd", "--version").stdout
        key = cache.key(version, trial.server.read(CONFIG_FILE), SET_UP, *self._sysbench(trial))
        archive = cache.artefact("mariadb-data", key, make) / "data.tar"
        trial.server.run("sh", "-c", f"rm -rf {DATA} && mkdir -p {DATA}")
        transfer.unpack(trial.server, archive.read_bytes(), "-C", f"{DATA}/..")
        trial.server.run("sync")

    def prepare(self, trial: Trial) -> None:
        """Each run starts from the same data, which is made once, or once for each boot."""
        if trial.server.copies_faster:
            self._copy_in(trial)
            return
        pristine = f"{DATA}-{self.settings.rows}"
        if trial.server.run("test", "-d", pristine, check=False).status:
            self._create(trial)
            trial.server.run("mv", DATA, pristine)
        restore = f"rm -rf {DATA} && cp -a {pristine} {DATA} && sync"
        trial.run(trial.server, ["sh", "-c", restore], self._loading_s)

    def fill(self, trial: Trial) -> None:
        """The table, and then its index."""
        for column in ("LENGTH(c)", "k"):
            self.query(trial, f"SELECT SUM({column}) FROM sbtest.sbtest1")

    def load_command(self, trial: Trial, seconds: int) -> list[str]:
        return [
            *(*self._sysbench(trial), f"--threads={trial.params['concurrency']}"),
            *(f"--time={seconds}", "--percentile=99", "--histogram", "run"),
        ]

    def counted_load_command(self, trial: Trial, requests: int) -> list[str]:
        *options, run = self.load_command(trial, 0)
        return [*options, f"--events={requests}", run]

    def check_server(self, trial: Trial) -> None:
        """Every transaction that deletes a row inserts it again."""
        rows = self.settings.rows
        found = self.query(trial, "SELECT COUNT(*), SUM(id) FROM sbtest.sbtest1").split()
        if found != [str(rows), str(rows * (rows + 1) // 2)]:
            raise InvalidRunError(f"the table has the wrong rows: count and sum are {found}")

    def read_load(self, trial: Trial, output: str) -> None:
        trial.metrics |= {
            "ops": int(number(r"^ +transactions: +(\d+)", output)),
            "ops_per_s": number(r"^ +transactions: +\d+ +\(([\d.]+) per", output),
            "latency_mean_us": 1000 * number(r"^ +avg: +([\d.]+)", output),
            "latency_p50_us": 1000 * median_ms(output),
            "latency_p99_us": 1000 * number(r"^ +99th percentile: +([\d.]+)", output),
            # InnoDB ends a deadlock by rolling one side back, and sysbench tries that again.
            "deadlocks": int(number(r"^ +ignored errors: +(\d+)", output)),
        }
        if number(r"^ +reconnects: +(\d+)", output):
            raise InvalidRunError("sysbench had to reconnect")


def median_ms(output: str) -> float:
    rows = re.findall(r"^ *([\d.]+) \|\** +(\d+)$", output, re.MULTILINE)
    rank = sum(int(count) for _, count in rows) / 2
    for value, count in rows:
        if (rank := rank - int(count)) <= 0:
            return float(value)
    raise InvalidRunError("sysbench printed no latency histogram")
