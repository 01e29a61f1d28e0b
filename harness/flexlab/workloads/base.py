"""What the runner asks of a workload."""

import re
import shlex
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Set
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar

from flexlab import profiles, tallies, variants
from flexlab.backends.base import DEFAULT_TIMEOUT_S, Machine, Result, Spec
from flexlab.backends.simulated import Simulated
from flexlab.errors import FlexlabError
from flexlab.experiment import Params
from flexlab.hardware import Hardware
from flexlab.hardware import load as load_hardware
from flexlab.records import Metrics
from flexlab.tomlfile import Table

THREADED_VARIANTS = ("sync", "flexsc", "flexsc-paper")
LAST_LINES, LAST_CHARACTERS = 3, 400
ACCOUNT = re.compile(r"flexsc-\w+: .* post(ed)? nothing: ")
# A launcher's own account of the run. Any user may write it, since servers give up root.
STATS = "/tmp/flexlab-stats"
WITH_STATS = ["sh", "-c", 'install -m 666 /dev/null "$0" && exec env FLEXSC_STATS="$0" "$@"', STATS]


class InvalidRunError(FlexlabError):
    """The run finished, but its figures must not be used."""


def last_words(result: Result) -> str:
    """Its last lines, as one. A launcher's account of it comes after its own."""
    for text in (result.stderr, result.stdout):
        lines = [line.strip() for line in text.splitlines() if not ACCOUNT.match(line)]
        if lines := list(filter(None, lines)):
            return " | ".join(lines[-LAST_LINES:])[-LAST_CHARACTERS:]
    return "it printed nothing"


@dataclass
class Trial:
    """One run. The workload adds to `metrics` and `log` as it goes, so an invalid run has both."""

    variant: str
    params: Params
    seconds: float
    server: Machine
    client: Machine  # the server itself, unless the workload needs a client
    metrics: Metrics = field(default_factory=dict)
    log: list[str] = field(default_factory=list)
    counter_notes: list[str] = field(default_factory=list)
    # The machine that is simulated, or whose caches a microbenchmark should assume.
    hardware: Hardware = field(default_factory=load_hardware)
    # Each is one observation for intervals. `metrics` is of them all together.
    windows: list[Metrics] | None = None
    # The profile's, or else the machine's own number.
    windows_wanted: int | None = None
    # Why the figures may not mean what they seem to, though the run is valid.
    flags: list[str] = field(default_factory=list)
    # Whether the server's launcher writes to STATS.
    keeps_stats: bool = False
    trapped: dict[str, float] = field(default_factory=dict)
    why_not: str = ""

    @property
    def uses_flexsc(self) -> bool:
        return variants.get(self.variant).uses_flexsc

    def record(self, argv: list[str], result: Result) -> str:
        """Logs a finished command, and returns its output if it succeeded."""
        self.log.append(f"$ {shlex.join(argv)}\n{result.stdout}{result.stderr}")
        if result.status:
            words = last_words(result)
            raise InvalidRunError(f"`{shlex.join(argv)}` exited with {result.status}: {words}")
        return result.stdout

    def usual_limit_s(self, extra_s: float = 0) -> float:
        return DEFAULT_TIMEOUT_S + 2 * self.seconds + extra_s

    def run(self, machine: Machine, argv: list[str], extra_s: float = 0) -> str:
        return self.run_within(machine, argv, self.usual_limit_s(extra_s))

    def run_within(self, machine: Machine, argv: list[str], limit_s: float) -> str:
        return self.record(argv, machine.run(*argv, timeout=limit_s, check=False))

    def add_profile(self) -> None:
        """Ask while the measured programs still run, so that their functions can be named."""
        if isinstance(self.server, Simulated) and (profile := self.server.take_profile()):
            self.log.append(profiles.as_text(profile))
            self.metrics |= profiles.overheads(profile)

    def add_tallies(self, calls: int | None) -> Counter[str]:
        """Adds and returns what the machine counted. The region had `calls` system calls."""
        cores = self.server.take_tallies()
        self.counter_notes = list(self.server.counter_notes)
        self.log.extend(filter(None, [self.server.counter_output]))
        if not cores:
            return Counter()
        self.log.append(tallies.as_text(cores))
        self.add_profile()
        self.metrics |= tallies.to_metrics(cores)
        if not self.metrics.get("user_instructions"):
            raise InvalidRunError("no mark began a region to measure")
        for mode in tallies.MODES:
            for unit, count in (("op", self.metrics.get("ops")), ("call", calls)):
                if count and (instructions := self.metrics.get(f"{mode}_instructions")) is not None:
                    self.metrics[f"{mode}_instructions_per_{unit}"] = instructions / count
        return tallies.total(cores)


