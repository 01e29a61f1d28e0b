"""The rules for steady windows, on made-up counts."""

from collections import Counter

import pytest

from flexlab.backends.cyclesim import CycleSim
from flexlab.backends.simulated import Traffic
from flexlab.model import hardware
from flexlab.run import plan, windowed, windows
from flexlab.run.windows import Window
from flexlab.workloads.base import InvalidRunError, Trial
from flexlab.workloads.servers.apache import Apache
from flexlab.workloads.servers.mariadb import MariaDb
from flexlab.workloads.servers.memcached import Memcached

REQUESTS, CYCLES = 2000, 20_000


def window(replies=2 * REQUESTS, faults=0, cycles=CYCLES):
    """The server writes twice for a reply, and idles for a fifth of the time."""
    each = {"elapsed_cycles": cycles, "user_cycles": 0.3 * cycles, "kernel_cycles": 0.5 * cycles}
    each |= {"user_instructions": 5000, "kernel_instructions": 9000, "traps": 2, "tls_traps": 0}
    core = Counter({name: round(count * REQUESTS) for name, count in each.items()})
    return Window(Traffic(REQUESTS, replies, faults), [[core]])


def record(*taken, open_loop=False):
    trial = Trial("epoll", {"concurrency": 250}, 1, None, None)
    return windows.measurement(trial, list(taken), Traffic(10_000, 20_000, 0), 1, open_loop)


def test_windows_give_the_figures_and_the_observations():
    found = record(window(cycles=19_000), window(cycles=21_000))
    assert [each["cycles_per_op"] for each in found.windows] == [19_000, 21_000]
    per_s = hardware.load().ghz * 1e9 / CYCLES
    expected = {
        "cycles_per_op": CYCLES,
        "busy_cycles_per_op": 0.8 * CYCLES,
        "server_idle": 0.2,
        "ops_per_s": per_s,
        "latency_mean_us": 250 / per_s * 1e6,
        "kernel_ipc": 0.9,
        "server_replies": 2 * REQUESTS,
    }
    assert {name: found.metrics[name] for name in expected} == pytest.approx(expected)


@pytest.mark.parametrize("share", [0.63, 0.975, 1.025])
def test_a_window_whose_counts_disagree_is_invalid(share):
    with pytest.raises(InvalidRunError, match=f"counted 2000 .* the server {2000 * share:.0f}"):
        record(window(), window(replies=round(2 * REQUESTS * share)))
    assert record(window(), window(replies=round(2 * REQUESTS * 1.015))).windows


@pytest.mark.parametrize(("size", "writes"), [(1024, 2), (512_000, 2.1)])
def test_a_large_replys_writes_are_counted_where_time_is_modelled(size, writes):
    taken, whole = [window(replies=4200)] * 2, Traffic(10_000, 20_000, 0)
    traffic = windowed.typical_traffic(Apache({"document_bytes": size}).load, taken, whole, 10_000)
    assert traffic.replies / traffic.requests == writes


class Batching:
    """It has replied only to whole batches of what was asked."""

    growth = 3

    def __init__(self, batch):
        self.batch, self.asked = batch, 20_000

    def traffic(self):
        return Traffic(self.asked, 2 * (self.asked - self.asked % self.batch), 0)

    def count(self, requests, load):
        core = Counter(elapsed_cycles=CYCLES * (requests - self.asked))
        self.asked = requests
        return [[core]]

    def finished(self):
        return False


@pytest.mark.parametrize(
    ("batch", "requests"), [(1, 2048), (20, 2048), (160, 13 * 160), (1250, 2512)]
)
def test_a_window_grows_until_it_ends_between_batches(batch, requests):
    server = Batching(batch)
    lengths = windows.Lengths(skipped=0, warm=0, window=2048, last=0, spare=256)
    taken = windows.take_one(server, server, Traffic(0, 0, 0), lengths)
    assert taken.traffic.requests == requests
    assert taken.estimates == [[Counter(elapsed_cycles=CYCLES * requests)]]


@pytest.mark.parametrize(("behind", "faults"), [(100, 0), (0, 2000)])
@pytest.mark.parametrize(("retakes", "is_steady"), [(0, False), (1, True)])
def test_a_window_that_began_badly_is_taken_again(retakes, is_steady, behind, faults):
    class Emptied(Batching):
        """It falls behind, or takes its page faults, just after counting begins."""

        def skip(self, requests, load):
            pass

        warm = skip

        def traffic(self):
            begun = self.asked > 20_000
            return Traffic(self.asked, self.asked - behind * begun, faults * begun)

    server = Emptied(1)
    lengths = windows.Lengths(0, 0, window=2048, last=0, spare=256, retakes=retakes)
    taken = windows.take(server, server, Traffic(0, 0, 0), lengths, count=2, spare=0)
    assert len(taken) == 2
    assert (not windows.unsteadiness(taken, Traffic(1, 1, 0))) == is_steady


def test_an_overloaded_server_is_credited_only_with_its_replies():
    assert record(window(replies=REQUESTS), open_loop=True).metrics["cycles_per_op"] == 2 * CYCLES


def test_first_touches_make_a_run_invalid_and_steady_faults_do_not():
    with pytest.raises(InvalidRunError, match="touched for the first time"):
        record(window(faults=REQUESTS), window(), window())
    assert record(window(faults=REQUESTS), window(faults=REQUESTS)).windows


@pytest.mark.parametrize("concurrency", [1, 7, 256, 1024])
@pytest.mark.parametrize("kind", [Apache, MariaDb, Memcached])
def test_a_window_has_eight_requests_a_connection_and_whole_mixes(kind, concurrency):
    load = kind({}).load
    lengths = windows.Lengths.of(load, {"concurrency": concurrency}, seconds=0.01)
    # memcached's mix has one set in ten, and MariaDB's transaction twenty queries.
    assert lengths.window == concurrency * {Apache: 8, Memcached: 10, MariaDb: 20}[kind]
    assert lengths.skipped >= concurrency * load.writes_per_op


@pytest.mark.parametrize(
    ("point", "throttled"),
    [
        ({"concurrency": 1}, False),
        ({"concurrency": 256}, True),
        ({"concurrency": 256, "throttle": "off"}, False),
    ],
)
def test_the_throttle_is_off_where_latency_sets_the_pace(point, throttled):
    server, _ = plan._specs(Apache({}), {"cores": 1, "mitigations": "off"} | point, CycleSim)
    assert server.throttled == throttled


@pytest.mark.parametrize("concurrency", [1, 16, 256])
def test_mariadb_settles_and_warms_up_in_whole_transactions_at_any_concurrency(concurrency):
    lengths = windows.Lengths.of(MariaDb({}).load, {"concurrency": concurrency}, seconds=1)
    assert (lengths.skipped, lengths.warm) == (256 * 20, 32 * 20)


def test_threads_beyond_the_connections_have_longer_to_touch_their_stacks():
    load = Apache({"keep_alive": False}).load

    def skipped(threads):
        return windows.Lengths.of(load, {"concurrency": 1024}, 1, threads).skipped

    assert skipped(16) == skipped(1024) == 2048
    assert skipped(2048) >= 6 * 2048
