"""memcached on epoll and on libflexsc, under memcaslap."""

import math
import re
from types import MappingProxyType
from typing import Annotated, Any

from pydantic import Field, StrictInt

from flexlab.experiment import Params
from flexlab.tomlfile import Table
from flexlab.variants import SOCKETS
from flexlab.workloads.base import (
    InvalidRunError,
    Trial,
    number,
    placement,
    runs_remotely,
    sockets_launcher,
)
from flexlab.workloads.tuning import TUNING_AND_THREADS, Tuned

MIX_FILE = "/tmp/memcaslap.cnf"
KEY_BYTES = 64
SPARE_CONNECTIONS = 64
# Each connection reads its last KEYS keys. With room for under 2.5 times those, some are evicted.
KEYS, ITEM_BYTES, ROOM = 1024, 200, 3
CACHE_SHARE = 0.75
MOST_MEMORY_MB = 16 << 10


class MemcachedSettings(Table):
    get_share: Annotated[float, Field(ge=0, lt=1)] = 0.9
    value_bytes: Annotated[StrictInt, Field(ge=1, le=512 << 10)] = 1024
    verify_share: Annotated[float, Field(ge=0, le=1)] = 0.01


def percentile(output: str, share: float) -> float:
    """From memcaslap's histogram, whose bucket N holds 2**(N-1) to 2**N microseconds."""
    table = output.rpartition("Total Statistics (")[2].partition("Log2 Dist:")[2]
    buckets = [
        (int(first) + offset, int(count))
        for first, counts in re.findall(r"^ +(\d+):([ \d]+)$", table, re.MULTILINE)
        for offset, count in enumerate(counts.split())
    ]
    rank = share * sum(count for _, count in buckets)
    for bucket, count in buckets:
        if count and rank <= count:
            return float(2 ** (bucket - 1) * (1 + rank / count))
        rank -= count
    raise InvalidRunError("memcaslap printed no latency histogram")


class Memcached(Tuned):
    variants = ("epoll", "flexsc", "flexsc-paper", SOCKETS)
    params = frozenset({"concurrency"})
    optional_params = TUNING_AND_THREADS
    server_name = "memcached"
    own_switches = MappingProxyType({"flexsc": frozenset({"remote"})})
    needs_several_cores = frozenset({"remote"})
    port = 11211
    load_starts_slowly = True
    # Its connections move in step, and by default one round in ten is of sets.
    rounds_in_mix = 10
    splits_load = True
    settings: MemcachedSettings

    def __init__(self, settings: dict[str, Any]) -> None:
        self.settings = MemcachedSettings.model_validate(settings)

    def estimate_s(self, seconds: float) -> float:
        # memcaslap takes that long to start and stop, twice.
        return super().estimate_s(seconds) + 4.5

    def memory_mb_at_speed(self, point: Params) -> int:
        live = int(point["concurrency"]) * KEYS * (self.settings.value_bytes + ITEM_BYTES)
        return min(max(self.memory_mb, round(ROOM * live / CACHE_SHARE) >> 20), MOST_MEMORY_MB)

    def prepare(self, trial: Trial) -> None:
        size, gets = self.settings.value_bytes, self.settings.get_share
        mix = f"key\n{KEY_BYTES} {KEY_BYTES} 1\nvalue\n{size} {size} 1\n"
        mix += f"cmd\n0 {1 - gets:.4f}\n1 {gets:.4f}\n"
        trial.client.put(MIX_FILE, mix.encode())

    def server_command(self, trial: Trial) -> list[str]:
        name = "memcached-flexsc" if trial.uses_flexsc else "memcached"
        if trial.variant == SOCKETS:
            program = [*sockets_launcher(trial), "memcached", "-t", str(self.threads(trial))]
        elif runs_remotely(trial, self.switches(trial)):
            # As in the ATC paper, there is one thread in all, unless the point says otherwise.
            program = [*placement(trial), name, "-t", str(trial.params.get("threads", 1))]
        else:
            program = [name, "-t", str(self.threads(trial))]
        # Twice, since the warm-up's connections may still be closing.
        connections = 2 * int(trial.params["concurrency"]) + SPARE_CONNECTIONS
        memory = int(trial.server.spec.memory_mb * CACHE_SHARE)
        return [*program, "-u", "nobody", "-c", str(connections), "-m", str(memory), "-b", "4096"]

    def _memcaslap(self, trial: Trial, *length: str) -> list[str]:
        concurrency = int(trial.params["concurrency"])
        return [
            *("memcaslap", "-s", f"{trial.server.address}:{self.port}", "-F", MIX_FILE),
            *("-c", str(concurrency), "-T", str(math.gcd(concurrency, trial.client.spec.cores))),
            *(*length, "-v", str(self.settings.verify_share)),
            # The default of 10k keys for each connection takes long to set up.
            *("-w", f"{KEYS // 1024}k"),
        ]

    def load_command(self, trial: Trial, seconds: int) -> list[str]:
        return self._memcaslap(trial, "-t", f"{seconds}s", "-S", f"{seconds}s")

    def counted_load_command(self, trial: Trial, requests: int) -> list[str]:
        return self._memcaslap(trial, "-x", str(requests), "-S", "1s")

    def read_load(self, trial: Trial, output: str) -> None:
        # Its Ops and TPS count requests that were sent. The histogram counts the replies.
        sent = max(number(r"^Run time: .* Ops: (\d+)", output), 1)
        ops = number(r"^Total Statistics \((\d+) events", output)
        trial.metrics |= {
            "ops": int(ops),
            "ops_per_s": number(r"^Run time: .* TPS: (\d+)", output) * ops / sent,
            "latency_p50_us": percentile(output, 0.5),
            "latency_p99_us": percentile(output, 0.99),
        }
        # Its throughput counts failures too.
        for counter in ("get_misses", "verify_misses", "verify_failed"):
            if match := re.search(rf"^{counter}: ([1-9]\d*)", output, re.MULTILINE):
                raise InvalidRunError(f"memcaslap counted {match[1]} {counter}")
        if "ERROR" in output:
            raise InvalidRunError("memcached replied with errors")
        if self.settings.get_share and not number(r"^cmd_get: (\d+)", output):
            raise InvalidRunError("memcaslap made no get")
