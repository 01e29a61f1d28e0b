"""Debian's lighttpd, on plain and on exposed sockets, under ApacheBench."""

import random
from typing import Annotated, Any

from pydantic import Field, StrictInt, model_validator

from flexlab.model.experiment import Params
from flexlab.workloads.base import Trial, threads_launcher
from flexlab.workloads.loads.ab import DOCUMENT, ROOT, Ab, HttpSettings
from flexlab.workloads.servers.tuning import Tuned

CONFIGURATION = "/tmp/lighttpd.conf"
EXPECTED = "/tmp/expected"
DESCRIPTORS = 40_000
LONGEST_MIX = 16


class LighttpdSettings(HttpSettings):
    requests_per_connection: Annotated[StrictInt, Field(ge=1, le=65535)] = 10

    @model_validator(mode="before")
    @classmethod
    def _keep_alive_follows(cls, given: dict[str, Any]) -> dict[str, Any]:
        if "keep_alive" in given:
            raise ValueError("set requests_per_connection in place of keep_alive")
        return given | {"keep_alive": given.get("requests_per_connection") != 1}


class Lighttpd(Tuned):
    variants = ("epoll", "flexsc-sockets")
    server_name = "lighttpd"
    port = 80
    settings: LighttpdSettings

    @property
    def load(self) -> Ab:
        """ApacheBench, with a mix such that a window holds whole lifetimes of connections."""
        lives = min(self.settings.requests_per_connection, LONGEST_MIX)
        return Ab(self.settings, self.port, rounds_in_mix=lives)

    @property
    def document(self) -> bytes:
        """The document to serve. It is random, so that a byte out of place shows."""
        return random.Random(0).randbytes(self.settings.document_bytes)

    def counts_closes(self, point: Params) -> bool:
        """True for one large reply on each connection, which goes out as the socket has room."""
        return not self.settings.keep_alive and self.load.splits_replies

    def prepare(self, trial: Trial) -> None:
        cores = trial.server.spec.cores
        configuration = f"""
            server.document-root = "{ROOT}"
            server.port = {self.port}
            server.username = "nobody"
            server.groupname = "nogroup"
            server.max-fds = {DESCRIPTORS}
            server.max-connections = {DESCRIPTORS // 2 - 1}
            server.listen-backlog = 4096
            server.max-worker = {0 if cores == 1 else cores}
            server.max-keep-alive-requests = {self.settings.requests_per_connection - 1}
            server.max-keep-alive-idle = 600
            mimetype.assign = ("" => "application/octet-stream")
        """
        trial.server.put(CONFIGURATION, configuration.encode())
        trial.server.put(f"{ROOT}/{DOCUMENT}", self.document)

    def server_command(self, trial: Trial) -> list[str]:
        return [*threads_launcher(trial), "lighttpd", "-D", "-f", CONFIGURATION]

    def least_served(self, ops: int) -> int | None:
        """Excludes each connection's first request, which is read before its socket is lent."""
        return ops - ops // self.settings.requests_per_connection or None

    def check_server(self, trial: Trial) -> None:
        """Compares the document's bytes, since ab checks only the length."""
        trial.client.put(EXPECTED, self.document)
        fetch = (
            rf"printf 'GET /{DOCUMENT} HTTP/1.0\r\n\r\n' | nc {trial.server.address} {self.port}"
        )
        compare = f"tail -c {self.settings.document_bytes} | cmp - {EXPECTED}"
        trial.run(trial.client, ["sh", "-c", f"{fetch} | {compare}"])
