"""crowded_nginx.py PROGRAM METHOD. Prints how many clients a worker that is nearly full serves."""

import signal
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager, suppress
from pathlib import Path

PROGRAM, METHOD = sys.argv[1:]
GET, PROXY = b"HEAD /conf HTTP/1.1\r\nHost: a\r\n\r\n", b"PROXY TCP4 1.1.1.1 1.1.1.1 1 2\r\n"


def connect(data=b""):
    client = socket.create_connection(("127.0.0.1", 8401), 60)
    with suppress(ConnectionError):
        client.sendall(data)
    return client


def is_answered(client):
    with suppress(ConnectionError):
        return client.recv(4096).startswith(b"HTTP/1.1 200")
    return False


@contextmanager
def serving(events, listen=""):
    with tempfile.TemporaryDirectory() as directory:
        Path(directory, "conf").write_text(
            f"""daemon off; master_process off; pid pid; events {{ use {METHOD}; {events} }}
            http {{ access_log off; root .; server {{ listen 8401 {listen}; }} }}"""
        )
        with subprocess.Popen([PROGRAM, "-p", directory, "-c", "conf"]) as server:
            while not Path(directory, "pid").exists():
                time.sleep(0.05)
            try:
                yield server
            finally:
                server.kill()


def oldest_ask_as_others_arrive(idle, arriving):
    """Making room for the new ones must not close those whose requests came first."""
    with serving("worker_connections 256; multi_accept on;") as server:
        clients = []
        for _ in range(idle):
            clients.append(connect(GET))
            assert is_answered(clients[-1])
        while ") S " not in Path(f"/proc/{server.pid}/stat").read_text():
            time.sleep(0.01)
        server.send_signal(signal.SIGSTOP)
        for client in clients[:60]:
            client.sendall(GET)
        clients += [connect() for _ in range(arriving)]
        server.send_signal(signal.SIGCONT)
        return sum(map(is_answered, clients[:60]))


def others_have_sent_only_a_proxy_line():
    with serving("worker_connections 64;", "proxy_protocol"):
        silent, answered = [], 0
        for _ in range(80):
            silent.append(connect())
            with connect(PROXY + GET) as client:
                answered += is_answered(client)
            with suppress(ConnectionError):
                silent[-1].sendall(PROXY)
        return answered


print(oldest_ask_as_others_arrive(238, 1), oldest_ask_as_others_arrive(200, 50))
print(others_have_sent_only_a_proxy_line())
