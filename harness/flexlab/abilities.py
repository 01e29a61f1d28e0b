"""What a backend can measure. The runner stores this with the records, and the report reads it."""

from dataclasses import dataclass
from typing import Literal, get_args

# Kinds of time, from the least trustworthy. Emulated time only shows that an experiment runs.
# Modelled time comes from costs for events, and simulated time from a pipeline that is followed
# cycle by cycle.
Time = Literal["emulated", "none", "modelled", "simulated", "real"]

# In an experiment, `on.cycles` is for every backend that counts cycles.
CYCLES = "cycles"
# `on.hardware` is for every backend whose time is real.
HARDWARE = "hardware"
KINDS = frozenset({CYCLES, HARDWARE})


@dataclass(frozen=True)
class Abilities:
    time: Time
    # A run is a fixed amount of work, and the backend counts its cycles.
    counts_cycles: bool = False
    # The backend models a machine, so its runs can be spread over cores or a cluster.
    simulates: bool = False
    # Each run has a boot of its own and is made once, and runs can share a host.
    runs_once: bool = False
    # The same run gives the same figures, bit for bit.
    deterministic: bool = False
    # The backend runs on this host's cores. Otherwise the user names the machines.
    uses_host: bool = True
    # What a reader of the backend's figures has to know.
    caveat: str = ""
    # Set if the backend measures this machine as it was booted: whether its mitigations are on.
    # Such results are shown beside the papers' claims, and decide none. Other programs may share
    # the cores, so CPU time is compared.
    mitigations: Literal["off", "on"] | None = None

    @property
    def as_it_is(self) -> bool:
        return self.mitigations is not None

    @property
    def gives_time(self) -> bool:
        return self.time != "none"

    @property
    def judges_time(self) -> bool:
        return self.time in ("modelled", "simulated", "real")

    @property
    def rank(self) -> tuple[int, bool]:
        """Orders backends. If two can decide a claim, the one of higher rank decides it."""
        return get_args(Time).index(self.time), not self.uses_host

    @property
    def kinds(self) -> tuple[str, ...]:
        return (CYCLES,) if self.counts_cycles else (HARDWARE,) if self.time == "real" else ()


# Abilities by backend name, also used for records that store none.
RELEASED = {
    "tcg": Abilities("emulated"),
    "kvm": Abilities("real"),
    "ssh": Abilities("real", uses_host=False),
    "cachesim": Abilities(
        "none",
        simulates=True,
        caveat="These are a model's counts. It has no prefetching and no speculation, which the "
        "hardware counters behind the published figures took in. TLB misses are page walks.",
    ),
    "gem5": Abilities(
        "simulated",
        counts_cycles=True,
        simulates=True,
        runs_once=True,
        deterministic=True,
        caveat="These are a model's cycles, from one deterministic run for each point. It has one "
        "level of TLB, and more micro-operations for an instruction than Nehalem.",
    ),
}


def of(backend: str) -> Abilities:
    """Looks abilities up by backend name. An unknown backend's time counts as emulated."""
    return RELEASED.get(backend, Abilities("emulated"))
