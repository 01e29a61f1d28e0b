"""HTTP clients, well and badly behaved. Runs in the client guest, and prints JSON."""

import hashlib
import json
import re
import socket
import struct
import sys
import time
from concurrent.futures import ThreadPoolExecutor

SCENARIO, HOST, *ARGUMENTS = sys.argv[1:]
CLOSE = "Connection: close"
UPLOAD = bytes(range(256)) * 2000


def request(line, *headers, body=b""):
    lines = [f"{line} HTTP/1.1", "Host: test", *headers]
    lines += [f"Content-Length: {len(body)}"] if body else []
    return "\r\n".join([*lines, "", ""]).encode() + body


def connect(data=b"", window=0, port=80):
    client = socket.socket()
    if window:
        client.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, window)
    client.connect((HOST, port))
    client.sendall(data)
    return client


def drain(client):
    with client, client.makefile("rb") as stream:
        return stream.read()


def reset(client):
    client.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    client.close()


def summary(reply):
    reply = re.sub(rb"\r\nDate: [^\r]*", b"", reply[:100_000]) + reply[100_000:]
    statuses = re.findall(rb"HTTP/1\.1 (\d+)", reply[:100_000])
    return [" ".join(map(bytes.decode, statuses)), len(reply), hashlib.md5(reply).hexdigest()]


def in_turn(*requests):
    """Each waits for the reply before it, which has to be short."""
    client, reply = connect(), b""
    for data in requests[:-1]:
        client.sendall(data)
        reply += client.recv(65536)
    client.sendall(requests[-1])
    return reply + drain(client)


def half_closed(data):
    client = connect(data)
    client.shutdown(socket.SHUT_WR)
    return drain(client)


def replies():
    def once(line, *headers, body=b"", before=b""):
        return drain(connect(before + request(line, CLOSE, *headers, body=body)))

    head = once("HEAD /text").decode()
    tag, changed = (re.search(f"{name}: (.*)\r", head)[1] for name in ("ETag", "Last-Modified"))
    mixture = b"".join(map(request, ["GET /small", "HEAD /text", "GET /absent", "GET /empty"]))
    chunks = b"3\r\nabc\r\n2\r\nde\r\n0\r\n\r\n"
    cases = {
        "keep-alive": in_turn(*[request("GET /small")] * 3, request("GET /small", CLOSE)),
        "pipelining": once("GET /small", before=mixture * 20),
        "half closed": half_closed(mixture),
        "HEAD": head.encode(),
        "range": once("GET /text", "Range: bytes=100-70000"),
        "ranges": once("GET /text", "Range: bytes=0-9,5000-5999,-7"),
        "bad range": once("GET /text", "Range: bytes=9000000-"),
        "same tag": once("GET /text", f"If-None-Match: {tag}"),
        "same time": once("GET /text", f"If-Modified-Since: {changed}"),
        "other tag": once("GET /text", 'If-Match: "other"'),
        "own error page": once("GET /paged/text", 'If-Match: "other"'),
        "forbidden": once("GET /secret"),
        "absent": once("GET /absent"),
        "directory": once("GET /directory"),
        "index": once("GET /directory/"),
        "empty": once("GET /empty"),
        "ignored body": once("GET /small", before=request("GET /small", body=UPLOAD)),
        "refused body": once("POST /small", body=UPLOAD),
        "oversized body": once("PUT /up/x", body=UPLOAD * 3),
        "body": once("PUT /up/a", body=UPLOAD),
        "continue": in_turn(
            request("PUT /up/b", CLOSE, "Expect: 100-continue", "Transfer-Encoding: chunked"),
            chunks,
        ),
        "long header": once("GET /small", "Cookie: " + "x" * 7000),
        "oversized header": once("GET /small", "Cookie: " + "x" * 100_000),
        "no sendfile": once("GET /copied/text"),
        "gzip": once("GET /copied/text", "Accept-Encoding: gzip"),
        "cached": once("GET /cached/text", before=request("HEAD /cached/text")),
        "subrequests": once("GET /page"),
        "rate limit": once("GET /limited/text"),
        "100 MB": once("GET /huge"),
    }
    stored = [once(f"GET /up/{name}").partition(b"\r\n\r\n")[2] for name in "ab"]
    assert stored == [UPLOAD, b"abcde"]
    return {name: summary(reply) for name, reply in cases.items()}


