"""Clients that make the example servers' rare paths common. Fails if any byte is wrong.

Usage: awkward_clients.py HOST PORT [DIRECTORY]. With DIRECTORY, it only writes the documents.
"""

import random
import socket
import struct
import sys
import threading
from pathlib import Path

HOST, PORT, *DIRECTORY = sys.argv[1:]
# Beyond one reply buffer, and beyond what a socket takes while nobody reads.
SIZES = {"empty": 0, "small": 700, "medium": 40_000, "large": 300_000}
DOCUMENTS = {name: random.Random(size).randbytes(size) for name, size in SIZES.items()}


def request(name, last=False, padding=0):
    connection = "close" if last else "keep-alive"
    return (
        f"GET /{name} HTTP/1.1\r\nX: {'x' * padding}\r\nConnection: {connection}\r\n\r\n".encode()
    )


def reply(name, last=False):
    status, body = ("200 OK", DOCUMENTS[name]) if name in DOCUMENTS else ("404 Not Found", b"")
    head = f"HTTP/1.1 {status}\r\nContent-Length: {len(body)}\r\n"
    return f"{head}Connection: {'close' if last else 'keep-alive'}\r\n\r\n".encode() + body


def connect(data=b"", window=0):
    client = socket.socket()
    client.settimeout(60)
    client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    if window:
        client.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, window)
    client.connect((HOST, int(PORT)))
    client.sendall(data)
    return client


def expect(client, wanted, then_end=False):
    with client.makefile("rb") as stream:
        assert stream.read(-1 if then_end else len(wanted)) == wanted
    if then_end:
        client.close()


def reset(client):
    client.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    client.close()


def in_turn():
    client = connect()
    for name in ["small", "absent", "empty", "medium", "small"]:
        client.sendall(request(name, padding=1500))
        expect(client, reply(name))
    client.sendall(request("medium", last=True))
    expect(client, reply("medium", last=True), then_end=True)


def all_at_once():
    """More than a small pool of buffers, or a small ring, has room for."""
    clients = [connect() for _ in range(24)]
    for last in (False, True):
        for client in clients:
            client.sendall(request("small", last, padding=900))
        for client in clients:
            expect(client, reply("small", last), then_end=last)


def flood_behind_a_full_socket():
    """The server must stop reading, serve others meanwhile, and lose nothing."""
    names = ["large", *["small", "absent"] * 15]
    client = connect(window=16384)

    def send():
        client.sendall(b"".join(request(name, padding=1000) for name in names))
        client.shutdown(socket.SHUT_WR)

    sender = threading.Thread(target=send)
    sender.start()
    in_turn()
    expect(client, b"".join(map(reply, names)), then_end=True)
    sender.join()


def vanishing():
    for data in [b"", b"GET /", request("small"), request("small", last=True), request("medium")]:
        reset(connect(data))
        connect(data).close()
    client = connect(request("large") * 200, window=4096)
    client.recv(1)
    reset(client)


if DIRECTORY:
    for name, document in DOCUMENTS.items():
        Path(DIRECTORY[0], name).write_bytes(document)
else:
    # An idle connection must not hold up the end of any other.
    with connect():
        vanishing()
        all_at_once()
        flood_behind_a_full_socket()
    print("all replies were right")
