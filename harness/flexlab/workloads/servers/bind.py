"""Debian's BIND as an authoritative server, on NPTL and on FlexSC-Threads, under dnsperf."""

from contextlib import suppress
from ipaddress import IPv4Address
from typing import Annotated

from pydantic import Field, StrictInt

from flexlab.backends.base import CommandError
from flexlab.backends.settings import write
from flexlab.model.experiment import Params
from flexlab.model.tomlfile import Table
from flexlab.workloads.base import THREADED_VARIANTS, InvalidRunError, Trial, threads_launcher
from flexlab.workloads.loads.dnsperf import Dnsperf
from flexlab.workloads.servers.tuning import TUNING_AND_THREADS, Tuned

ZONE = "flexsc.test"
ZONE_FILE = "/tmp/flexsc.zone"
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
    optional_params = TUNING_AND_THREADS | {"pages"}
    server_name = "bind"
    port = 53
    settings: BindSettings

    @property
    def load(self) -> Dnsperf:
        return Dnsperf([f"host{i}.{ZONE}" for i in range(self.settings.names)])

    def prepare(self, trial: Trial) -> None:
        super().prepare(trial)
        trial.server.put(ZONE_FILE, zone(self.settings.names))
        for machine in (trial.server, trial.client):
            # The host backend cannot set this. A lost query then makes the run invalid.
            with suppress(CommandError):
                write(machine, {"/proc/sys/net/core/rmem_default": str(RECEIVE_BUFFER)})

    def repeats_closely(self, point: Params) -> bool:
        """False on several cores, where each start spreads the clients over threads differently."""
        return point.get("cores", 1) == 1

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
        """Whether BIND answers a query. It listens before it has loaded the zone."""
        return self.look_up(trial, 0) == [str(FIRST_ADDRESS)]

    def check_server(self, trial: Trial) -> None:
        """Checks some answers' addresses, since dnsperf looks only at response codes."""
        numbers = range(0, self.settings.names, self.settings.names // CHECKED_NAMES or 1)
        if self.look_up(trial, *numbers) != [str(FIRST_ADDRESS + i) for i in numbers]:
            raise InvalidRunError("BIND gave a wrong address")
