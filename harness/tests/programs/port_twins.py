"""port_twins.py nginx|memcached FIRST_SEED SEEDS. Runs in a guest, and fails at a difference.

Each seed gives a port and its plain twin the same settings and the same clients. The server is
stopped while they send, so that it finds them all at once and no result depends on timing.
"""

import hashlib
import os
import random
import re
import select
import signal
import socket
import struct
import subprocess
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

PORT = 8400
SIZES = {"empty": 0, "tiny": 90, "small": 1500, "medium": 16_000, "large": 150_000}
SEND_TIMEOUT_S = 4
# With less room than the largest file takes, the chunks would depend on how fast the client reads.
ROOMY_GZIP = "gzip_buffers 64 4k;"


def until(condition):
    deadline = time.monotonic() + 120
    while not (result := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)
    return result


def connect(window=0):
    client = socket.socket()
    client.settimeout(120)
    if window:
        client.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, window)
    client.connect(("127.0.0.1", PORT))
    return client


def try_to_connect():
    with suppress(ConnectionRefusedError):
        return connect()


def reset(client):
    client.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    client.close()


def receive(client, is_whole=lambda data: False, pause_s=0):
    data = b""
    with suppress(ConnectionResetError):
        while not is_whole(data) and (part := client.recv(1 << 16)):
            data += part
            time.sleep(pause_s)
    return data


def at_once(jobs):
    with ThreadPoolExecutor(max(len(jobs), 1)) as pool:
        return list(pool.map(lambda job: job(), jobs))


@contextmanager
def stopped(pid):
    os.kill(pid, signal.SIGSTOP)
    states = Path(f"/proc/{pid}/task")
    until(lambda: all(") T " in path.read_text() for path in states.glob("*/stat")))
    yield
    os.kill(pid, signal.SIGCONT)


@contextmanager
def running(*argv, **options):
    with subprocess.Popen(argv, **options) as server:
        try:
            yield server
        finally:
            server.send_signal(signal.SIGCONT)
            server.terminate()
    assert server.returncode == 0


