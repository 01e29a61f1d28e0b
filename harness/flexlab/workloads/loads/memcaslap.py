"""memcaslap, with a mix of gets and sets."""

import math
import re
from dataclasses import dataclass
from typing import Annotated

from pydantic import Field, StrictInt

from flexlab.model.records import Metrics
from flexlab.model.tomlfile import Table
from flexlab.workloads.base import InvalidRunError, Trial, number
from flexlab.workloads.loads.base import Load, percentile

MIX_FILE = "/tmp/memcaslap.cnf"
KEY_BYTES = 64
# The number of recent keys that each connection reads. The default of 10,240 is slow to set up.
KEYS = 1024


class MemcachedSettings(Table):
    get_share: Annotated[float, Field(ge=0, lt=1)] = 0.9
    value_bytes: Annotated[StrictInt, Field(ge=1, le=512 << 10)] = 1024
    verify_share: Annotated[float, Field(ge=0, le=1)] = 0.01


def percentile_bound(output: str, share: float) -> float:
    """Returns the top of the bucket that holds a percentile. Bucket N is 2**(N-1) to 2**N µs."""
    table = output.rpartition("Total Statistics (")[2].partition("Log2 Dist:")[2]
    buckets: list[tuple[float, int]] = [
        (1 << (int(first) + offset), int(count))
        for first, counts in re.findall(r"^ +(\d+):([ \d]+)$", table, re.MULTILINE)
        for offset, count in enumerate(counts.split())
    ]
    return percentile(buckets, share, "memcaslap")


@dataclass
class Memcaslap(Load):
    settings: MemcachedSettings
    port: int
    starts_slowly = True
    has_shares = True
    # memcaslap's connections move in step, and by default one round in ten is of sets.
    rounds_in_mix = 10
    exchange = ("set key 0 0 3\r\nabc\r\n", "STORED\r\n")

    def prepare(self, trial: Trial) -> None:
        size, gets = self.settings.value_bytes, self.settings.get_share
        mix = f"key\n{KEY_BYTES} {KEY_BYTES} 1\nvalue\n{size} {size} 1\n"
        mix += f"cmd\n0 {1 - gets:.4f}\n1 {gets:.4f}\n"
        trial.client.put(MIX_FILE, mix.encode())

    def counted_command(self, trial: Trial, requests: int) -> list[str]:
        concurrency = self.connections(trial.params)
        return [
            *("memcaslap", "-s", f"{trial.server.address}:{self.port}", "-F", MIX_FILE),
            *("-c", str(concurrency), "-T", str(math.gcd(concurrency, trial.client.spec.cores))),
            *("-x", str(requests), "-S", "1s", "-v", str(self.settings.verify_share)),
            *("-w", f"{KEYS // 1024}k"),
        ]

    def read(self, trial: Trial, output: str) -> Metrics:
        # memcaslap's throughput counts failures too.
        if match := re.search(r"^(get_misses|verify_\w+): ([1-9]\d*)", output, re.MULTILINE):
            raise InvalidRunError(f"memcaslap counted {match[2]} {match[1]}")
        if "ERROR" in output:
            raise InvalidRunError("memcached replied with errors")
        if self.settings.get_share and not number(r"^cmd_get: (\d+)", output):
            raise InvalidRunError("memcaslap made no get")
        # memcaslap's Ops and TPS count requests that were sent. The histogram counts the replies.
        sent = max(number(r"^Run time: .* Ops: (\d+)", output), 1)
        ops = number(r"^Total Statistics \((\d+) events", output)
        asked = number(r"^execute number: (\d+)", output)
        # If the server closes a connection, memcaslap silently drops it and its share of requests.
        if ops < asked - asked % self.connections(trial.params):
            raise InvalidRunError(f"memcaslap got {ops:.0f} of {asked:.0f} replies")
        return {
            "ops": int(ops),
            "ops_per_s": number(r"^Run time: .* TPS: (\d+)", output) * ops / sent,
            "latency_p50_below_us": percentile_bound(output, 0.5),
            "latency_p99_below_us": percentile_bound(output, 0.99),
        }
