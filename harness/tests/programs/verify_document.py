"""Fetches a document on many connections at once, and prints how many copies were right."""

import http.client
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

HOST, EXPECTED, CONNECTIONS, EACH = sys.argv[1:]
DOCUMENT = Path(EXPECTED).read_bytes()


def fetch(_):
    connection, right = http.client.HTTPConnection(HOST), 0
    for left in reversed(range(int(EACH))):
        connection.request("GET", "/document")
        reply = connection.getresponse()
        right += reply.read() == DOCUMENT and reply.will_close == (left == 0)
    return right


with ThreadPoolExecutor(16) as threads:
    print(sum(threads.map(fetch, range(int(CONNECTIONS)))))
