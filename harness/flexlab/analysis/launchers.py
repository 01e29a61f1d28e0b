"""What each launcher did for one program, and what a port of it could do."""

from dataclasses import dataclass
from functools import cached_property

from flexlab import variants
from flexlab.analysis.comparison import Comparison, compare
from flexlab.analysis.sections import Section
from flexlab.metrics import MODES
from flexlab.model.caveats import LIGHT_LOAD, UNUSED, Caveat
from flexlab.model.experiment import Params
from flexlab.model.records import Sample

# Below this share of time in the kernel there is little to gain, since a launcher changes only the
# kernel's work and the traps.
LITTLE_KERNEL_TIME = 0.25
# A launcher only adds user instructions. If this share of them is gone, the program did different
# work.
OTHER_WORK = 0.2
# A launcher cannot tell a light load from a server that more load would not help.
TOO_FEW_AT_ONCE = {
    "flexsc-threads": "too few of its threads have work at once, as in an event loop or under "
    "light load",
    "flexsc-sockets": "each wait finds too few sockets ready to batch",
}


@dataclass(frozen=True)
class Launch:
    """One variant of a program that `flexlab try` ran."""

    section: Section
    variant: str
    point: Params

    @property
    def name(self) -> str:
        variant = variants.get(self.variant)
        engine = " (user engine)" if variant.engine == "user" else ""
        return variant.launcher + engine if variant.uses_flexsc else "plain"

    @property
    def plain(self) -> "Launch":
        return Launch(self.section, self.section.baseline, self.point)

    @property
    def samples(self) -> list[Sample]:
        return self.section.valid(self.variant, self.point)

    @property
    def failure(self) -> str:
        """The reason for the last repeat that failed, or "". One failed repeat is a failure."""
        own = [
            s for s in self.section.samples if (s.variant, s.params) == (self.variant, self.point)
        ]
        made_valid = {sample.repeat for sample in own if sample.valid}
        reasons = [sample.reason or "" for sample in own if sample.repeat not in made_valid]
        return reasons[-1] if reasons else "" if own else "it was not run"

    def mean(self, metric: str) -> float | None:
        return self.section.mean(self.variant, self.point, metric)

    def per_op(self, count: str) -> float:
        """Returns a count per operation, for user and kernel mode together."""
        return self.section.per_op(self.variant, self.point, f"user_{count}", f"kernel_{count}")

    @property
    def kernel_share(self) -> float:
        """The share of the program's busy time that it spends in the kernel."""
        user, kernel = (self.mean(f"{m}_cycles") or self.mean(f"server_{m}") or 0 for m in MODES)
        return kernel / (user + kernel) if kernel else 0

    @property
    def unused(self) -> Caveat | None:
        found = (caveat for sample in self.samples for caveat in sample.caveats or [])
        return next((caveat for caveat in found if caveat.code.startswith(UNUSED)), None)

    @property
    def other_work(self) -> float:
        """The share of the plain run's user instructions that this run lacks, or 0 if small."""
        ours, theirs = (each.mean("user_instructions_per_op") for each in (self, self.plain))
        return fewer if ours and theirs and (fewer := 1 - ours / theirs) >= OTHER_WORK else 0

    @cached_property
    def comparison(self) -> Comparison | None:
        if self.other_work or self.failure or self == self.plain:
            return None
        return compare(self.section, self.variant, self.point)

    @property
    def gain(self) -> float:
        """The speed-up if it is a clear gain and FlexSC was used, and otherwise 0."""
        found = self.comparison
        return found.speed_up.value if found and found.outcome == "gain" and not self.unused else 0

    @property
    def why_no_gain(self) -> str:
        launcher, found = variants.get(self.variant).launcher, self.comparison
        if self.failure:
            return self.failure
        if self.unused:
            return TOO_FEW_AT_ONCE[launcher] if self.unused.code == LIGHT_LOAD else self.unused.text
        if self.other_work:
            return (
                f"the program ran {self.other_work:.0%} fewer of its own instructions, as when a "
                "compiler is at another stage, so there is no figure. --skip warms up for longer"
            )
        if found and found.outcome == "unclear":
            return "one run gives no interval"
        if 0 < (share := self.plain.kernel_share) < LITTLE_KERNEL_TIME:
            return f"the program spends only {share:.0%} of its time in the kernel"
        if found and found.outcome == "loss":
            return "it was used, and cost more than it saved"
        return "it was used, but gave no gain beyond doubt"

    def ceiling(self) -> tuple[float, str] | None:
        """Returns an upper bound on a port's speed-up, and the costs that it assumes away."""
        machine, cycles = self.section.machine, self.per_op("cycles")
        if cycles and machine:
            saved = (self.mean("traps_per_op") or 0) * machine["trap_cycles"]
            saved += self.per_op("l1i_misses") * machine["l2"]["cycles"]
            saved += self.per_op("branch_misses") * machine["costs"]["mispredict"]
            if saved < cycles:
                return cycles / (cycles - saved), "traps, L1i misses or wrong branches"
        share = self.kernel_share
        return (1 / (1 - share), "time in the kernel") if 0 < share < 1 else None


def of(section: Section, point: Params) -> list[Launch]:
    """Returns a Launch for each variant, with the plain run first."""
    return [Launch(section, variant, point) for variant in section.experiment.variants]
