"""What the harness tells these scripts. flexlab/backends/gem5/session.py writes it."""

from typing import Any, TypedDict

# A machine file of flexlab's, as flexlab/model/hardware.py reads it.
Hardware = dict[str, Any]


class Computer(TypedDict):
    cores: int
    memory_mb: int
    command_line: str
    port: str  # a Unix socket, for the first serial port


class Settings(TypedDict):
    kernel: str
    disk: str
    client_disk: str
    hardware: Hardware
    cycle_ticks: int
    server: Computer
    client: Computer
    # The checkpoint to restore. Without one the machines boot, with no caches or detailed CPUs.
    checkpoint: str | None
    trace_functions: bool
    # With `trace_functions`: the statistics to read during a region, and the ticks between reads.
    readings: list[str]
    reading_ticks: int
    # The kernel's addresses, by the names in flexlab/backends/gem5/addresses.py.
    addresses: dict[str, list[int]]