def misbehaviour():
    """What each client receives before the server gives up on it."""
    timeout = int(ARGUMENTS[0])

    def dropped(data):
        began = time.monotonic()
        try:
            reply = summary(drain(connect(data)))[0]
        except ConnectionResetError:
            reply = "reset"
        return [reply, time.monotonic() - began > 0.9 * timeout]

    def stalled():
        client = connect(request("GET /huge"), window=4096)
        time.sleep(2 * timeout + 2)
        try:
            return len(drain(client)) < 50 << 20
        except ConnectionResetError:
            return "reset"

    def slow():
        """It takes several timeouts in all, but never one between reads."""
        client = connect(request("GET /huge", CLOSE, "Range: bytes=0-15999999"))
        with client, client.makefile("rb") as stream:
            received = 0
            while part := stream.read(2_000_000):
                received += len(part)
                time.sleep(timeout / 4)
        return received > 16_000_000

    clients = {
        "silent": lambda: dropped(b""),
        "half a header": lambda: dropped(b"GET /small HTTP/1.1\r\nHo"),
        "half a body": lambda: dropped(request("PUT /up/c", body=UPLOAD)[:5000]),
        "idle": lambda: dropped(request("GET /small")),
        "stalled": stalled,
        "slow": slow,
    }
    with ThreadPoolExecutor(len(clients)) as pool:
        return dict(zip(clients, pool.map(lambda run: run(), clients.values()), strict=True))


def vanishing():
    """Clients that reset their connections at each stage of a request."""
    sent = [b"", b"GET /", *map(request, ["GET /small", "GET /page", "GET /text"])]
    for _ in range(int(ARGUMENTS[0])):
        for client in [connect(data) for data in sent * 4]:
            reset(client)
        client = connect(request("GET /huge"), window=4096)
        client.recv(1)
        reset(client)
    return summary(drain(connect(request("GET /small", CLOSE))))[0]


def until_refused():
    """Load, with a download and a silent client that the stop finds half way."""

    def load(_):
        outcomes = []
        try:
            while True:
                reply = drain(connect(request("GET /small", CLOSE)))
                outcomes.append("whole" if reply.endswith(b"\r\n\r\nsmall") else "cut")
        except (ConnectionRefusedError, ConnectionResetError):
            # A reset is for a connection that was still in the listen queue.
            return outcomes

    download = connect(request("GET /huge", CLOSE, "Range: bytes=0-9999999"))
    silent = connect()
    with ThreadPoolExecutor(16) as pool:
        outcomes = [outcome for thread in pool.map(load, range(16)) for outcome in thread]
    silent.sendall(request("GET /small"))
    return {
        "whole": outcomes.count("whole"),
        "cut": outcomes.count("cut"),
        "late": summary(drain(silent))[0],
        "download": len(drain(download).partition(b"\r\n\r\n")[2]),
    }


def late_readers():
    """They ask for small files, on a port whose sockets are smaller still."""
    timeout, body = int(ARGUMENTS[0]), "".join(f"{i}\n" for i in range(1, 3001)).encode()

    def fetch(count, delay):
        requests = request("GET /medium") * (count - 1) + request("GET /medium", CLOSE)
        client = connect(requests, window=2048, port=81)
        time.sleep(delay)
        try:
            reply = drain(client)
        except ConnectionResetError:
            return "cut"
        counts = [reply.count(b"200 OK"), reply.count(body)]
        return counts if counts[1] == count else "cut"

    return {
        "late": fetch(40, timeout / 6),
        "late for the last": fetch(1, timeout / 6),
        "late for two": fetch(2, timeout / 6),
        "never": fetch(40, 2 * timeout),
    }


def downloads():
    ask = request("GET /huge", CLOSE, "Range: bytes=0-9999999")
    clients = [connect(ask) for _ in range(4)]
    return [len(drain(client).partition(b"\r\n\r\n")[2]) for client in clients]


def idle():
    """Holds connections until standard input ends, and then uses some again."""
    clients = []
    for _ in range(int(ARGUMENTS[0]) // 100):
        batch = [connect(request("HEAD /small")) for _ in range(100)]
        clients += [client for client in batch if b"200 OK" in client.recv(4096)]
    sys.stdin.read()
    for client in clients[::100]:
        client.sendall(request("GET /small", CLOSE))
    return sum(drain(client).endswith(b"small") for client in clients[::100])


print(json.dumps(globals()[SCENARIO]()))