class Nginx:
    """One process, so that there is only one to stop."""

    PROGRAMS = ("nginx", "nginx-flexsc")
    PLACES = ("", "", "", "", "cached/", "copied/", "zipped/", "counted/", "proxied/", "tried/")
    KINDS = ("kept", "kept", "kept", "once", "once", "pipelining", "half closed", "vanishing")

    def __init__(self, draw, program, directory):
        self.draw, self.program, self.directory = draw, program, directory
        self.ids, self.seen, self.cut = iter(range(1 << 30)), {}, {}
        # With few, the clients of one burst are nearly too many. The last burst is too many.
        self.connections, self.descriptors = draw.choice([(90, 999), (999, 90), (999, 999)])
        self.has_small_sockets = draw.random() < 0.4

    def configuration(self):
        def maybe(text):
            return text * (self.draw.random() < 0.5)

        ours = f"flexsc; flexsc_batch {self.draw.choice([3, 64])}; {maybe('flexsc_parking off;')}"
        options = maybe(" reuseport") + " sndbuf=2k" * self.has_small_sockets
        return f"""
            daemon off; master_process off; pid pid; error_log errors info;
            events {{
                use {ours if "flexsc" in self.program else "epoll;"}
                worker_connections {self.connections}; {maybe("multi_accept on;")}
            }}
            http {{
                {maybe("sendfile on;")} {maybe("tcp_nopush on;")} {maybe("postpone_output 0;")}
                {maybe("sendfile_max_chunk 8k;")} {maybe("output_buffers 1 4k;")}
                {maybe("lingering_close off;")} {maybe("tcp_nodelay off;")}
                send_timeout {SEND_TIMEOUT_S}s; root .; limit_conn_zone $server_port zone=z:1m;
                log_format f '$arg_id $status $bytes_sent $request_completion'; access_log log f;
                server {{ listen unix:{self.directory}/up; access_log off; }}
                server {{
                    listen {PORT} backlog=999{options};
                    location = /status {{ stub_status; access_log off; }}
                    location /cached/ {{ alias ./; open_file_cache max=9; }}
                    location /copied/ {{ alias ./; sendfile off; }}
                    location /zipped/ {{ alias ./; gzip on; gzip_types *; {ROOMY_GZIP} }}
                    location /counted/ {{ alias ./; limit_conn z 1; }}
                    location /tried/ {{ try_files /absent /small =404; }}
                    location /proxied/ {{ proxy_pass http://unix:{self.directory}/up:/; }}
                }}
            }}"""

    def request(self, last=False, sizes=("empty", "tiny", "small", "medium"), places=PLACES):
        draw, number = self.draw, next(self.ids)
        place = draw.choice(places)
        # A reply that waits for its client would hold the count, and an upstream a connection.
        if place == "proxied/" and min(self.connections, self.descriptors) < 999:
            place = ""
        name = "tiny" if place == "counted/" else draw.choice([*sizes, *sizes, "absent", "dir"])
        method = "HEAD" if draw.random() < 0.15 else "GET"
        more = ["", "", "", "Range: bytes=5-49\r\n", "Range: bytes=1-2,7-\r\n"]
        # nginx closes the connection after a condition has failed.
        more += ["If-Match: x\r\n"] * last
        more += ["If-None-Match: *\r\n", "Accept-Encoding: gzip\r\n", f"X: {'x' * 2000}\r\n"]
        head = f"{method} /{place}{name}?id={number} HTTP/1.1\r\nHost: a\r\n{draw.choice(more)}"
        return (head + "Connection: close\r\n" * last + "\r\n").encode()

    def logged(self):
        lines = (self.directory / "log").read_text().splitlines()
        nameless = Counter(line for line in lines if line.startswith("-"))
        rows = (line.split() for line in lines if line not in nameless)
        return {**nameless, **{int(number): rest for number, *rest in rows}}

    def reply_to_kept(self, client, request):
        """The log says when the reply has been sent, and how long it is."""
        number = int(re.search(rb"id=(\d+)", request)[1])
        data = b""
        while number not in (log := self.logged()) or len(data) < int(log[number][1]):
            if select.select([client], [], [], 0.05)[0]:
                data += (part := client.recv(1 << 16))
                assert part, "it closed a connection that it should keep"
        return data

    def send(self, client, kind, kept):
        """Returns a job that gets the reply."""
        if kind == "kept":
            client.sendall(request := self.request())
            kept.append(client)
            return lambda: self.reply_to_kept(client, request)
        if kind == "vanishing":
            client.sendall(self.request(places=[""])[: self.draw.choice([9, 9999])])
            reset(client)
            return bytes
        if kind == "half closed":
            # nginx gives up on such a client if it has to wait for anything.
            client.sendall(self.request(sizes=["tiny"], places=[""]))
            client.shutdown(socket.SHUT_WR)
        elif kind == "pipelining":
            count = self.draw.randrange(2, 9)
            requests = [self.request(i == 0, places=["", "cached/"]) for i in range(count)[::-1]]
            client.sendall(b"".join(requests))
        else:
            client.sendall(self.request(last=True, sizes=SIZES))
        pause_s = self.draw.choice([0, 0, 0, 0.01])
        return lambda: (receive(client, pause_s=pause_s), client.close())[0]

    def status(self):
        with connect() as client:
            client.sendall(b"GET /status HTTP/1.0\r\n\r\n")
            return [
                int(word)
                for word in receive(client).split(b"\r\n\r\n")[1].split()
                if word.isdigit()
            ]

    def burst(self, server, kept):
        clients, kept[:] = [*kept], []
        with stopped(server.pid):
            clients += [connect() for _ in range(self.draw.randrange(1, 36 - len(clients)))]
            jobs = [self.send(client, self.draw.choice(self.KINDS), kept) for client in clients]
        for reply in at_once(jobs):
            plain = re.sub(rb"Date: .*|(?<=boundary=)\d+|(?<=\n--)\d+", b"", reply)
            self.seen[len(self.seen)] = (plain[:200], len(plain), hashlib.md5(plain).hexdigest())

    def stall(self):
        """The log has to count just what such a client can still read."""
        with connect(window=1) as client:
            client.sendall(f"GET /medium?id={(number := next(self.ids))} HTTP/1.0\r\n\r\n".encode())
            status, sent, *completion = until(lambda: self.logged().get(number))
            assert (status, int(sent), completion) == ("200", len(receive(client)), [])
        self.cut[number] = True

    def too_many(self, server):
        """Returns how many were served. A limit may cost the port no more than it costs epoll."""
        with stopped(server.pid):
            clients = [connect() for _ in range(150)]
            for client in clients:
                client.sendall(b"GET /tiny?id=-1 HTTP/1.0\r\n\r\n")
        served = sum(receive(client).startswith(b"HTTP/1.1 200") for client in clients)
        for client in clients:
            client.close()
        return served

    def play(self):
        for name, size in SIZES.items():
            (self.directory / name).write_bytes(random.Random(size).randbytes(size))
            os.utime(self.directory / name, (1, 1))
        (self.directory / "dir").mkdir()
        (self.directory / "conf").write_text(self.configuration())
        limited = ["prlimit", f"--nofile={self.descriptors}", self.program]
        with running(*limited, "-p", self.directory, "-c", "conf", "-e", "errors") as server:
            until(try_to_connect).close()
            kept = []
            for _ in range(4):
                self.burst(server, kept)
            if self.has_small_sockets and self.draw.random() < 0.5:
                self.stall()
            for client in kept:
                client.close()
            asked = iter(range(1, 1 << 30))
            count, counters = until(
                lambda: (n := next(asked), s := self.status())[1][0] == 1 and (n, s)
            )
            log = {key: None if key in self.cut else row for key, row in self.logged().items()}
            errors = (self.directory / "errors").read_text().replace(str(self.directory), "")
            served = self.too_many(server)
        # Stopping it interrupts epoll_wait(), if it happens to be there.
        told = re.findall(r"\[(?!notice)(\w+)\] \S+ (?!epoll_wait)(?:\*\d+ )?(.*)", errors)
        same = {"replies": self.seen, "log": log, "errors": Counter(told)}
        return same | {"counters": {"all": [total - count for total in counters[1:4]]}}, served


