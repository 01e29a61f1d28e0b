"""What the runner asks of a workload, what it gives one, and what it gets back."""

import re
import shlex
from abc import ABC, abstractmethod
from collections.abc import Set
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar, Final, get_type_hints

from flexlab import variants
from flexlab.backends.base import DEFAULT_TIMEOUT_S, Machine, Result, Spec
from flexlab.errors import FlexlabError
from flexlab.model.caveats import Caveat
from flexlab.model.experiment import Params
from flexlab.model.hardware import Hardware
from flexlab.model.hardware import load as load_hardware
from flexlab.model.profiles import Profile
from flexlab.model.records import Metrics
from flexlab.model.tomlfile import Table, validated

THREADED_VARIANTS = ("sync", variants.OURS, variants.USER, variants.PAPER)
LAST_LINES, LAST_CHARACTERS = 3, 400
# Matches the summary that a launcher adds to its command's output, as the command exits.
ACCOUNT = re.compile(r"flexsc-\w+: ")


class InvalidRunError(FlexlabError):
    """The run finished, but its figures must not be used."""


def last_words(result: Result) -> str:
    """Joins the last lines of a command's output, preferring its own to a launcher's."""
    streams = [[*filter(str.strip, text.splitlines())] for text in (result.stderr, result.stdout)]
    own = [[line for line in lines if not ACCOUNT.match(line)] for lines in streams]
    lines = next(filter(None, own + streams), ["it printed nothing"])
    return " | ".join(map(str.strip, lines[-LAST_LINES:]))[-LAST_CHARACTERS:]


@dataclass(slots=True)
class Trial:
    """What a run is given: its point and its machines."""

    variant: Final[str]
    params: Final[Params]
    seconds: Final[float]
    server: Final[Machine]
    client: Final[Machine]  # the server itself, unless the workload needs a client
    # A workload that has only metrics to report can put them here, and return no Measurement.
    metrics: Metrics = field(default_factory=dict)
    # The commands and their output, for people to read. It outlives an invalid run.
    log: Final[list[str]] = field(default_factory=list)
    # The machine that is simulated, or whose caches a microbenchmark should assume.
    hardware: Final[Hardware] = field(default_factory=load_hardware)
    # The number of windows that the profile asks for, or None for the machine's own.
    windows_wanted: Final[int | None] = None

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


@dataclass(frozen=True)
class Measurement:
    """What a run found. `a | b` has the parts of both, with b's metrics replacing a's."""

    metrics: Metrics = field(default_factory=dict)
    # The metrics of each window. `metrics` covers them all together.
    windows: list[Metrics] = field(default_factory=list)
    caveats: list[Caveat] = field(default_factory=list)
    # How often each system call trapped, per operation.
    trapped: dict[str, float] = field(default_factory=dict)
    profile: Profile = field(default_factory=dict)

    def __or__(self, other: "Measurement") -> "Measurement":
        return Measurement(
            self.metrics | other.metrics,
            self.windows + other.windows,
            self.caveats + other.caveats,
            self.trapped | other.trapped,
            self.profile | other.profile,
        )


