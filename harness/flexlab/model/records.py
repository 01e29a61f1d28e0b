"""A run's directory: samples.jsonl, with raw output, provenance and experiments beside it."""

import fcntl
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, ConfigDict

from flexlab import ui
from flexlab.abilities import Abilities
from flexlab.errors import FlexlabError
from flexlab.model import hardware
from flexlab.model.caveats import Caveat
from flexlab.model.experiment import Experiment, Params, parse
from flexlab.model.tomlfile import Model, decode, validated
from flexlab.paths import write_atomically

FORMAT = 1
SAMPLES = "samples.jsonl"
SETUPS = "setups.json"
# Far above any count, and far enough below the largest float for squares and ratios.
LARGEST = 1e30
# This metric is recorded by a load that does not check its replies.
REPLY_BYTES = "reply_bytes_per_op"

Metrics = dict[str, int | float]


def _check_sizes(values: dict[str, Any]) -> dict[str, Any]:
    for name, value in values.items():
        if not isinstance(value, str) and value and not 1 / LARGEST < abs(value) < LARGEST:
            raise ValueError(f"{name} is out of range")
    return values


Sized = AfterValidator(_check_sizes)


class Sample(BaseModel):
    """One run. Fields may be added, so unknown ones are kept."""

    model_config = ConfigDict(extra="allow", allow_inf_nan=False)

    format: int = FORMAT
    experiment: str
    backend: str
    variant: str
    params: Annotated[Params, Sized] = {}
    repeat: int = 0
    # Names the build, so that two can share a report.
    label: str | None = None
    valid: bool
    reason: str | None = None
    metrics: Annotated[Metrics, Sized] = {}
    # Each window is one observation for intervals. `metrics` covers them all together.
    windows: list[Annotated[Metrics, Sized]] | None = None
    caveats: list[Caveat] | None = None
    # The texts of the caveats that spoil a comparison, and of the one that says why FlexSC did
    # little.
    flags: list[str] = []
    why_not: str | None = None
    # Which hardware counters were missing, and whether they were multiplexed.
    counters: list[str] | None = None
    # A real server's state after the run: its CPUs, where interrupts went, and its clock rate.
    state: dict[str, list[int] | float] | None = None
    # How often each system call trapped, per operation.
    trapped: dict[str, float] | None = None
    # Whether the workload is known to repeat, so that one run's windows can give an interval.
    repeatable: bool | None = None
    # The full description of the simulated machine, if the point chose or changed it.
    machine: dict[str, Any] | None = None
    # A hash of the guest, the workload's settings and the run length. Only samples that share
    # it are repeats of one another.
    setup: str = ""
    # The experiment that made the run, if this one only shares it.
    shared_from: str | None = None
    started: str | None = None
    # How long the run took on the host, without booting.
    host_seconds: float | None = None
    # Paths within the directory.
    raw: str | None = None
    profile: str | None = None
    provenance: str | None = None


class _Machine(BaseModel, extra="allow"):
    title: str
    trap_cycles: int | None = None


class Provenance(BaseModel, extra="allow"):
    """A provenance file. These are the parts that a report reads."""

    started: str = ""
    command: str = ""
    # The options of `flexlab run` that change what is measured.
    options: list[str] | None = None
    # The file of each of the user's own experiments, by id.
    files: dict[str, str] = {}
    commit: str = ""
    dirty: bool = False
    kernel_version: str = ""
    host: str = ""
    host_cpu: str = ""
    host_cores: int = 0
    machine: _Machine | None = None
    abilities: Abilities | None = None

    def modelled(self, able: Abilities) -> hardware.Keys:
        """Returns the simulated machine in the current format. Empty if none was simulated."""
        stored = self.machine.model_dump(exclude_unset=True) if self.machine else {}
        return stored and hardware.upgraded(stored, able)


class Setup(BaseModel):
    """What `flexlab run` was asked for, whether or not that added a sample."""

    experiment: Experiment
    backend: str
    label: str | None = None
    setup: str
    # How many samples the directory had when the set-up was asked for.
    after: int

    @property
    def key(self) -> tuple[str, str, str | None, str]:
        return self.experiment.id, self.backend, self.label, self.setup


