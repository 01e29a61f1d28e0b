"""How common load generators report requests that failed. Most of them exit with 0 all the same."""

import re

from flexlab.workloads.base import InvalidRunError

SOME = r"[1-9]\d*"
# Each pattern matches a whole line. All are tried, since a script may hide which generator ran.
LINES = {
    "ab": rf"(Non-2xx responses|Write errors): +{SOME}|Failed requests: +{SOME}(\n +\(.*\))?",
    "dnsperf": rf"\w+ lost: +{SOME} .*|Response codes: .*\b(FORMERR|SERVFAIL|NOTIMPL?|REFUSED) .*",
    "h2load": rf"requests: .* {SOME} (failed|errored),.*|status codes: .* {SOME} [45]xx.*",
    "httperf": rf"Errors: total {SOME} .*|Reply status: .* [45]xx={SOME}.*",
    "pgbench": rf"number of failed transactions: {SOME} .*",
    "redis-benchmark": r"Error from server\b.*",
    "wrk": rf"Non-2xx or 3xx responses: {SOME}|Socket errors: .* {SOME}.*",
}
# Recognises the output of a generator that would have reported any failure in such a line.
KNOWN = re.compile(
    r"This is ApacheBench|DNS Performance Testing|status codes: |Reply status: "
    r"|number of transactions actually|requests completed in|requests per second|Requests/sec: "
)
# Finds ab's two mean times in milliseconds: from the elapsed time, and from answered requests.
AB_MEANS = re.compile(
    r"^Concurrency Level: +(\d+)\n.*\nComplete requests: +(\d+)\n(?:.*\n)*?"
    r"Time per request: +([\d.]+) (?:.*\n)*?Total: +\d+ +(\d+) ",
    re.MULTILINE,
)
# Connections starved if one mean is STARVED times the other. In fewer than FEWEST_ROUNDS rounds,
# one slow start is enough to cause that.
STARVED, FEWEST_ROUNDS = 4, 20
# ab cannot tell a page that changes from a reply that was cut short.
VARYING_LENGTH = re.compile(rf"Length: {SOME}")


def check(output: str) -> None:
    """Raises InvalidRunError if requests failed. A server that sends only errors looks fast."""
    for generator, pattern in LINES.items():
        if match := re.search(rf"^ *({pattern})$", output, re.MULTILINE):
            line = " ".join(match[1].split())
            hint = ". If the page's length varies, give ab -l" * bool(VARYING_LENGTH.search(line))
            raise InvalidRunError(f"some requests failed, by {generator}'s count: {line}{hint}")
    # A timed ab forgets the requests that are unanswered when it ends.
    for clients, done, overall, answered in AB_MEANS.findall(output):
        is_long = int(done) > FEWEST_ROUNDS * int(clients)
        if is_long and float(overall) > STARVED * (int(answered) + 1):
            raise InvalidRunError(
                f"most of ab's connections starved: a request took {overall} ms on average, "
                f"but those that were answered took {answered} ms"
            )