class BaseWorkload(ABC):
    """What the runner needs in order to plan. A Workload or a Server can be measured."""

    variants: ClassVar[tuple[str, ...]]
    params: ClassVar[frozenset[str]] = frozenset()  # beyond cores and mitigations
    optional_params: ClassVar[frozenset[str]] = frozenset()
    # Whether the workload takes sweeps and variants that the user names. `check_point` checks them.
    takes_own_names: ClassVar[bool] = False
    needs_client: ClassVar[bool] = False
    # Whether an emulated server has to be slowed for an emulated client to saturate it.
    outruns_client: ClassVar[bool] = True
    needs_cycles: ClassVar[bool] = False
    # About how long a quick run takes where cycles are simulated.
    simulated_s: ClassVar[float] = 45
    # The Debian packages that the workload needs, beyond those that every guest has.
    packages: tuple[str, ...] = ()
    # Whether the host backend runs the workload among this machine's files, not Debian 12's.
    host_files = False
    memory_mb, files_mb = Spec.memory_mb, Spec.files_mb

    # A subclass names its own kind of table here.
    settings: Table

    def __init__(self, settings: dict[str, Any]) -> None:
        table = get_type_hints(type(self))["settings"]
        self.settings = validated(table, settings, within="settings")

    @property
    def is_known(self) -> bool:
        """Whether the workload is ours, and so known to repeat and to leave no process behind."""
        return type(self).__module__.startswith("flexlab.")

    def repeats_closely(self, point: Params) -> bool:
        """Whether a simulator's windows can stand for fresh starts."""
        return self.is_known

    def counts_closes(self, point: Params) -> bool:
        """Whether each reply ends its connection, and takes a number of writes that varies."""
        return False

    def memory_mb_at_speed(self, point: Params) -> int:
        """Returns the memory needed in real time, where a run makes far more requests."""
        return self.memory_mb

    def setup(self, swept: Set[str]) -> str:
        """What must be the same for two runs to be repeats."""
        return self.settings.model_dump_json()

    def at(self, point: Params) -> "BaseWorkload":
        """The workload that runs at this point, if this one stands for several."""
        return self

    def find_files(self, directory: Path) -> None:  # noqa: B027
        """Finds, from the experiment's directory, any files that the settings name."""

    def check_point(self, variant: str, point: Params) -> None:  # noqa: B027
        """Raises FlexlabError for what `variants` and `params` cannot rule out."""

    def without_effect(self, names: Set[str], swept: Set[str]) -> set[str]:
        """Returns the experiment's keys that have no effect with these variants and sweeps."""
        posts = any(variants.get(name).uses_flexsc for name in names)
        return set() if posts or "pages" not in swept else {"sweeps.pages"}

    @abstractmethod
    def estimate_s(self, seconds: float) -> float:
        """How long a run takes that measures for `seconds`."""


class Workload(BaseWorkload):
    """A workload that measures itself, on one machine."""

    @abstractmethod
    def measure(self, trial: Trial) -> Measurement | None:
        """Raises InvalidRunError if the replies were wrong or FlexSC was not used."""


def number(pattern: str, output: str) -> float:
    """The first group of the first line that matches."""
    if not (match := re.search(pattern, output, re.MULTILINE)):
        raise InvalidRunError(f"the tool's output has no line that matches {pattern!r}")
    return float(match[1])


def on_first_core(machine: Machine) -> list[str]:
    return ["taskset", "-c", str(machine.cpus[0])]


def syscall_cores(trial: Trial, has_one_loop: bool = True) -> list[int]:
    """Returns the cores for syscall threads, from the last down. Empty on a single core.

    The first core is the program's. Our design runs calls there instead of waiting. The published
    design cannot, so that core would idle unless its syscall threads got it too. A single event
    loop keeps the core busy only when its calls have three cores, as in the ATC paper.
    """
    cpus = list(reversed(trial.server.cpus))
    is_published = not variants.get(trial.variant).parks and trial.server.spec.has_client
    shares = is_published and len(cpus) > 1 and not (has_one_loop and len(cpus) > 3)
    return cpus if shares else cpus[:-1]


def _as_variable(cores: list[int]) -> list[str]:
    return [f"FLEXSC_CORES={','.join(map(str, cores))}"] if cores else []


def placement(trial: Trial) -> list[str]:
    """The start of a command that runs a libflexsc program on the first core."""
    return [*on_first_core(trial.server), "env", *_as_variable(syscall_cores(trial))]


def threads_launcher(trial: Trial) -> list[str]:
    """The start of a command that runs an unmodified program under the variant's launcher."""
    if not (variant := variants.get(trial.variant)).uses_flexsc:
        return []
    words = [] if variant.parks else _as_variable(syscall_cores(trial, has_one_loop=False))
    words += [f"FLEXSC_PAGES={trial.params['pages']}"] if "pages" in trial.params else []
    # On the papers' processor, only the LDT switches TLS without a trap. A backend may rule it out.
    chosen = "FLEXSC_TLS=" in trial.server.read("/proc/cmdline")
    if not chosen and "fsgsbase" not in trial.server.read("/proc/cpuinfo"):
        words.append("FLEXSC_TLS=ldt")
    return ["env", "FLEXSC_REQUIRE=1", *variant.environment, *words, variant.launcher]
