"""What a client has sent and received, by its kernel's own counts."""

from dataclasses import dataclass

from flexlab.backends.base import Machine
from flexlab.model.records import REPLY_BYTES, Metrics
from flexlab.workloads.loads.base import Load

# Both include IPv4's header, and TCP's includes the timestamps that Linux sends.
TCP_HEADER_BYTES, UDP_HEADER_BYTES = 52, 28


@dataclass(frozen=True)
class Wire:
    writes: int
    bytes_received: int

    @classmethod
    def read(cls, machine: Machine) -> "Wire":
        text = machine.read("/proc/net/snmp") + machine.read("/proc/net/netstat")
        rows = [line.split() for line in text.splitlines()]
        counts = {
            f"{names[0]}{name}": int(value)
            for names, values in zip(rows[::2], rows[1::2], strict=True)
            for name, value in zip(names[1:], values[1:], strict=True)
        }
        headers = TCP_HEADER_BYTES * counts["Tcp:InSegs"]
        headers += UDP_HEADER_BYTES * counts["Udp:InDatagrams"]
        writes = counts["TcpExt:TCPOrigDataSent"] + counts["Udp:OutDatagrams"]
        return cls(writes, counts["IpExt:InOctets"] - headers)

    def __sub__(self, earlier: "Wire") -> "Wire":
        return Wire(self.writes - earlier.writes, self.bytes_received - earlier.bytes_received)

    def to_metrics(self, load: Load, output: str, ops: float) -> Metrics:
        return {} if load.checks_replies(output) else {REPLY_BYTES: self.bytes_received / ops}
