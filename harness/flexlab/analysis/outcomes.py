"""What each launcher did for one program, and what a port of it could do."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

from flexlab import variants
from flexlab.abilities import GEM5_TRAP_CYCLES
from flexlab.analysis import stats
from flexlab.analysis.stats import Estimate
from flexlab.hardware import Hardware
from flexlab.records import Sample

# A launcher changes only what happens in the kernel, and at its border.
LITTLE_KERNEL_TIME = 0.25
MUCH_IDLE_TIME = 0.15
# Two runs of one build differ by about this much.
LEAST_GAIN = 1.03
WRONG_BRANCH_CYCLES = 12
# A launcher only adds user instructions. With this share gone, the program did other work.
OTHER_WORK = 0.2


@dataclass(frozen=True)
class Outcome:
    variant: str
    samples: Sequence[Sample]  # the valid ones
    failure: str  # of the last run, if there is none

    @property
    def speeds(self) -> list[float]:
        return [each["ops_per_s"] for s in self.samples for each in s.windows or [s.metrics]]

    def mean(self, metric: str) -> float | None:
        values = [s.metrics[metric] for s in self.samples if metric in s.metrics]
        return fmean(values) if values else None

    def per_op(self, count: str) -> float | None:
        """In both modes together."""
        user, kernel, ops = (
            self.mean(f"user_{count}"),
            self.mean(f"kernel_{count}"),
            self.mean("ops"),
        )
        return None if user is None or kernel is None or not ops else (user + kernel) / ops

    @property
    def kernel_share(self) -> float | None:
        """Of its busy time."""
        for names in (("user_cycles", "kernel_cycles"), ("server_user", "server_kernel")):
            user, kernel = map(self.mean, names)
            if user is not None and kernel:
                return kernel / (user + kernel)
        return None

    @property
    def why_not(self) -> str:
        return (self.samples[-1].why_not or "") if self.samples else self.failure

    def doubt(self, plain: "Outcome") -> str:
        """Why a gain may not be the launcher's."""
        ours, theirs = (each.mean("user_instructions_per_op") for each in (self, plain))
        if not ours or not theirs or (fewer := 1 - ours / theirs) < OTHER_WORK:
            return ""
        return (
            f"the program ran {fewer:.0%} fewer of its own instructions, as when a compiler or "
            "a garbage collector is at another stage"
        )

    def against(self, plain: "Outcome") -> Estimate | None:
        return stats.ratio(self.speeds, plain.speeds)

    def gains_on(self, plain: "Outcome") -> bool:
        ratio = self.against(plain)
        if not ratio or self.why_not:
            return False
        return ratio.value >= LEAST_GAIN and (not ratio.interval or ratio.interval[0] > 1)


def of(names: Sequence[str], samples: Sequence[Sample]) -> list[Outcome]:
    found = []
    for name in names:
        own = [sample for sample in samples if sample.variant == name]
        failure = (own[-1].reason or "") if own else "it was not run"
        found.append(Outcome(name, [sample for sample in own if sample.valid], failure))
    return found


def fastest(outcomes: Sequence[Outcome]) -> Outcome:
    """The plain one, unless another is ahead beyond doubt."""
    plain = next(each for each in outcomes if variants.get(each.variant).plain)
    ahead = [each for each in outcomes if each.gains_on(plain)]
    return max(ahead, key=lambda each: fmean(each.speeds), default=plain)


def ceiling(plain: Outcome, hardware: Hardware) -> tuple[float, str] | None:
    """A speed-up that no port could pass, and what would have to be free for it."""
    cycles, fetches, branches = map(plain.per_op, ("cycles", "l1i_misses", "branch_misses"))
    if cycles and fetches is not None and branches is not None:
        saved = (plain.mean("traps_per_op") or 0) * (hardware.trap_cycles or GEM5_TRAP_CYCLES)
        saved += fetches * hardware.l2.cycles + branches * WRONG_BRANCH_CYCLES
        if saved < cycles:
            return cycles / (cycles - saved), "traps, L1i misses or wrong branches"
    share = plain.kernel_share
    return (1 / (1 - share), "time in the kernel") if share and share < 1 else None
