"""`flexlab run`: records, resuming, and runs that must not count."""

import json
import signal
import subprocess
import time
from contextlib import contextmanager
from pathlib import Path

import psutil
import pytest
from guests import FLEXLAB

from flexlab.backends.qemu import Tcg
from flexlab.model.records import Records
from flexlab.run import catalogue, runner
from flexlab.workloads.base import Trial
from flexlab.workloads.micro.calls import ModeSwitch

EXPERIMENT = """
workload = "null-call"
variants = ["sync", "flexsc", "io_uring"]
sweeps = { batch = 64 }
profiles.quick = { repeats = 3, seconds = 0.1 }
figure = { x = "batch", metrics = ["ns_per_call"] }
"""


@pytest.fixture
def experiment(tmp_path, guest):
    path = tmp_path / "tiny.toml"
    path.write_text(EXPERIMENT)
    return path


def lines(directory):
    path = directory / "samples.jsonl"
    return path.read_text().splitlines() if path.exists() else []


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except (FileNotFoundError, ProcessLookupError):
        return False


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def children(pid):
    listing = subprocess.run(["pgrep", "-P", str(pid)], capture_output=True, text=True, check=True)
    return listing.stdout.split()


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGHUP, signal.SIGKILL])
def test_an_interrupted_run_leaves_no_qemu_and_resumes(flexlab, experiment, tmp_path, number):
    out = tmp_path / "out dir"
    with subprocess.Popen(
        [*FLEXLAB, "run", experiment, "--out", out],
        preexec_fn=lambda: [
            signal.signal(n, signal.SIG_DFL) for n in (signal.SIGINT, signal.SIGHUP)
        ],
    ) as process:
        wait_until(lambda: len(lines(out)) >= 2)
        (qemu,) = children(process.pid)
        process.send_signal(number)
    assert process.returncode != 0
    wait_until(lambda: not is_running(qemu))

    kept = lines(out)
    assert len(kept) < 9
    with (out / "samples.jsonl").open("a") as file:
        file.write('{"format": 1, "experi')
    assert flexlab("run", experiment, "--out", out).returncode == 0
    assert lines(out)[: len(kept)] == kept

    samples = [json.loads(line) for line in lines(out)]
    assert len({(s["variant"], s["repeat"]) for s in samples if s["valid"]}) == len(samples) == 9
    assert [s["variant"] for s in samples[:4]] == ["sync", "flexsc", "io_uring", "flexsc"]
    for sample in samples:
        metrics = sample["metrics"]
        assert (metrics["posted_calls"] >= metrics["ops"]) == (sample["variant"] == "flexsc")
        assert (metrics["trapped_calls"] >= metrics["ops"]) == (sample["variant"] == "sync")
        assert "flexbench" in (out / sample["raw"]).read_text()
        assert json.loads((out / sample["provenance"]).read_text())["kernel_version"][:4] == "6.12"

    assert "9 of 9 runs" in flexlab("run", experiment, "--out", out).stderr
    assert len(lines(out)) == 9
    assert flexlab("report", out).returncode == 0


def test_a_signal_ends_simulations_that_run_side_by_side(experiment, tmp_path):
    experiment.write_text(EXPERIMENT.replace("0.1", "3000"))
    argv = [*FLEXLAB, "run", experiment, "--out", tmp_path, "--backend", "cachesim", "--jobs", "2"]
    with subprocess.Popen(argv) as process:
        parent = psutil.Process(process.pid)
        wait_until(lambda: sum("qemu" in child.name() for child in parent.children()) == 2)
        guests = parent.children()
        process.terminate()
        assert process.wait(60) == 128 + signal.SIGTERM
    assert not any(is_running(each.pid) for each in guests)


def sabotaged(guest, script):
    class Sabotaged(Tcg):
        @contextmanager
        def boot(self, spec):
            with super().boot(spec) as machine:
                machine.run("sh", "-c", script)
                yield machine

    return Sabotaged(guest)


FALL_BACK = """cat >/usr/local/bin/flexbench <<'END' && chmod +x /usr/local/bin/flexbench
#!/bin/sh
exec /usr/bin/flexbench sync "$2" "$3"
END"""


@pytest.mark.parametrize(
    ("script", "reason"),
    [(FALL_BACK, "FlexSC ran 0 calls"), ("echo '<4>BUG: for a test' >/dev/kmsg", "kernel warning")],
    ids=["fallback", "warning"],
)
def test_a_doubtful_run_is_kept_as_invalid(guest, experiment, tmp_path, script, reason):
    experiment.write_text(
        EXPERIMENT.replace('"sync", ', "").replace(', "io_uring"', "").replace("= 3", "= 1")
    )
    plan = runner.Plan(catalogue.resolve([str(experiment)]), "quick", tmp_path)
    assert runner.run(plan, lambda _: sabotaged(guest, script)) == 1
    (sample,) = Records(tmp_path).samples()
    assert not sample.valid
    assert reason in sample.reason


def test_modeswitch_traps_for_each_call(machine):
    trial = Trial("sync", {}, 0.1, machine, machine)
    metrics = ModeSwitch({}).measure(trial).metrics
    assert metrics["trapped_calls"] >= metrics["ops"] > 0
    assert {"entry_cycles", "exit_cycles", "cycles_per_op"} <= set(metrics)
