"""Debian's MariaDB, on NPTL and on FlexSC-Threads, under sysbench's OLTP test."""

from pathlib import Path
from typing import Annotated, Any

from pydantic import Field, StrictInt

from flexlab.backends import transfer
from flexlab.build import cache
from flexlab.errors import FlexlabError
from flexlab.model.experiment import Params
from flexlab.model.tomlfile import Table
from flexlab.workloads.base import THREADED_VARIANTS, InvalidRunError, Trial, threads_launcher
from flexlab.workloads.loads.sysbench import Sysbench
from flexlab.workloads.servers.tuning import TUNING_AND_THREADS, Tuned, split

CONFIG_FILE = "/etc/flexlab/mariadb.cnf"
CONFIG = f"--defaults-file={CONFIG_FILE}"
DATA = "/var/lib/flexlab/mariadb"
SET_UP = "CREATE DATABASE sbtest; CREATE USER sbtest@'%'; GRANT ALL ON sbtest.* TO sbtest@'%'"
# The buffer pool for a row, with its index and with room for the table to be rewritten.
POOL_BYTES_PER_ROW = 400
# The data directory has the table, and a redo log and system tables of a fixed size.
FILE_BYTES_PER_ROW, FIXED_FILES_MB = 250, 128
# Sets the time limit for loading. Even a slowed emulated server loads rows far faster.
MIN_ROWS_PER_S = 100


class MariaDbSettings(Table):
    rows: Annotated[StrictInt, Field(ge=1000, le=5_000_000)] = 10_000
    read_only: bool = False


class MariaDb(Tuned):
    variants = THREADED_VARIANTS
    optional_params = TUNING_AND_THREADS | {"pages"}
    server_name = "mariadb"
    own_switches = dict.fromkeys(THREADED_VARIANTS, frozenset({"pool"}))
    port = 3306
    outruns_client = False
    # A transaction takes four million instructions, and a round usually has 256 transactions.
    simulated_s = 5 * 3600
    settings: MariaDbSettings

    def __init__(self, settings: dict[str, Any]) -> None:
        super().__init__(settings)
        self._pool_mb = 128 + self.settings.rows * POOL_BYTES_PER_ROW // (1 << 20)
        self._loading_s = Sysbench.overrun_s + self.settings.rows / MIN_ROWS_PER_S
        self.memory_mb = 1024 + self._pool_mb
        # A pristine copy is kept beside the one in use.
        self.files_mb = 2 * (FIXED_FILES_MB + self.settings.rows * FILE_BYTES_PER_ROW // (1 << 20))

    @property
    def load(self) -> Sysbench:
        return Sysbench(self.settings.rows, self.settings.read_only)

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
        """Whether MariaDB answers a query. It listens before it has opened its tables."""
        return self.query(trial, "SELECT 1") == "1"

    def _create(self, trial: Trial) -> None:
        def run(*argv: str) -> None:
            trial.run(trial.server, list(argv), self._loading_s)

        run("rm", "-rf", DATA)
        run("install", "-d", "-o", "nobody", DATA)
        run("mariadb-install-db", CONFIG, "--skip-test-db", "--skip-name-resolve", "--force")
        native = Trial("sync", trial.params, 0, trial.server, trial.client, log=trial.log)
        with self.serving(native) as job:
            self.query(trial, SET_UP)
            trial.run(trial.client, [*self.load.words(trial), "prepare"], self._loading_s)
            self.query(trial, "SHUTDOWN")
            job.wait(self._loading_s)

    def _copy_in(self, trial: Trial) -> None:
        def make(directory: Path) -> None:
            self._create(trial)
            (directory / "data.tar").write_bytes(transfer.pack(trial.server, DATA, "--sparse"))

        version = trial.server.run("mariadbd", "--version").stdout
        key = cache.key(version, trial.server.read(CONFIG_FILE), SET_UP, *self.load.words(trial))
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
        """Reads the table and then its index into the buffer pool."""
        for column in ("LENGTH(c)", "k"):
            self.query(trial, f"SELECT SUM({column}) FROM sbtest.sbtest1")

    def check_server(self, trial: Trial) -> None:
        """Checks that all rows remain: every transaction that deletes one inserts it again."""
        rows = self.settings.rows
        found = self.query(trial, "SELECT COUNT(*), SUM(id) FROM sbtest.sbtest1").split()
        if found != [str(rows), str(rows * (rows + 1) // 2)]:
            raise InvalidRunError(f"the table has the wrong rows: count and sum are {found}")
