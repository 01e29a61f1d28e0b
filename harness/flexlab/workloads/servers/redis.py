"""Debian's Redis, on plain and on exposed sockets, under its own benchmark."""

from flexlab.model.records import Metrics
from flexlab.variants import SOCKETS
from flexlab.workloads.base import InvalidRunError, Trial, number, threads_launcher
from flexlab.workloads.loads import failures
from flexlab.workloads.loads.base import Load
from flexlab.workloads.servers.tuning import Tuned

PORT = 6379
# With this switch the first core helps: as Redis's I/O thread, or as the network core of exposed
# sockets.
HELPED = "second_core"


class RedisBenchmark(Load):
    """An operation is one SET of three bytes."""

    exchange = ("SET key:__rand_int__ abc\r\n", "+OK\r\n")

    def counted_command(self, trial: Trial, requests: int) -> list[str]:
        where = ["-h", trial.server.address, "-c", str(trial.params["concurrency"])]
        return ["redis-benchmark", *where, "-t", "set", "-n", str(requests)]

    def read(self, trial: Trial, output: str) -> Metrics:
        failures.check(output)
        return {
            "ops": int(number(r"(\d+) requests completed", output)),
            "ops_per_s": number(r"throughput summary: ([\d.]+)", output),
        }


class Redis(Tuned):
    variants = ("sync", SOCKETS)
    server_name = "redis"
    own_switches = dict.fromkeys(variants, frozenset({HELPED}))
    needs_several_cores = frozenset({HELPED})
    packages = ("redis-server", "redis-tools")
    port = PORT
    simulated_s = 450

    @property
    def load(self) -> Load:
        return RedisBenchmark()

    def server_command(self, trial: Trial) -> list[str]:
        """Runs Redis on the last core. Sharing the first with the interrupts costs a quarter."""
        cpus, is_helped = trial.server.cpus, HELPED in self.switches(trial)
        words = ["redis-server", "--save", "", "--protected-mode", "no", "--server_cpulist"]
        if is_helped and not trial.uses_flexsc:
            threads = ["--io-threads", str(len(cpus)), "--io-threads-do-reads", "yes"]
            return [*words, ",".join(map(str, cpus[::-1])), *threads]
        helper = ["env", f"FLEXSC_CORES={cpus[0]}"] if is_helped else []
        return [*helper, *threads_launcher(trial), *words, str(cpus[-1])]

    def check_server(self, trial: Trial) -> None:
        argv = ["redis-cli", "-h", trial.server.address, "strlen", "key:__rand_int__"]
        if trial.run(trial.client, argv).strip() != "3":
            raise InvalidRunError("Redis does not have the value that was set")
