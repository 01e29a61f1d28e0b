"""The ways to run it away from the checkout's own guest. Most take minutes, and are long tests."""

import json
import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
from guests import FLEXLAB

from flexlab.build import cache
from flexlab.paths import PROJECT

MINE = 'workload = "null-call"\nvariants = ["sync", "flexsc"]\nsweeps = { batch = [1, 64] }\n'
MINE += "profiles.quick = { repeats = 1, seconds = 0.02 }\n"
ONE_NODE_SLURM = Path(__file__).parents[1] / "programs/one_node_slurm.sh"


def run(*argv, **options):
    result = subprocess.run(argv, capture_output=True, text=True, check=False, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def build_wheel(directory):
    run(sys.executable, "-m", "pip", "wheel", "--no-deps", "-w", directory, PROJECT)
    return next(directory.glob("flexlab-*.whl"))


def test_the_wheel_carries_what_the_guest_is_built_from(tmp_path):
    with zipfile.ZipFile(build_wheel(tmp_path)) as wheel:
        modes = {entry.filename: entry.external_attr >> 16 for entry in wheel.infolist()}
    for directory in ("kernel-patches", "userspace", "guest-rootfs", "gem5-configs"):
        for path in cache.files_under(PROJECT / directory):
            mode = modes[f"flexlab/source/{path.relative_to(PROJECT)}"]
            assert mode & 0o100 == path.stat().st_mode & 0o100
    assert {"flexlab/source/LICENSE", "flexlab/source/harness/host-packages.txt"} < set(modes)
    assert {"flexlab/report/templates/report.html", "flexlab/backends/ssh/session.sh"} < set(modes)


@pytest.mark.long
@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_an_installed_flexlab_gives_a_figure(tmp_path, origin):
    source = build_wheel(tmp_path) if origin == "wheel" else f"git+{PROJECT.as_uri()}"
    run("/usr/bin/python3", "-m", "venv", tmp_path / "venv")
    run(tmp_path / "venv/bin/pip", "install", source)
    (tmp_path / "mine.toml").write_text(MINE)
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    for words in (["build"], ["run", "mine.toml", "--backend", "tcg"], ["report", "out/run"]):
        run(tmp_path / "venv/bin/flexlab", *words, cwd=tmp_path, env=environment)
    assert "flexsc" in (tmp_path / "out/run/figures/mine-tcg.svg").read_text()


@pytest.mark.long
def test_a_sweep_runs_on_slurm(guest, tmp_path):
    if os.geteuid() or not shutil.which("/usr/sbin/slurmctld"):
        pytest.skip("not run: it takes root, and Debian's slurmctld, slurmd and slurm-client")
    (tmp_path / "mine.toml").write_text(MINE)
    command = [*FLEXLAB, "run", "mine.toml", "--backend", "cachesim", "--slurm", "only"]
    # In namespaces, so that the daemons reach nothing and end with the test.
    alone = ["unshare", "--net", "--uts", "--pid", "--fork", "--kill-child", "--mount-proc"]
    run(*alone, "sh", ONE_NODE_SLURM, *command, cwd=tmp_path, timeout=1800)

    samples = list(map(json.loads, (tmp_path / "out/run/samples.jsonl").read_text().splitlines()))
    assert [sample["valid"] for sample in samples] == [True] * 4
    assert (tmp_path / "slurm/jobs").read_text().count("JobState=COMPLETED") == 4


@pytest.mark.long
def test_vng_runs_a_test_on_the_hosts_files(guest, tmp_path):
    (tmp_path / "script").write_text("test-sockets a_close_waits_behind_a_full_ring; echo $?")
    output = run(*FLEXLAB, "vng", "flexsc-sockets", "sh", "script", cwd=tmp_path, input="")
    assert output.split() == ["0"]
