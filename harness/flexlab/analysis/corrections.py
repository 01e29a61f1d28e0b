"""How much of a simulated gain comes from what the simulator gets wrong about traps."""

from collections.abc import Sequence

from flexlab.abilities import GEM5_TRAP_CYCLES
from flexlab.analysis.sections import Section
from flexlab.model.experiment import Params

CALIBRATION = "gem5-calibration"
PUBLISHED_TRAP_CYCLES = 150


def _costs(section: Section, sections: Sequence[Section]) -> tuple[float, float] | None:
    """Of a trap, and of one to switch TLS. A calibration of the same build comes first."""
    place = CALIBRATION, section.backend, section.machine.get("title")
    alike = [
        each for each in sections if (each.name, each.backend, each.machine.get("title")) == place
    ]
    alike.sort(key=lambda each: (each.label == section.label, each.rank), reverse=True)
    for sample in (sample for each in alike for sample in each.samples if sample.valid):
        if sample.params.get("mitigations") == "off" and (
            trap := sample.metrics.get("trap_cycles")
        ):
            return trap, sample.metrics.get("tls_trap_cycles", 0)
    given = section.machine.get("trap_cycles") or GEM5_TRAP_CYCLES
    return (given, given) if section.abilities.time == "modelled" else None


def cycles(
    section: Section, sections: Sequence[Section], variant: str, point: Params, metric: str
) -> float:
    """For an operation, with the published trap and none for TLS. Zero if that cannot be known."""
    # No cost is published with mitigations on, and a point's own machine is as the user wants it.
    applies = point.get("mitigations") == "off" and not any(n.startswith("machine") for n in point)
    if not (applies and section.abilities.counts_cycles and (costs := _costs(section, sections))):
        return 0
    # A microbenchmark's `traps_per_op` takes in its start, so the region's own count comes first.
    traps, for_tls = (
        section.per_op(variant, point, name) or section.mean(variant, point, f"{name}_per_op") or 0
        for name in ("traps", "tls_traps")
    )
    saved = for_tls * costs[1] + (traps - for_tls) * max(costs[0] - PUBLISHED_TRAP_CYCLES, 0)
    return max((section.mean(variant, point, metric) or 0) - saved, 0)