class _Setups(BaseModel):
    setups: list[Setup] = []


def _object(text: bytes, place: object) -> dict[str, Any]:
    try:
        data = decode(json.loads, text)
    except ValueError as error:
        raise FlexlabError(f"{place} is not JSON: {error}") from None
    if not isinstance(data, dict):
        raise FlexlabError(f"{place} is not a JSON object")
    return data


def _read(model: type[Model], path: Path) -> Model:
    return validated(model, _object(path.read_bytes(), path), f"{path} is damaged")


def _is_torn(line: bytes) -> bool:
    """Whether a last line, which lacks its newline, was cut short."""
    try:
        decode(json.loads, line)
    except ValueError:
        return True
    return False


def _parse_sample(line: bytes, place: str) -> Sample:
    data = _object(line, place)
    if (version := data.get("format")) != FORMAT:
        raise FlexlabError(f"{place} has format {version!r:.20}, but this flexlab reads {FORMAT}")
    return validated(Sample, data, f"{place} is not a sample")


class Records:
    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self.path = directory / SAMPLES

    def samples(self) -> list[Sample]:
        if not self.path.is_file():
            raise FlexlabError(f"{self.directory} has no {SAMPLES}. `flexlab run` writes one.")
        lines = self.path.read_bytes().split(b"\n")
        if lines[-1].strip() and _is_torn(lines[-1]):
            ui.say(f"{self.path}: ignoring line {len(lines)}, which was cut short")
            lines.pop()
        return [
            _parse_sample(line, f"{self.path}, line {number},")
            for number, line in enumerate(lines, 1)
            if line.strip()
        ]

    @contextmanager
    def writing(self) -> Iterator[None]:
        """Keeps other writers out, and ends the file with a whole line."""
        self.directory.mkdir(parents=True, exist_ok=True)
        with self.path.open("a+b") as file:
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise FlexlabError(f"another flexlab is writing to {self.directory}") from None
            self.samples()
            content = self.path.read_bytes()
            last = content.rpartition(b"\n")[2]
            if last and _is_torn(last):
                with self.path.with_suffix(".torn").open("ab") as torn:
                    torn.write(last + b"\n")
                file.truncate(len(content) - len(last))
            elif last:
                os.write(file.fileno(), b"\n")
            yield

    def append(self, sample: Sample) -> None:
        with self.path.open("ab") as file:
            file.write(json.dumps(sample.model_dump(exclude_none=True)).encode() + b"\n")
            file.flush()
            os.fsync(file.fileno())

    def store(self, name: str, text: str) -> str:
        write_atomically(self.directory / name, text.encode())
        return name

    def store_experiment(self, experiment: Experiment) -> None:
        """Stores the experiment, so that a report needs nothing but this directory."""
        text = experiment.model_dump_json(exclude_none=True, indent=1)
        self.store(f"experiments/{experiment.id}.json", text + "\n")

    def experiments(self) -> dict[str, Experiment]:
        paths = sorted(self.directory.glob("experiments/*.json"))
        return {path.stem: parse(_object(path.read_bytes(), path), path) for path in paths}

    def setups(self) -> list[Setup]:
        """Returns the set-ups that were asked for, the latest last. Empty without the file."""
        path = self.directory / SETUPS
        return _read(_Setups, path).setups if path.exists() else []

    def store_setup(self, setup: Setup) -> None:
        setups = _Setups(setups=[*(s for s in self.setups() if s.key != setup.key), setup])
        self.store(SETUPS, setups.model_dump_json(exclude_none=True) + "\n")

    def file(self, name: str | None) -> Path | None:
        """Returns a file that a sample names, unless it is missing or outside the directory.

        Records may come from others, so their paths cannot be trusted.
        """
        if not name or not os.path.isfile(path := self.directory / name):  # noqa: PTH113
            return None
        return path if path.resolve().is_relative_to(self.directory.resolve()) else None

    def provenance(self, name: str | None) -> Provenance:
        """Reads a provenance file, or returns a blank one if there is none."""
        return _read(Provenance, path) if (path := self.file(name)) else Provenance()
