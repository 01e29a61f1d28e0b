"""`flexlab try`: writes an experiment for a user's program, runs it, and gives the answer."""

import os
import re
import shlex
import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import tomli_w

from flexlab import backends, ui, variants, workloads
from flexlab.analysis.gathering import gather
from flexlab.backends import transfer
from flexlab.backends.host import Host
from flexlab.build import build_guest
from flexlab.errors import FlexlabError
from flexlab.model import hardware
from flexlab.model.experiment import FORMAT, parse
from flexlab.paths import write_atomically
from flexlab.report.answer import answer
from flexlab.run import catalogue, machines, runner, session
from flexlab.workloads.own.base import split

FILE = "experiment.toml"
# Each repeat is a fresh start of the program. Runs on the host are quicker, and vary more.
REPEATS, REPEATS_ON_HOST = 3, 7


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


def _is_here(program: str) -> bool:
    """Whether the program is on this machine, or is a relative path to a file from --put."""
    return program.startswith("./") or bool(shutil.which(program, path=Host.PATH))


def _experiment(request: Request, out: Path, on_host: bool) -> dict[str, Any]:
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
            settings[name] = split(served[name])
        except ValueError as error:
            raise FlexlabError(f"--{name}: {error}") from None
    programs = [request.command[0], *settings.get("load", [])[:1]]
    if on_host and not request.packages and all(map(_is_here, programs)):
        ui.say("Using this machine's own programs. With --package, it would be Debian 12's.")
        settings["host_files"] = True
    launched = [variants.USER] if on_host else [variants.OURS, variants.SOCKETS]
    return {
        "format": FORMAT,
        "id": request.name,
        "title": request.title,
        "workload": "server" if served else "command",
        "variants": ["sync", *launched],
        "sweeps": {"cores": request.cores},
        "figure": {"metrics": ["ops_per_s", "cpu_ns_per_op" if on_host else "traps_per_op"]},
        "settings": settings,
        "profiles": {"quick": {"repeats": REPEATS_ON_HOST if on_host else REPEATS, "seconds": 1}},
    }


def _save(path: Path, text: bytes) -> None:
    """Writes the file. A different old one is kept as a backup, since it may hold edits."""
    if path.exists() and path.read_bytes() != text:
        numbered = (path.with_name(f"{path.name}.~{n}~") for n in range(1, 1 << 30))
        path.rename(next(each for each in numbered if not each.exists()))
    write_atomically(path, text)


def run(
    request: Request, backend: str, out: Path | None, machine: str, jobs: int | None
) -> tuple[str, bool]:
    """Returns the text to print, and whether the run without FlexSC was valid."""
    out, modelled = out or Path("out") / request.name, machines.load(machine)
    data = _experiment(request, out, backend == Host.name)
    out.mkdir(parents=True, exist_ok=True)
    experiment = parse(data, out / FILE)
    packages = workloads.create(experiment, "quick").packages
    _save(out / FILE, tomli_w.dumps(data).encode())

    options = ("--machine", machine) * (machine != hardware.DEFAULT)
    if backend == backends.AUTO:
        simulated = options or jobs
        backend = (
            "cyclesim" if simulated else backends.kvm_or("cyclesim", build_guest(packages=packages))
        )
    plan = runner.Plan([experiment], "quick", out, modelled, jobs, options=options)
    session.run(plan, session.Machinery(backend))

    ours = [
        s for s in gather([out])[0] if (s.name, s.backend, s.label) == (request.name, backend, None)
    ]
    title = backends.kind_of(backend).as_modelled(modelled).title
    section = next(s for s in ours if s.machine.get("title", title) == title)
    point = catalogue.form_on(experiment, backend).all_points()[0]
    again = shlex.join(["flexlab", "run", str(out / FILE), "--backend", backend, *options])
    text = f"{answer(section, point)}\n\nTo repeat or change it: {again}"
    return text, bool(section.valid(section.baseline, point))
