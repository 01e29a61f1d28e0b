"""`flexlab try`: writes an experiment for a user's program, runs it, and gives the answer."""

import os
import re
import shlex
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import tomli_w

from flexlab import backends, provenance, runner, transfer, workloads
from flexlab.backends.base import Options
from flexlab.build import build_guest
from flexlab.errors import FlexlabError
from flexlab.experiment import FORMAT, parse
from flexlab.paths import write_atomically
from flexlab.records import Records
from flexlab.report.answer import answer
from flexlab.variants import OURS, SOCKETS
from flexlab.workloads import own

FILE = "experiment.toml"
REPEATS = 3


@dataclass(frozen=True)
class Request:
    title: str
    command: list[str]
    # The settings that only a server has.
    served: dict[str, Any]
    packages: list[str]
    files: list[Path]
    cores: int

    @property
    def name(self) -> str:
        return "try-" + re.sub(r"[^a-z0-9_.-]+", "-", self.title.lower())[:60]


def _experiment(request: Request, out: Path) -> dict[str, Any]:
    served = request.served
    if served and (missing := {"port", "load"} - served.keys()):
        raise FlexlabError(f"a server needs --{min(missing)} too")
    transfer.check(request.files, "--put")
    settings = {
        "packages": request.packages,
        "files": [os.path.relpath(path.absolute(), out.resolve()) for path in request.files],
        "command": request.command,
        **(served or {"must_post": False}),
    }
    for name in {"load", "prepare", "ready", "check"} & served.keys():
        try:
            settings[name] = own.split(served[name])
        except ValueError as error:
            raise FlexlabError(f"--{name}: {error}") from None
    return {
        "format": FORMAT,
        "id": request.name,
        "title": request.title,
        "workload": "server" if served else "command",
        "variants": ["sync", OURS, SOCKETS],
        "sweeps": {"cores": request.cores},
        "figure": {"metrics": ["ops_per_s", "traps_per_op"]},
        "settings": settings,
        "profiles": {"quick": {"repeats": REPEATS, "seconds": 1}},
    }


def _save(path: Path, text: bytes) -> None:
    """The user may have edited the last one."""
    if path.exists() and path.read_bytes() != text:
        numbered = (path.with_name(f"{path.name}.~{n}~") for n in range(1, 1 << 30))
        path.rename(next(each for each in numbered if not each.exists()))
    write_atomically(path, text)


def run(request: Request, backend_name: str, out: Path | None) -> tuple[str, bool]:
    """Returns the answer, and whether the plain run gave one."""
    out = out or Path("out") / request.name
    data = _experiment(request, out)
    out.mkdir(parents=True, exist_ok=True)
    experiment = parse(data, out / FILE)
    packages = workloads.create(experiment, "quick").packages
    _save(out / FILE, tomli_w.dumps(data).encode())

    guest = build_guest(packages=packages)
    if backend_name == backends.AUTO:
        backend_name = backends.kvm_or("cyclesim", guest)
    backend = backends.create(backend_name, Options(lambda: guest))
    jobs = provenance.host_cores() if backend.abilities.runs_once else 1
    plan = runner.Plan([experiment], "quick", out, jobs=jobs)
    runner.run(plan, backend, guest)

    wanted = {run.setup(backend, guest) for run in runner.runs_of(experiment, "quick")}
    samples = [
        sample
        for sample in Records(out).samples()
        if (sample.experiment, sample.backend) == (experiment.id, backend.name)
        and sample.setup in wanted
        and sample.params["cores"] == request.cores
    ]
    again = shlex.join(["flexlab", "run", str(out / FILE), "--backend", backend.name])
    text = answer(experiment, samples, backend.abilities, plan.hardware)
    return f"{text}\n\nTo repeat or change it: {again}", any(
        s.valid and s.variant == "sync" for s in samples
    )
