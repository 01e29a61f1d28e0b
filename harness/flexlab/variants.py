"""The ways in which a workload can be run."""

from dataclasses import dataclass, replace
from typing import Literal

OURS, USER, PAPER, SOCKETS = "flexsc", "flexsc-user", "flexsc-paper", "flexsc-sockets"


@dataclass(frozen=True)
class Variant:
    # Which design of FlexSC the variant uses. Only a published one decides a published claim.
    design: Literal["ours", "published"] | None = None
    # Whether this is what a user runs today, and so the baseline of samples that have no
    # experiment.
    plain: bool = False
    # Okabe and Ito's colours, which colour-blind readers can tell apart. Markers serve in
    # greyscale.
    colour: str = "#CC79A7"
    marker: str = "v"
    # The fields from here on apply only with a design. A run on any other engine is invalid.
    engine: Literal["kernel", "user"] = "kernel"
    # What starts a program that has not been ported.
    launcher: str = "flexsc-threads"
    # Whether a call may wait without a syscall thread, which the papers' calls could not.
    parks: bool = True

    @property
    def uses_flexsc(self) -> bool:
        return self.design is not None

    @property
    def environment(self) -> list[str]:
        words = [f"FLEXSC_ENGINE={self.engine}", f"FLEXSC_PARK={int(self.parks)}"]
        return words if self.uses_flexsc else []


_PLAIN = Variant(plain=True, colour="#555555", marker="s")
_PEER = Variant(colour="#009E73", marker="^")

VARIANTS = {
    "sync": _PLAIN,
    "epoll": _PLAIN,
    "io_uring": _PEER,
    OURS: Variant("ours", colour="#0072B2", marker="o"),
    USER: Variant("ours", colour="#E69F00", marker="P", engine="user"),
    PAPER: Variant("published", colour="#D55E00", marker="D", parks=False),
    SOCKETS: Variant("published", launcher=SOCKETS),
    # For the injection workloads, the variant is the call that is injected.
    "undisturbed": _PLAIN,
    "null": _PEER,
    "pwrite": Variant(),
    # For the port-size workload, the variant is the port whose size is counted.
    "memcached": Variant(),
    "nginx": _PEER,
}


def get(name: str) -> Variant:
    """Returns a variant. A user's own, such as "flexsc-sockets-mine", runs as its prefix does."""
    if name in VARIANTS or not name:
        return VARIANTS.get(name, Variant())
    return replace(get(name.rpartition("-")[0]), plain=False, colour=Variant.colour, marker="v")
