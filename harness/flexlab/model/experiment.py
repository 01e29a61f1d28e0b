"""Experiment files: what to measure, and what the papers claim about it."""

import itertools
import math
import re
import unicodedata
from pathlib import Path
from typing import Annotated, Any, Literal, Self, get_args

from pydantic import (
    BeforeValidator,
    ConfigDict,
    Field,
    PrivateAttr,
    StrictInt,
    StrictStr,
    field_validator,
    model_validator,
)

from flexlab.abilities import Abilities
from flexlab.errors import FlexlabError, unknown
from flexlab.model.tomlfile import Table, as_list, read_toml, validated

FORMAT = 1
MAX_RUNS = 10_000
LONGEST_NAME = 80
SHIPPED = Path(__file__).parents[1] / "experiments"
NAME = rf"^[a-z0-9][a-z0-9_.-]{{0,{LONGEST_NAME - 1}}}$"

# The parameters that say what machine a point has, and so apply to every workload.
OF_MACHINE = re.compile(r"(cores|mitigations|throttle|sharing|machine(\..+)?)$")

Params = dict[str, int | str]


def varied(points: list[Params]) -> set[str]:
    return {name for point in points for name in point if point[name] != points[0].get(name)}


def _flattened(table: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    """Rejoins unquoted keys such as machine.trap_cycles, which TOML splits into tables.

    Their floats and booleans become strings, since a point holds only integers and strings.
    """
    flat = {}
    for key, value in table.items():
        if not (name := prefix + key).lower().startswith("machine"):
            flat[name] = value
        elif isinstance(value, dict):
            flat |= _flattened(value, f"{name}.")
        else:
            values = as_list(value)
            flat[name] = [str(v).lower() if isinstance(v, bool | float) else v for v in values]
    return flat


def _lower(value: object) -> object:
    return value.strip().lower() if isinstance(value, str) else value


Name = Annotated[str, BeforeValidator(_lower), Field(pattern=NAME)]
Names = Annotated[list[Name], BeforeValidator(as_list), Field(min_length=1)]
Switch = Annotated[Literal["off", "on"], BeforeValidator(_lower)]
Sharing = Annotated[Literal["none", "client", "neighbour"], BeforeValidator(_lower)]
Call = Annotated[
    Literal["null", "stat", "pread", "pwrite", "open-close", "mmap-munmap", "open-write-close"],
    BeforeValidator(_lower),
]
Axis = Literal["cores", "concurrency", "batch", "threads", "pages", "rate", "interval"]
Chart = Literal["bars", "stack", "ratios", "losses"]
# The name of any sweep. A figure's x can be one whose values are names, which have no order.
OWN_NAME = r"([a-z][a-z0-9_]{0,39}|machine(\.[a-z0-9_]+){1,2})"
Sweep = Annotated[str, BeforeValidator(_lower), Field(pattern=f"^{OWN_NAME}$")]
OwnValue = Annotated[StrictInt, Field(gt=-(2**64), lt=2**64)] | StrictStr
Values = (BeforeValidator(as_list), Field(min_length=1))


class Grid(Table):
    """Values for some parameters. It stands for every combination of them."""

    # Extra keys are the user's own parameters, for the workloads that take them.
    model_config = ConfigDict(extra="allow")
    __pydantic_extra__: dict[Sweep, Annotated[list[OwnValue], *Values]]

    cores: Annotated[list[Annotated[StrictInt, Field(ge=1, le=64)]], *Values] | None = None
    concurrency: Annotated[list[Annotated[StrictInt, Field(ge=1, le=16000)]], *Values] | None = None
    batch: Annotated[list[Annotated[StrictInt, Field(ge=1, le=4096)]], *Values] | None = None
    threads: Annotated[list[Annotated[StrictInt, Field(ge=1, le=4096)]], *Values] | None = None
    pages: Annotated[list[Annotated[StrictInt, Field(ge=1, le=1024)]], *Values] | None = None
    rate: Annotated[list[Annotated[StrictInt, Field(ge=20, le=10**6)]], *Values] | None = None
    interval: Annotated[list[Annotated[StrictInt, Field(ge=100, le=10**7)]], *Values] | None = None
    call: Annotated[list[Call], *Values] | None = None
    server: Names | None = None
    # A named setting of the server, such as "multi_accept".
    tuning: Names | None = None
    # Whether the NIC limits its rate of interrupts.
    throttle: Annotated[list[Switch], *Values] | None = None
    mitigations: Annotated[list[Switch], *Values] | None = None
    # What else runs on the server's cores, on the host backend.
    sharing: Annotated[list[Sharing], *Values] | None = None

    @model_validator(mode="before")
    @classmethod
    def _flatten(cls, data: object) -> object:
        return _flattened(data) if isinstance(data, dict) else data

    def values(self) -> dict[str, list[int | str]]:
        return self.model_dump(exclude_none=True)

    @property
    def own_names(self) -> set[str]:
        return {name for name in self.model_extra or () if not OF_MACHINE.match(name)}

    def contains(self, params: Params) -> bool:
        return all(params.get(name) in values for name, values in self.values().items())


class Profile(Table):
    repeats: Annotated[StrictInt, Field(ge=1)]
    seconds: Annotated[float, Field(gt=0, le=3600)]
    # The windows in a run where cycles are counted. The default is the backend's own number.
    windows: Annotated[StrictInt, Field(ge=1, le=100)] | None = None
    # Each grid replaces some of the experiment's sweeps. The profile runs all of their points.
    grids: Annotated[list[Grid], *Values] = [Grid()]
    # These replace the experiment's settings of the same names.
    settings: dict[str, Any] = {}
    # The variants to run. The default is all of them.
    variants: Names | None = None


# The profile of `make reference`. An experiment that has none runs its quick one.
REFERENCE = "reference"
DEFAULT_PROFILES = {"quick": Profile(repeats=2, seconds=3), "full": Profile(repeats=5, seconds=10)}


class Figure(Table):
    x: Sweep | None = None
    # A metric that places the points along x, where what was asked for is only approximate.
    measured_x: Name | None = None
    # A sweep to optimise: adds points at which each variant has its highest-throughput value.
    best_of: Sweep | None = None
    metrics: Names = ["ops_per_s"]
    # Draws the metrics CURVE_N as a line over N, which counts cycles.
    curve: Name | None = None
    # The metrics to draw, if not all. The table has them all.
    drawn: Names | None = None
    # The default is lines along `x`, or bars if there is no `x`.
    chart: Annotated[Chart, BeforeValidator(_lower)] | None = None

    @model_validator(mode="after")
    def _check_chart(self) -> Self:
        if strange := [name for name in self.drawn or [] if name not in self.metrics]:
            raise ValueError(unknown("metric in `drawn`", strange[0], self.metrics))
        if self.chart == "stack" and self.x:
            raise ValueError("a stack has a bar for each variant, and so no `x`")
        return self


class Claim(Table):
    """A claim that a metric, or its ratio to the baseline's, lies between `low` and `high`."""

    text: str
    metric: Name
    variants: Names
    relative: bool = True
    where: Grid = Grid()
    # Which of the matching points decides.
    take: Literal["lowest", "highest", "every"] = "highest"
    # A sweep for each of whose values the claim has to hold.
    each: Sweep | None = None
    # Backends, or `cycles`, that were given this figure, and so cannot confirm it.
    input_to: Annotated[list[Name], BeforeValidator(as_list)] = []
    low: float | None = None
    high: float | None = None
    # A share of each end of the range. For a relative claim, it is a share of the gain.
    tolerance: Annotated[float, Field(ge=0, lt=1)] = 0.1

    @model_validator(mode="after")
    def _check_range(self) -> Self:
        if self.low is None and self.high is None:
            raise ValueError("a claim needs `low`, `high` or both")
        if self.low is not None and self.high is not None and self.low > self.high:
            raise ValueError("`low` is above `high`")
        return self

    def is_about(self, point: Params) -> bool:
        """Whether the claim covers a point. By default mitigations are off, as in the papers."""
        mitigations = self.where.mitigations or ["off"]
        return point.get("mitigations", "off") in mitigations and self.where.contains(point)


class Published(Table):
    """Figures from the source, to be shown beside ours."""

    variants: Names
    where: Grid = Grid()
    values: dict[Name, float]


class Experiment(Table):
    format: StrictInt = FORMAT
    id: Name
    title: str = ""
    source: str = ""
    # Other ids for the same measurement, such as those of a talk's slides.
    covers: list[Name] = []
    # Stand-ins, and where the set-up differs from the published one.
    notes: list[str] = []
    workload: Name
    # The backends that can run the experiment. The default is all of them.
    backends: Annotated[list[Name], BeforeValidator(as_list)] = []
    # The first is the baseline.
    variants: Names
    settings: dict[str, Any] = {}
    sweeps: Grid = Grid()
    profiles: dict[Name, Profile] = DEFAULT_PROFILES
    figure: Figure = Figure()
    claims: list[Claim] = []
    published: list[Published] = []
    # For a backend, or for `cycles`, the keys that are different there.
    on: dict[Name, dict[str, Any]] = {}

    _file: Path = PrivateAttr(default_factory=Path)

    @field_validator("profiles")
    @classmethod
    def _add_default_profiles(cls, profiles: dict[str, Profile]) -> dict[str, Profile]:
        return DEFAULT_PROFILES | profiles

    @model_validator(mode="after")
    def _check(self) -> Self:
        if len(set(self.variants)) < len(self.variants):
            raise ValueError("a variant is listed twice")
        places = {
            "a claim": [claim.variants for claim in self.claims],
            "published": [entry.variants for entry in self.published],
            "a profile": [profile.variants or [] for profile in self.profiles.values()],
        }
        for place, lists in places.items():
            for variant in itertools.chain(*lists):
                if variant not in self.variants:
                    raise ValueError(unknown(f"variant in {place}", variant, self.variants))
        self._check_names()
        for name, profile in self.profiles.items():
            points = sum(math.prod(map(len, grid.values())) for grid in self._grids(profile))
            if (runs := points * len(self.variants) * profile.repeats) > MAX_RUNS:
                raise ValueError(f"profile '{name}' has {runs} runs, and the limit is {MAX_RUNS}")
        return self

    def _check_names(self) -> None:
        """Rejects a figure or a claim that names a parameter that is neither built in nor swept."""
        own = self.own_names
        known = {*get_args(Axis), "tuning", *own}
        axes = {"figure.x": self.figure.x, "figure.best_of": self.figure.best_of}
        used = [*axes.items(), *(("claims.each", claim.each) for claim in self.claims)]
        for place, name in used:
            if name and name not in known and not OF_MACHINE.match(name):
                raise ValueError(f"{place}: {unknown('sweep', name, known)}")
        for where in [c.where for c in self.claims] + [p.where for p in self.published]:
            if strange := where.own_names - own:
                raise ValueError(unknown("key", min(strange), {*Grid.model_fields, *own}))

    @property
    def own_names(self) -> set[str]:
        grids = (grid for profile in self.profiles.values() for grid in profile.grids)
        return self.sweeps.own_names.union(*(grid.own_names for grid in grids))

    def _grids(self, profile: Profile) -> list[dict[str, list[int | str]]]:
        defaults: dict[str, list[int | str]] = {"cores": [1], "mitigations": ["off"]}
        return [defaults | self.sweeps.values() | grid.values() for grid in profile.grids]

    @property
    def is_published(self) -> bool:
        return self.id.startswith(("osdi10-", "atc11-", "trios14-"))

    @property
    def file(self) -> Path:
        return self._file

    def for_backend(self, backend: str, able: Abilities) -> "Experiment":
        """Applies the `on` tables for a backend: that of its kind first, and then its own."""
        form = self
        for name in (*able.kinds, backend):
            form = form._changed(name, self.on.get(name, {}))
        return form._with_mitigations(able.mitigations) if able.mitigations else form

    def _with_mitigations(self, state: str) -> "Experiment":
        """Gives every point and claim the mitigations that the machine was booted with."""

        def fixed(grid: Grid) -> Grid:
            return grid.model_copy(update={"mitigations": [state]})

        profiles = {
            name: profile.model_copy(update={"grids": [*map(fixed, profile.grids)]})
            for name, profile in self.profiles.items()
        }
        claims = [claim.model_copy(update={"where": fixed(claim.where)}) for claim in self.claims]
        return self.model_copy(update={"profiles": profiles, "claims": claims})

    def _changed(self, backend: str, table: dict[str, Any]) -> "Experiment":
        """Applies one `on` table.

        Profiles merge key by key. Claims and published figures are added to the experiment's,
        unless the table changes the workload.
        """
        if not (changes := {key.lower(): v for key, v in table.items()}):
            return self
        if fixed := {"format", "id", "backends", "on"} & set(changes):
            raise FlexlabError(f"on.{backend}: {min(fixed)} cannot depend on the backend")
        data = self.model_dump(exclude_none=True, exclude={"on"})
        for key in () if "workload" in changes else ("claims", "published"):
            if isinstance(changes.get(key), list):
                changes[key] = data[key] + changes[key]
        if isinstance(changes.get("profiles"), dict):
            profiles = data["profiles"]
            for name, profile in changes.pop("profiles").items():
                known = profiles.get(name.lower(), {})
                is_table = isinstance(profile, dict)
                profiles[name.lower()] = (
                    known | {key.lower(): v for key, v in profile.items()} if is_table else profile
                )
        changed = validated(Experiment, data | changes, within=f"on.{backend}")
        changed._file = self._file
        return changed

    def published_value(self, variant: str, point: Params, metric: str) -> float | None:
        for entry in self.published:
            if variant in entry.variants and entry.where.contains(point) and metric in entry.values:
                return entry.values[metric]
        return None

    def profile(self, name: str) -> Profile:
        if name == REFERENCE and name not in self.profiles:
            name = "quick"
        if name not in self.profiles:
            raise FlexlabError(f"{self.id}: {unknown('profile', name, self.profiles)}")
        return self.profiles[name]

    def points(self, profile: Profile) -> list[Params]:
        points = {
            tuple(sorted(zip(grid, values, strict=True))): None
            for grid in self._grids(profile)
            for values in itertools.product(*grid.values())
        }
        return [dict(point) for point in points]

    def all_points(self) -> list[Params]:
        """Returns the points of every profile, one profile after another."""
        return [point for profile in self.profiles.values() for point in self.points(profile)]


def id_from_name(path: Path) -> str:
    """Makes an id from a file's name: accents are dropped, and other characters become hyphens."""
    letters = unicodedata.normalize("NFKD", path.stem.lower()).encode("ascii", "ignore").decode()
    if not (name := "-".join(re.findall(r"[a-z0-9_.-]+", letters)).lstrip("_.-")[:LONGEST_NAME]):
        raise FlexlabError(f"{path}: the file's name gives no id. Rename it, or set `id`")
    return name


def parse(data: dict[str, Any], origin: Path) -> Experiment:
    version = data.get("format", FORMAT)
    if version != FORMAT:
        raise FlexlabError(f"{origin} has format {version!r}, but this flexlab reads {FORMAT}")
    if "id" not in map(str.lower, data):
        data = data | {"id": id_from_name(origin)}
    experiment = validated(Experiment, data, origin)
    experiment._file = origin.resolve()
    return experiment


def shipped() -> dict[str, Path]:
    return {path.stem: path for path in sorted(SHIPPED.glob("*.toml"))}


def load(path: Path) -> Experiment:
    return parse(read_toml(path), path)