class Memcached:
    PROGRAMS = ("memcached", "memcached-flexsc")
    LIMIT = 60
    COUNTERS = re.compile(
        r"STAT (cmd_\w+|\w+_(?:hits|misses|oom|items|connections)|bytes\w*|store_\w+) (\d+)"
    )

    def __init__(self, draw, program, directory):
        self.draw, self.program, self.directory = draw, program, directory

    def options(self):
        draw = self.draw
        options = f"-u nobody -v -p {PORT} -c {self.LIMIT} -t {draw.choice([1, 1, 3])} -I 64k"
        options += f" -R {draw.choice([1, 3, 20])} -o slab_chunk_max={draw.choice([4096, 16384])}"
        return [*options.split(), *["-o", "read_buf_mem_limit=64"] * (draw.random() < 0.1)]

    def command(self, owner):
        """Each client has keys of its own, so the order among clients makes no difference."""
        draw = self.draw
        key, *others = (f"{owner}-{draw.randrange(4)}" for _ in range(draw.choice([1, 3, 30])))
        value = "7" * draw.choice([1, 1, 300, 1000, 5000, 20_000, 70_000][: draw.choice([4, 7])])
        data, quiet = f"{len(value)}", " noreply" * (draw.random() < 0.2)
        return draw.choice(
            [
                *[f"set {key} 0 0 {data}{quiet}\r\n{value}\r\n", f"get {key}\r\n"] * 3,
                f"get {key} {' '.join(others)}\r\n",
                f"add {key} 1 0 {data}{quiet}\r\n{value}\r\n",
                f"incr {key} 5{quiet}\r\n",
                f"delete {key}{quiet}\r\n",
                f"mg {key} s v\r\n",
                "bogus\r\n",
            ]
        ).encode()

    def job(self, client, owner, kept):
        kind = self.draw.choice(["plain", "plain", "plain", "pipelining", "slow", "vanishing"])
        if kind == "vanishing":
            client.sendall(self.draw.choice([b"ge", b"set x 0 0 99\r\nhalf", b"get x\r\n"]))
            reset(client)
            return bytes
        kept[owner] = client
        count = self.draw.randrange(2, 40) if kind == "pipelining" else 1
        data = b"".join(self.command(owner) for _ in range(count)) + b"mn\r\n"
        first = self.draw.choice([3, 9000, 9000])
        client.sendall(data[:first])

        def finish():
            with ThreadPoolExecutor(1) as sender:
                sender.submit(client.sendall, data[first:])
                reply = receive(
                    client, lambda got: got.endswith(b"MN\r\n"), 0.01 * (kind == "slow")
                )
            return reply[:200], len(reply), hashlib.md5(reply).hexdigest()

        return finish

    def play(self):
        environment = os.environ | {"FLEXSC_PARK": self.draw.choice("1110")}
        argv, log = [self.program, *self.options()], self.directory / "log"
        with log.open("w") as file, running(*argv, env=environment, stderr=file) as server:
            own, kept, replies = until(try_to_connect), {}, []
            asked = written = 0

            def stats():
                nonlocal asked, written
                own.sendall(b"stats\r\n")
                text = receive(own, lambda got: got.endswith(b"END\r\n")).decode()
                counters = {name: int(value) for name, value in self.COUNTERS.findall(text)}
                counters["bytes_read"] -= (asked := asked + len(b"stats\r\n"))
                counters["bytes_written"] -= written
                written += len(text)
                return counters

            def settle():
                until(lambda: stats()["curr_connections"] == listeners + len(kept))

            listeners = stats()["curr_connections"]
            for burst in range(4):
                clients, kept = kept, {}
                for i in range(self.draw.randrange(1, 25 - len(clients))):
                    clients[f"{burst}.{i}"] = client = connect(self.draw.choice([0, 2048]))
                    client.sendall(b"mn\r\n")
                    assert client.recv(4) == b"MN\r\n"
                with stopped(server.pid):
                    jobs = [self.job(client, owner, kept) for owner, client in clients.items()]
                replies += at_once(jobs)
                settle()

            crowd = [connect() for _ in range(self.LIMIT)]
            refusal = receive(crowd[-1])
            for client in crowd:
                client.close()
            settle()
            counters = stats()
        seen = {"replies": dict(enumerate([*replies, refusal])), "counters": counters}
        return seen | {"log": Counter(re.sub(r"0x\w+", "", log.read_text()).splitlines())}, 0


def play(kind, seed, program):
    with tempfile.TemporaryDirectory() as directory:
        return kind(random.Random(seed), program, Path(directory)).play()


def main(name, first, seeds):
    kind = {"nginx": Nginx, "memcached": Memcached}[name]
    for seed in range(int(first), int(first) + int(seeds)):
        (plain, enough), (port, served) = (play(kind, seed, each) for each in kind.PROGRAMS)
        differences = [
            f"{part} {key}: {plain[part].get(key)}, but the port has {port[part].get(key)}"
            for part in plain
            for key in {*plain[part], *port[part]}
            if plain[part].get(key) != port[part].get(key)
        ]
        assert not differences, f"seed {seed}:\n" + "\n".join(differences[:20])
        assert served >= enough, f"seed {seed}: the port served {served}, and its twin {enough}"
        print(f"seed {seed}: {len(plain['replies'])} replies", flush=True)


main(*sys.argv[1:])
