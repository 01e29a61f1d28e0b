"""What a backend can tell. The runner stores this with the records, and the report reads it."""

from dataclasses import dataclass
from typing import Literal, get_args

# The least telling first. Emulated time only shows that the pipeline works. Modelled time comes
# from costs for events, and simulated time from a pipeline that is followed cycle by cycle.
Time = Literal["emulated", "none", "modelled", "simulated", "real"]

# In an experiment, `on.cycles` is for every backend that counts cycles.
CYCLES = "cycles"
# And `on.hardware` for those whose time is real.
HARDWARE = "hardware"
KINDS = frozenset({CYCLES, HARDWARE})


@dataclass(frozen=True)
class Abilities:
    time: Time
    # A run is a fixed amount of work, whose cycles it counts.
    counts_cycles: bool = False
    # It models a machine, so that runs can be spread over cores or a cluster.
    simulates: bool = False
    # Each run has a boot of its own and is made once, and runs can share a host.
    runs_once: bool = False
    # The same run gives the same figures, bit for bit.
    deterministic: bool = False
    # It boots our guest on this host's cores. Otherwise the user names the machines.
    uses_host: bool = True
    # What a reader of its figures has to know.
    caveat: str = ""
    # It measures this machine as it is, which then has these. It stands beside the papers' claims,
    # and decides none. Other programs may take its cores, so CPU time is compared.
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
        """Of two backends that can decide a claim, the higher does."""
        return get_args(Time).index(self.time), not self.uses_host

    @property
    def kinds(self) -> tuple[str, ...]:
        return (CYCLES,) if self.counts_cycles else (HARDWARE,) if self.time == "real" else ()


# For records that do not say.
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
    """From the name alone. A backend of which nothing is known decides nothing about time."""
    return RELEASED.get(backend, Abilities("emulated"))
