"""The ways in which a workload can be run."""

from dataclasses import dataclass
from typing import Literal

OURS, PAPER, SOCKETS = "flexsc", "flexsc-paper", "flexsc-sockets"
# A launcher's own words, when it has stood aside.
TOO_LIGHT = "the load was too light to batch"
# With these, a launcher says that it chose to let calls trap.
CHOICES = (
    TOO_LIGHT,
    "other tasks kept its carriers from running",
    "its threads compute or spin for whole time slices",
)


@dataclass(frozen=True)
class Variant:
    # Which design of FlexSC it runs on. Only a published one decides a published claim.
    design: Literal["ours", "published"] | None = None
    # What a user runs today, and so the baseline of samples that come without their experiment.
    plain: bool = False
    # Okabe and Ito's colours, which colour-blind readers can tell apart. In grey, the markers do.
    colour: str = "#CC79A7"
    marker: str = "v"

    @property
    def uses_flexsc(self) -> bool:
        return self.design is not None


_PLAIN = Variant(plain=True, colour="#555555", marker="s")
_PEER = Variant(colour="#009E73", marker="^")

VARIANTS = {
    "sync": _PLAIN,
    "epoll": _PLAIN,
    "io_uring": _PEER,
    OURS: Variant("ours", colour="#0072B2", marker="o"),
    PAPER: Variant("published", colour="#D55E00", marker="D"),
    SOCKETS: Variant("published"),
    # The call that is injected into a program.
    "undisturbed": _PLAIN,
    "null": _PEER,
    "pwrite": Variant(),
    # The port whose size is counted.
    "memcached": Variant(),
    "nginx": _PEER,
}


def get(name: str) -> Variant:
    """A workload from elsewhere may have its own. "flexsc-mine" is then a form of "flexsc"."""
    return VARIANTS.get(name) or Variant(VARIANTS.get(name.partition("-")[0], Variant()).design)
