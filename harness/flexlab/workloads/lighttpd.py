"""Debian's lighttpd, on plain and on exposed sockets, under ApacheBench."""

import random
from collections import Counter
from typing import Annotated, Any

from pydantic import Field, StrictInt, model_validator

from flexlab.workloads import counters
from flexlab.workloads.apachebench import DOCUMENT, ROOT, ApacheBench, HttpSettings
from flexlab.workloads.base import Trial, number, sockets_launcher
from flexlab.workloads.tuning import Tuned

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


class Lighttpd(Tuned, ApacheBench):
    variants = ("epoll", "flexsc-sockets")
    server_name = "lighttpd"
    port = 80
    settings: LighttpdSettings

    def __init__(self, settings: dict[str, Any]) -> None:
        self.settings = LighttpdSettings.model_validate(settings)
        # So that a window holds whole lives of connections.
        self.rounds_in_mix = min(self.settings.requests_per_connection, LONGEST_MIX)

    @property
    def document(self) -> bytes:
        """Random, so that a byte out of place shows."""
        return random.Random(0).randbytes(self.settings.document_bytes)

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
        return [*sockets_launcher(trial), "lighttpd", "-D", "-f", CONFIGURATION]

    def warm_up(self, trial: Trial) -> None:
        output = trial.run(
            trial.client, super().load_command(trial, self._warm_up_s(trial.seconds))
        )
        trial.metrics["warm_up_ops_per_s"] = number(r"^Requests per second: +([\d.]+)", output)

    def load_command(self, trial: Trial, seconds: int) -> list[str]:
        """A count, since a timed ab ends by resetting every connection, which is no steady load."""
        lives = int(trial.params["concurrency"]) * self.settings.requests_per_connection
        requests = max(round(seconds * trial.metrics["warm_up_ops_per_s"]), lives)
        return self.counted_load_command(trial, requests)

    def check_use(self, trial: Trial, counts: Counter[str], ops: int) -> None:
        """lighttpd reads a connection's first request as it accepts, before epoll can lend it."""
        later = ops - ops // self.settings.requests_per_connection
        if later or not trial.uses_flexsc:
            super().check_use(trial, counts, later)
        else:
            counters.explain_use(trial, counts, ops)

    def check_server(self, trial: Trial) -> None:
        """ab checks only the length."""
        trial.client.put(EXPECTED, self.document)
        fetch = (
            rf"printf 'GET /{DOCUMENT} HTTP/1.0\r\n\r\n' | nc {trial.server.address} {self.port}"
        )
        compare = f"tail -c {self.settings.document_bytes} | cmp - {EXPECTED}"
        trial.run(trial.client, ["sh", "-c", f"{fetch} | {compare}"])
