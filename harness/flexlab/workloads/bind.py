"""Debian's BIND as an authoritative server, on NPTL and on FlexSC-Threads, under dnsperf."""

import re
from ipaddress import IPv4Address
from typing import Annotated, Any

from pydantic import Field, StrictInt

from flexlab.tomlfile import Table
from flexlab.workloads.base import (
    THREADED_VARIANTS,
    InvalidRunError,
    Trial,
    number,
    threads_launcher,
)
from flexlab.workloads.tuning import TUNING_AND_THREADS, Tuned

ZONE = "flexsc.test"
ZONE_FILE = "/tmp/flexsc.zone"
QUERIES = "/tmp/queries"
# A range that is reserved for benchmarks. The addresses are only ever data.
FIRST_ADDRESS = IPv4Address("198.18.0.0")
CHECKED_NAMES = 20
# Room for every query in flight, or the kernel would drop some.
RECEIVE_BUFFER = 8 << 20


class BindSettings(Table):
    names: Annotated[StrictInt, Field(ge=1, le=100_000)] = 1000


def zone(names: int, serial: int = 1) -> bytes:
    head = f"$TTL 60\n@ SOA host0 root {serial} 60 60 60 60\n@ NS host0\n"
    return (head + "".join(f"host{i} A {FIRST_ADDRESS + i}\n" for i in range(names))).encode()


class Bind(Tuned):
    variants = THREADED_VARIANTS
    params = frozenset({"concurrency"})
    optional_params = TUNING_AND_THREADS | {"pages"}
    server_name = "bind"
    port = 53
    ops_per_call = 20  # by recvmmsg() and sendmmsg()
    settings: BindSettings

    def __init__(self, settings: dict[str, Any]) -> None:
        self.settings = BindSettings.model_validate(settings)

    def estimate_s(self, seconds: float) -> float:
        return super().estimate_s(seconds) + 5

    def prepare(self, trial: Trial) -> None:
        names = self.settings.names
        trial.server.put(ZONE_FILE, zone(names))
        trial.client.put(QUERIES, "".join(f"host{i}.{ZONE} A\n" for i in range(names)).encode())
        for machine in (trial.server, trial.client):
            machine.run("sysctl", f"net.core.rmem_default={RECEIVE_BUFFER}")

    def server_command(self, trial: Trial) -> list[str]:
        return [
            *(*threads_launcher(trial), "named", "-g", "-4", "-u", "nobody"),
            *("-n", str(self.threads(trial)), "-c", "/etc/flexlab/named.conf"),
        ]

    def look_up(self, trial: Trial, *numbers: int) -> list[str]:
        names = [f"host{i}.{ZONE}" for i in numbers]
        argv = ["dig", f"@{trial.server.address}", "+short", "+norecurse", *names]
        return trial.client.run(*argv, check=False).stdout.split()

    def is_ready(self, trial: Trial) -> bool:
        """It listens before it has loaded the zone."""
        return self.look_up(trial, 0) == [str(FIRST_ADDRESS)]

    def check_server(self, trial: Trial) -> None:
        """dnsperf looks only at response codes."""
        numbers = range(0, self.settings.names, self.settings.names // CHECKED_NAMES or 1)
        if self.look_up(trial, *numbers) != [str(FIRST_ADDRESS + i) for i in numbers]:
            raise InvalidRunError("BIND gave a wrong address")

    def _dnsperf(self, trial: Trial, *queries: str) -> list[str]:
        concurrency = int(trial.params["concurrency"])
        return [
            *("dnsperf", "-s", trial.server.address, *queries),
            # From several ports, since each of BIND's threads has a socket of its own.
            *("-q", str(concurrency), "-c", str(min(concurrency, 64)), "-t", "30"),
        ]

    def load_command(self, trial: Trial, seconds: int) -> list[str]:
        return self._dnsperf(trial, "-d", QUERIES, "-l", str(seconds))

    def counted_load_command(self, trial: Trial, requests: int) -> list[str]:
        feed = f'while cat {QUERIES}; do :; done | head -n {requests} | "$@"'
        return ["sh", "-c", feed, "sh", *self._dnsperf(trial)]

    def read_load(self, trial: Trial, output: str) -> None:
        trial.metrics |= {
            "ops": int(number(r"^ +Queries completed: +(\d+)", output)),
            "ops_per_s": number(r"^ +Queries per second: +([\d.]+)", output),
            "latency_mean_us": 1e6 * number(r"^ +Average Latency \(s\): +([\d.]+)", output),
        }
        if lost := number(r"^ +Queries lost: +(\d+)", output):
            raise InvalidRunError(f"{lost:.0f} queries were lost")
        if not re.search(r"^ +Response codes: +NOERROR \d+ \(100.00%\)$", output, re.MULTILINE):
            raise InvalidRunError("some answers were errors")