class BaseWorkload(ABC):
    """What the runner needs in order to plan. A Workload or a ServerWorkload can be measured."""

    variants: ClassVar[tuple[str, ...]]
    params: ClassVar[frozenset[str]] = frozenset()  # beyond cores and mitigations
    optional_params: ClassVar[frozenset[str]] = frozenset()
    # Whether it takes sweeps and variants of the user's own naming. `check_point` judges them.
    takes_own_names: ClassVar[bool] = False
    needs_client: ClassVar[bool] = False
    # Whether an emulated server has to be slowed for an emulated client to saturate it.
    outruns_client: ClassVar[bool] = True
    needs_cycles: ClassVar[bool] = False
    # Whether a run may leave processes behind, so that no later run can use its machines.
    needs_fresh_machines: ClassVar[bool] = False
    # About how long a quick run takes where cycles are simulated.
    simulated_s: ClassVar[float] = 45

    settings: Table

    def __init__(self, settings: dict[str, Any]) -> None:
        self.settings = Table.model_validate(settings)

    @property
    def memory_mb(self) -> int:
        return Spec.memory_mb

    @property
    def packages(self) -> tuple[str, ...]:
        """Debian's, beyond those that every guest has."""
        return ()

    def memory_mb_at(self, point: Params) -> int:
        return self.memory_mb

    def memory_mb_at_speed(self, point: Params) -> int:
        """In real time, a run makes thousands of times as many requests."""
        return self.memory_mb_at(point)

    def simulated_s_at(self, point: Params) -> float:
        return self.simulated_s

    @property
    def setup(self) -> str:
        """What must be the same for two runs to be repeats."""
        return self.settings.model_dump_json()

    def defaults_beside(self, swept: Set[str]) -> str:
        """What it chooses for the parameters that are not swept. That must be the same too."""
        return ""

    def at(self, point: Params) -> "BaseWorkload":
        """The workload that runs at this point, if this one stands for several."""
        return self

    def find_files(self, directory: Path) -> None:  # noqa: B027
        """Finds, from the experiment's directory, any files that the settings name."""

    def check_point(self, variant: str, point: Params) -> None:  # noqa: B027
        """Raises FlexlabError for what `variants` and `params` cannot rule out."""

    @abstractmethod
    def estimate_s(self, seconds: float) -> float:
        """How long a run takes that measures for `seconds`."""


class Workload(BaseWorkload):
    """One that measures itself, on one machine."""

    @abstractmethod
    def measure(self, trial: Trial) -> None:
        """Raises InvalidRunError if the replies were wrong or FlexSC was not used."""


def number(pattern: str, output: str) -> float:
    """The first group of the first line that matches."""
    if not (match := re.search(pattern, output, re.MULTILINE)):
        raise InvalidRunError(f"the tool's output has no line that matches {pattern!r}")
    return float(match[1])


def _as_published(trial: Trial) -> list[str]:
    """System calls get every core but the first, from the last down."""
    cores = trial.server.spec.cores
    parking = f"FLEXSC_PARK={int(trial.variant != 'flexsc-paper')}"
    return [parking, *([f"FLEXSC_CORES={cores - 1}-1"] if cores > 1 else [])]


def placement(trial: Trial) -> list[str]:
    """The start of a command that runs a libflexsc program on the first core."""
    return ["taskset", "-c", "0", "env", *_as_published(trial)]


def runs_remotely(trial: Trial, switches: Set[str]) -> bool:
    """Whether one loop has the first core, and its calls the others. If not, each runs its own."""
    return trial.variant == "flexsc-paper" or "remote" in switches


def threads_launcher(trial: Trial) -> list[str]:
    """The start of a command that runs a threaded program.

    `flexsc` has the library's defaults, in which each core runs its own calls.
    """
    if not trial.uses_flexsc:
        return []
    trial.keeps_stats = True
    variables = _as_published(trial) if trial.variant == "flexsc-paper" else []
    if "pages" in trial.params:
        variables.append(f"FLEXSC_PAGES={trial.params['pages']}")
    # On the papers' processor, only the LDT switches TLS without a trap. A backend may rule it out.
    chosen = "FLEXSC_TLS=" in trial.server.read("/proc/cmdline")
    if not chosen and "fsgsbase" not in trial.server.read("/proc/cpuinfo"):
        variables.append("FLEXSC_TLS=ldt")
    return [*WITH_STATS, "FLEXSC_REQUIRE=1", *variables, "flexsc-threads"]


def launcher_for(trial: Trial) -> list[str]:
    """By the variant's name, which may go on after that of a launcher."""
    on_sockets = trial.variant.startswith(variants.SOCKETS)
    return sockets_launcher(trial) if on_sockets else threads_launcher(trial)


def sockets_launcher(trial: Trial) -> list[str]:
    """The start of a command that runs a program on exposed sockets."""
    if not trial.uses_flexsc:
        return []
    trial.keeps_stats = True
    return [*WITH_STATS, "FLEXSC_REQUIRE=1", "flexsc-sockets"]
