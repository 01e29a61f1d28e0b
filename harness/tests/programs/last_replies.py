"""last_replies.py PROGRAM METHOD. Prints, as JSON, how nginx ends connections of each kind."""

import hashlib
import json
import os
import random
import re
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

PROGRAM, METHOD = sys.argv[1:]
ROOMY, TIGHT = 8403, 8404
SIZES = {"empty": 0, "small": 1500, "large": 200_000}
CONFIGURATION = f"""
    daemon off; master_process off; pid pid; error_log errors info; events {{ use {METHOD}; }}
    http {{
        log_format f '$uri $status $bytes_sent $request_completion'; access_log log f;
        root .; sendfile on;
        server {{
            listen {ROOMY} sndbuf=1m; listen {TIGHT} sndbuf=4k;
            location /copied/ {{ alias ./; sendfile off; }}
            location /zipped/ {{ alias ./; gzip on; gzip_types *; }}
            location /chunks/ {{ alias ./; sendfile_max_chunk 8k; }}
            location /corked/ {{ alias ./; tcp_nopush on; }}
            location /always/ {{ alias ./; lingering_close always; }}
            location /never/ {{ alias ./; lingering_close off; }}
            location /acting/ {{ alias ./; post_action /empty; }}
        }}
    }}"""


def request(line, *headers, connection="close"):
    lines = [f"{line} HTTP/1.1", "Host: a", f"Connection: {connection}", *headers, "", ""]
    return "\r\n".join(lines).encode()


KEPT = request("GET /small", connection="keep-alive")
CASES = {
    "file": request("GET /small"),
    "range": request("GET /large", "Range: bytes=5-4999"),
    "large": request("GET /large"),
    "HEAD": request("HEAD /large"),
    "empty": request("GET /empty"),
    "unchanged": request("GET /small", "If-None-Match: *"),
    "copied": request("GET /copied/small"),
    "gzip": request("GET /zipped/small", "Accept-Encoding: gzip"),
    "never lingering": request("GET /never/small") + b"more",
    "ranges": request("GET /large", "Range: bytes=0-9,5000-5999"),
    "slow client": request("GET /large"),
    "in chunks": request("GET /chunks/large"),
    "corked": request("GET /corked/small"),
    "kept alive": KEPT,
    "pipelined": KEPT + request("GET /small"),
    "more to read": request("GET /small") + b"more",
    "lingering": request("GET /always/small"),
    "post_action": request("GET /acting/small"),
}


def fused():
    return int(re.search(r"fused +(\d+)", Path("/proc/flexsc/stats").read_text())[1])


def fetch(data, is_slow=False):
    """Reads until nginx has ended the stream."""
    with socket.socket() as client:
        client.settimeout(60)
        client.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096 if is_slow else 1 << 20)
        client.connect(("127.0.0.1", TIGHT if is_slow else ROOMY))
        client.sendall(data)
        reply = client.recv(4096)
        if data is KEPT:
            client.shutdown(socket.SHUT_WR)
        while part := client.recv(1 << 16):
            reply += part
    reply = re.sub(rb"Date: .*", b"", reply)
    return [reply[:12].decode(), len(reply), hashlib.md5(reply).hexdigest()]


def await_idleness(server):
    while ") S " not in Path(f"/proc/{server.pid}/stat").read_text():
        time.sleep(0.01)


def play(server):
    seen = {"replies": {}, "fused": {}}
    for name, data in CASES.items():
        # Nothing is fused with a file whose access time is due, so each case is played twice.
        for _ in range(2):
            before = fused()
            seen["replies"][name] = fetch(data, name == "slow client")
            await_idleness(server)
            seen["fused"][name] = fused() - before
    return seen


def main(directory):
    for name, size in SIZES.items():
        (directory / name).write_bytes(random.Random(size).randbytes(size))
        os.utime(directory / name, (1, 1))
    (directory / "conf").write_text(CONFIGURATION)
    with subprocess.Popen([PROGRAM, "-p", directory, "-c", "conf", "-e", "errors"]) as server:
        try:
            while not (directory / "pid").exists():
                time.sleep(0.05)
            seen = play(server)
        finally:
            server.terminate()
    errors = re.findall(r"\*\d+ (.*)", (directory / "errors").read_text())
    log = (directory / "log").read_text().splitlines()
    print(json.dumps(seen | {"log": sorted(log), "errors": sorted(errors)}))


with tempfile.TemporaryDirectory() as temporary:
    main(Path(temporary))
