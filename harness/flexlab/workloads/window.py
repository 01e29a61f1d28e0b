"""Measures a server on a machine that counts cycles, and is too slow for a timed run.

One load runs from start to end. The measured window is a stretch in the middle, so neither the
opening of connections nor the last stragglers are in it.
"""

import math
import signal
from collections import Counter
from dataclasses import replace
from typing import TYPE_CHECKING

from flexlab.backends.base import Job
from flexlab.workloads import counters
from flexlab.workloads.base import InvalidRunError, Trial

if TYPE_CHECKING:
    from flexlab.workloads.server import ServerWorkload

# Or one round, if that has fewer.
REQUESTS_PER_PROFILE_SECOND = 250
# A batching server answers every connection in turn. Windows of whole rounds begin and end at
# the same point of that cycle.
SHORTEST_ROUND = 64
FAST_ROUNDS, LAST_ROUNDS = 2, 1
# An open loop offers its whole rate only once its first clients have begun to leave.
OPEN_LOOP_FAST_ROUNDS = 4
# The fast CPU has warmed the caches. This much of a round trains the predictor and fills the TLB.
WARM_SHARE = 8
GATE = ["env", "LD_PRELOAD=libflexlab-gate.so"]


def _await(trial: Trial, load: Job, argv: list[str], messages: int) -> int:
    if (sent := trial.client.await_messages(messages, load)) < messages:
        trial.record(argv, load.wait())
        raise InvalidRunError(f"the load ended after {sent} of {messages} messages")
    return sent


def _end_load(workload: "ServerWorkload", trial: Trial, load: Job, argv: list[str]) -> str:
    """The requests after the window only keep the load up, and simulating them takes minutes."""
    if workload.status_when_interrupted is None or load.finished():
        return trial.record(argv, load.wait())
    load.signal(signal.SIGINT)
    if (result := load.wait()).status == workload.status_when_interrupted:
        result = replace(result, status=0)
    return trial.record(argv, result)


def measure(workload: "ServerWorkload", trial: Trial) -> None:
    concurrency = int(trial.params.get("concurrency", 4 * SHORTEST_ROUND))
    size = math.ceil(SHORTEST_ROUND / concurrency) * concurrency
    turn = min(size, workload.longest_round or size)
    rounds = math.ceil(trial.seconds * min(REQUESTS_PER_PROFILE_SECOND / turn, 1))
    fast = (OPEN_LOOP_FAST_ROUNDS if workload.open_loop else FAST_ROUNDS) * size
    warm, counted = turn // WARM_SHARE, rounds * turn
    requests = fast + warm + counted + LAST_ROUNDS * size
    each = workload.messages_per_op

    workload.prepare(trial)
    argv = workload.counted_load_command(trial, requests)
    held = trial.client.start_ready(argv[0], GATE + argv) if workload.load_starts_slowly else None
    with workload.serving(trial):
        before, started = counters.read(trial.server), trial.server.now()
        sent = trial.client.messages()
        load = held or trial.client.start(argv)
        load.write(b"\n")

        sent = _await(trial, load, argv, sent + fast * each)
        trial.server.mark("warm")
        first = _await(trial, load, argv, sent + warm * each)
        began = trial.server.now()
        trial.server.mark("count")
        last = _await(trial, load, argv, first + counted * each)
        elapsed = trial.server.now() - began
        trial.server.mark("off")

        output = _end_load(workload, trial, load, argv)
        counts, loaded_s = counters.read(trial.server) - before, trial.server.now() - started
        workload.check_server(trial)

    # Only to check the replies: the load generator's own figures take in the fast CPU's stretch.
    whole = replace(trial, metrics={})
    workload.read_load(whole, output)
    served = int(whole.metrics["ops"])
    may_wait = requests // 2 if workload.open_loop else size
    if served < fast + counted - may_wait:
        raise InvalidRunError(f"only {served} of {requests} requests were served")

    ops = (last - first) / each
    trial.metrics |= counters.to_metrics(counts, served) | {"ops": ops, "ops_per_s": ops / elapsed}
    trial.metrics["spin_share"] = counts["spin_ns"] / 1e9 / loaded_s
    trial.add_tallies(None)
    _derive(trial, ops)
    _add_calls(trial, counts, served, complete=workload.status_when_interrupted is None)
    counters.check_flexsc_use(trial, counts, served // workload.ops_per_call)


def _derive(trial: Trial, ops: float) -> None:
    metrics = trial.metrics
    cycles = metrics["elapsed_cycles"]
    user, kernel = metrics["user_cycles"] / cycles, metrics["kernel_cycles"] / cycles
    metrics |= {
        "cycles_per_op": cycles / ops,
        "server_user": user,
        "server_kernel": kernel,
        "server_idle": max(1 - user - kernel, 0),
        "traps_per_op": metrics["traps"] / ops,
        "tls_traps_per_op": metrics["tls_traps"] / ops,
    }


def _add_calls(trial: Trial, counts: Counter[str], served: int, complete: bool) -> None:
    """After an interrupted load, the kernel's counts take in requests that were not answered."""
    metrics = trial.metrics
    if not complete:
        del metrics["socket_traps"]
        if counts["posted"]:
            return
    posted = (counts["posted"] - counts["waits"]) / served
    metrics["calls_per_op"] = metrics["traps_per_op"] - metrics["tls_traps_per_op"] + posted
    for mode in ("user", "kernel"):
        per_op = metrics[f"{mode}_instructions_per_op"]
        metrics[f"{mode}_instructions_per_call"] = per_op / metrics["calls_per_op"]
