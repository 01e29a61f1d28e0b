"""How much of a simulated gain comes from what the simulator gets wrong about traps."""

from collections.abc import Sequence
from dataclasses import dataclass

from flexlab.abilities import GEM5_TRAP_CYCLES
from flexlab.analysis.sections import Section
from flexlab.model.experiment import Params

CALIBRATION = "gem5-calibration"
PUBLISHED_TRAP_CYCLES = 150
METRICS = ("cycles_per_op", "traps_per_op")


@dataclass(frozen=True)
class Costs:
    """In cycles, as one backend measured them on one machine."""

    trap: float
    tls_trap: float

    @property
    def excess(self) -> float:
        return max(self.trap - PUBLISHED_TRAP_CYCLES, 0)


@dataclass(frozen=True)
class Work:
    """Of one operation."""

    cycles: float
    traps: float
    tls_traps: float

    def with_published_traps(self, costs: Costs) -> float:
        return self.cycles - costs.excess * self.traps

    def without_tls_traps(self, costs: Costs) -> float:
        return self.cycles - self.tls_traps * costs.tls_trap

    def as_on_nehalem(self, costs: Costs) -> float:
        return self.without_tls_traps(costs) - costs.excess * (self.traps - self.tls_traps)


def work(section: Section, variant: str, point: Params, metric: str = "cycles_per_op") -> Work:
    def per_op(count: str) -> float:
        """A microbenchmark's `traps_per_op` takes in its start, so this count comes first."""
        total, ops = (section.mean(variant, point, name) for name in (count, "ops"))
        stated = section.mean(variant, point, f"{count}_per_op")
        return total / ops if total and ops else stated or 0

    return Work(section.mean(variant, point, metric) or 0, per_op("traps"), per_op("tls_traps"))


def _applies(section: Section, point: Params) -> bool:
    """Not with mitigations on, for which no cost is published, nor to a point's own machine."""
    is_usual = not any(name.startswith("machine") for name in point)
    return section.abilities.counts_cycles and point.get("mitigations") == "off" and is_usual


def compared(section: Section) -> list[tuple[Params, str]]:
    return [
        (point, variant)
        for point in section.points
        for variant in section.variants
        if variant != section.baseline
        and _applies(section, point)
        and section.is_best(point)
        and all(section.values(v, point, m) for v in (variant, section.baseline) for m in METRICS)
    ]


def calibration(section: Section, sections: Sequence[Section]) -> Costs | None:
    """That of the same build comes first. Without any, a model's trap costs what it was given."""
    for other in sorted(sections, key=lambda o: (o.label == section.label, o.rank), reverse=True):
        if (other.name, other.backend) != (CALIBRATION, section.backend):
            continue
        if other.machine.get("title") != section.machine.get("title"):
            continue
        for sample in other.samples:
            plain = sample.valid and sample.params.get("mitigations") == "off"
            if plain and (trap := sample.metrics.get("trap_cycles")):
                return Costs(trap, sample.metrics.get("tls_trap_cycles", 0))
    if section.abilities.time == "modelled":
        given = section.machine.get("trap_cycles") or GEM5_TRAP_CYCLES
        return Costs(given, given)
    return None


def ratio(baseline: float, ours: float) -> float | None:
    """A correction can take more than there was."""
    return baseline / ours if baseline > 0 and ours > 0 else None


def speed_up(
    section: Section,
    sections: Sequence[Section],
    point: Params,
    variant: str,
    baseline: str,
    metric: str,
) -> float | None:
    """With both corrections. There is none if the cost of a trap is not known."""
    if not _applies(section, point) or not (costs := calibration(section, sections)):
        return None
    base, ours = (work(section, v, point, metric).as_on_nehalem(costs) for v in (baseline, variant))
    return ratio(base, ours)
