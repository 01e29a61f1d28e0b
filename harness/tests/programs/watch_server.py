"""watch_server.py SCENARIO COMMAND...: loads a server, and prints what is said of it, as JSON.

The command has to serve HTTP on the port that replaces the word PORT.
"""

import json
import os
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

Row = dict[str, Any]
PORT = 8137
CROWD = 32
STATS = Path("/tmp/watched-stats")
BODY = b"the document\n"


def eventually(condition: Callable[[], Any]) -> Any:
    for _ in range(1200):
        if result := condition():
            return result
        time.sleep(0.05)
    raise AssertionError("it never happened")


def connect() -> socket.socket | None:
    try:
        return socket.create_connection(("127.0.0.1", PORT), timeout=60)
    except ConnectionRefusedError:
        return None


def top(*words: str) -> list[Row]:
    output = subprocess.check_output(["flexsc-top", "--json", *words], text=True)
    return [json.loads(line) for line in output.splitlines()]


class Server:
    def __init__(self, command: list[str]) -> None:
        words = [str(PORT) if word == "PORT" else word for word in command]
        self.process = subprocess.Popen(words, start_new_session=True, stdout=subprocess.DEVNULL)
        self.clients = [eventually(connect) for _ in range(CROWD)]
        self.requests = 0

    def load(self, clients: int, rounds: int) -> None:
        """A crowd writes while the server is stopped, so that it is one batch on any host."""
        for _ in range(rounds):
            if clients > 1:
                os.killpg(self.process.pid, signal.SIGSTOP)
            for client in self.clients[:clients]:
                client.sendall(b"GET /document HTTP/1.1\r\nHost: here\r\n\r\n")
            if clients > 1:
                os.killpg(self.process.pid, signal.SIGCONT)
            for client in self.clients[:clients]:
                reply = b""
                while not reply.endswith(BODY):
                    more = client.recv(4096)
                    assert more, reply
                    reply += more
            self.requests += clients

    def row(self) -> Row:
        (row,) = top(str(self.process.pid))
        return {**row, "requests": self.requests}


def crowd(server: Server) -> Row:
    server.load(CROWD, 40)
    return server.row()


def crowd_then_alone(server: Server) -> list[Row]:
    """A library takes its time to stand aside, so the one client goes on until it has."""

    def is_aside() -> bool:
        server.load(1, 100)
        # On a busy host, FlexSC-Threads may give way first.
        return server.row()["reason_code"] in ("light_load", "gave_way")

    busy = crowd(server)
    eventually(is_aside)
    server.load(1, 300)
    return [busy, server.row()]


def two_reports(server: Server) -> list[Row]:
    crowd(server)
    eventually(lambda: server.row()["posted_calls"] == server.row()["posted_calls"])
    return top("-d", "0.01", "-n", "2", str(server.process.pid))


def file_after(server: Server, rounds: int, least_share: float) -> list[Row]:
    """The file has to catch up with the process, which is given nothing more to do."""

    def has_caught_up() -> list[Row] | None:
        # A read that meets a write may get a part of each line.
        with suppress(json.JSONDecodeError):
            line, row = json.loads(STATS.read_text()), server.row()
            if line["posted_calls"] >= least_share * row["posted_calls"]:
                return [line, row]
        return None

    server.load(CROWD, rounds)
    return list(eventually(has_caught_up))


def whole_file(server: Server) -> list[Row]:
    return file_after(server, 20, 1)


def half_the_file(server: Server) -> list[Row]:
    return file_after(server, 5, 0.5)


if __name__ == "__main__":
    Path("/tmp/document").write_bytes(BODY)
    STATS.unlink(missing_ok=True)
    watched = Server(sys.argv[2:])
    try:
        print(json.dumps(globals()[sys.argv[1]](watched)))
    finally:
        os.killpg(watched.process.pid, signal.SIGKILL)
        watched.process.wait()
