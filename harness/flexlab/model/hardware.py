"""Machine files: the caches and TLBs that a simulating backend models."""

from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import Field, StrictInt, ValidationError, model_validator

from flexlab.errors import FlexlabError, unknown
from flexlab.model.experiment import Params
from flexlab.model.tomlfile import Table, explain, read_toml

FORMAT = 1
DIRECTORY = Path(__file__).parents[1] / "machines"
DEFAULT = "nehalem"
# In the order of harness/simulators/model.h.
ARRAYS = ("l1i", "l1d", "l2", "l3", "itlb", "dtlb", "tlb", "large_itlb", "large_dtlb")

Positive = Annotated[StrictInt, Field(ge=1, le=1 << 20)]


class Cache(Table):
    kib: Positive
    ways: Positive
    cycles: Positive


class Tlb(Table):
    entries: Positive
    ways: Positive


class Hardware(Table):
    """The speeds and the prefetching are for backends that model time."""

    format: StrictInt = FORMAT
    title: str
    ghz: Annotated[float, Field(ge=0.01, le=20)]
    line_bytes: Annotated[StrictInt, Field(ge=16, le=4096)]
    memory_cycles: Positive
    prefetch: bool = True
    # For cyclesim: a trap's round trip if it is not gem5's, and whether switching TLS takes one.
    trap_cycles: Positive | None = None
    tls_traps: bool = False
    l1i: Cache
    l1d: Cache
    l2: Cache
    l3: Cache
    itlb: Tlb
    dtlb: Tlb
    tlb: Tlb
    large_itlb: Tlb
    large_dtlb: Tlb

    def shape(self, array: str) -> tuple[int, int]:
        """Its entries and its ways."""
        part: Cache | Tlb = getattr(self, array)
        entries = part.entries if isinstance(part, Tlb) else part.kib * 1024 // self.line_bytes
        return entries, part.ways

    def geometry(self) -> list[int]:
        """The line's bits, and then the sets and ways of each array, as the model takes them."""
        shapes = map(self.shape, ARRAYS)
        numbers = (number for entries, ways in shapes for number in (entries // ways, ways))
        return [self.line_bytes.bit_length() - 1, *numbers]

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.line_bytes.bit_count() != 1:
            raise ValueError(f"line_bytes is {self.line_bytes}, which is not a power of two")
        for array in ARRAYS:
            entries, ways = self.shape(array)
            if entries % ways or (entries // ways).bit_count() != 1:
                sets = f"{entries / ways:g} sets"
                raise ValueError(f"{array} has {sets}, which is not a power of two")
        return self


def shipped() -> dict[str, Path]:
    return {path.stem: path for path in sorted(DIRECTORY.glob("*.toml"))}


def _read(path: Path) -> dict[str, Any]:
    data = {key.lower(): value for key, value in read_toml(path).items()}
    if (version := data.get("format", FORMAT)) != FORMAT:
        raise FlexlabError(f"{path} has format {version!r}, but this flexlab reads {FORMAT}")
    data.setdefault("title", path.stem)
    if (like := data.pop("like", None)) is None:
        return data
    if (name := str(like).lower()) not in shipped():
        raise FlexlabError(f"{path}: like: {unknown('machine', name, shipped())}")
    return _read(shipped()[name]) | data


def at(point: Params, usual: Hardware, directory: Path) -> Hardware:
    """The machine of a point, whose `machine` is a name or a file in `directory`."""
    data = (load(str(point["machine"]), directory) if "machine" in point else usual).model_dump()
    for name in (name for name in point if name.startswith("machine.")):
        *parts, key = name.split(".")[1:]
        if not isinstance(table := data.get(parts[0]) if parts else data, dict):
            raise FlexlabError(f"sweeps.{name}: {unknown('array', parts[0], ARRAYS)}")
        table[key] = point[name]
    try:
        return Hardware.model_validate(data)
    except ValidationError as error:
        raise FlexlabError(explain(error, "sweeps.machine")) from None


def load(name: str = DEFAULT, directory: Path = Path()) -> Hardware:
    """`name` is a shipped machine's, or a path."""
    path = shipped().get(name.lower(), directory / name)
    if not path.is_file():
        if name.lower().endswith(".toml") or "/" in name:
            raise FlexlabError(f"there is no machine file {name}")
        raise FlexlabError(unknown("machine", name, shipped()))
    try:
        return Hardware.model_validate(_read(path))
    except ValidationError as error:
        raise FlexlabError(f"{path}: {explain(error)}") from None
