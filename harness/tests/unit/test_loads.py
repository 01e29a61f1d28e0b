"""What each load generator's output says, and when it says that the work was not done."""

import pytest

from flexlab.workloads.base import InvalidRunError, Trial
from flexlab.workloads.loads import failures
from flexlab.workloads.loads.httperf import Httperf, HttperfSettings
from flexlab.workloads.loads.memcaslap import MemcachedSettings, Memcaslap

MEMCASLAP = """execute number: {asked}
Total Statistics (100 events)
   Log2 Dist:
       8:   0  50  49
      12:   1
cmd_get: 90
get_misses: 0
Run time: 0.1s Ops: 100 TPS: 1000 Net_rate: 1.0M/s
"""
HTTPERF = """Total: connections 20 requests 400 replies {replies} test-duration {seconds} s
Reply time [ms]: response 0.5 transfer 0.0
Reply status: 1xx=0 2xx={replies} 3xx=0 4xx=0 5xx=0
Net I/O: {rate} KB/s (0.1*10^6 bps)
Errors: total 0 client-timo {timeouts} socket-timo 0 connrefused 0 connreset {resets}
Errors: fd-unavail 0 addrunavail 0 ftab-full 0 other 0
"""
AB = """Concurrency Level:      16
Time taken for tests:   2.000 seconds
Complete requests:      874
Time per request:       {overall} [ms] (mean)
Time per request:       2.288 [ms] (mean, across all concurrent requests)
Waiting:        2    2   0.4      2       6
Total:          2    2   0.4      2       6
"""


def trial(**point):
    return Trial("epoll", point, 1, None, None)


def test_memcaslaps_percentiles_are_the_tops_of_its_buckets():
    found = Memcaslap(MemcachedSettings(), 1).read(
        trial(concurrency=4), MEMCASLAP.format(asked=100)
    )
    assert (found["latency_p50_below_us"], found["latency_p99_below_us"]) == (512, 1024)
    assert "latency_p99_us" not in found


def test_connections_that_memcaslap_dropped_make_the_run_invalid():
    with pytest.raises(InvalidRunError, match="got 100 of 1600 replies"):
        Memcaslap(MemcachedSettings(), 1).read(trial(concurrency=16), MEMCASLAP.format(asked=1600))


def httperf(replies=400, seconds=4, timeouts=0, resets=0):
    output = HTTPERF.format(**locals(), rate=replies / seconds)
    return Httperf(HttperfSettings(), 1).read(trial(rate=100), output)


def test_httperfs_wait_for_a_last_timeout_is_no_part_of_the_load():
    whole, short = httperf(), httperf(380, 8.8, timeouts=1)
    assert (whole["ops_per_s"], short["ops_per_s"]) == (100, 95)
    assert short["mbps"] == pytest.approx(0.95 * whole["mbps"])


def test_sessions_that_were_reset_count_as_lost():
    assert httperf(200, resets=10)["lost_sessions"] == 10


def test_connections_that_starve_under_a_timed_ab_make_the_run_invalid():
    failures.check(AB.format(overall=2.4))
    with pytest.raises(InvalidRunError, match="connections starved"):
        failures.check(AB.format(overall=36.6))
