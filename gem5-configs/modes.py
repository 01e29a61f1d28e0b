"""Splits gem5's statistics by the mode that each core was in.

No statistic knows the mode. A probe stops the simulation at each entry to the kernel and each
return, and what has been counted since goes to the mode that ended. That takes no simulated time.
"""

from collections import Counter, defaultdict
from typing import Any

from probes import Probe, stops
from settings import Settings

# The mode that begins at each kind of address, and how often the probe can stop there.
TRANSITIONS = {
    "call_entry": ("call", 1 << 17),
    "call_return": ("user", 1 << 17),
    "interrupt_entry": ("interrupt", 1 << 15),
    "interrupt_return": ("user", 1 << 15),
}
STATISTICS = [
    "detailed.numCycles",
    "detailed.commitStats0.numInsts",
    "detailed.commitStats0.numOps",
    "detailed.commit.branchMispredicts",
    *(f"detailed.mmu.{tlb}.{kind}Misses" for tlb in ("itb", "dtb") for kind in ("rd", "wr")),
    *(
        f"{cache}.{kind}MshrMisses"
        for cache in ("l1i", "l1d", "l2")
        for kind in ("demand", "overall")
    ),
]
SHARED_STATISTIC = "l3.demandMshrMisses"


def transition_stops(settings: Settings) -> list[Any]:
    if not settings["split_modes"]:
        return []
    addresses = settings["addresses"]
    return [s for kind, (_, times) in TRANSITIONS.items() for s in stops(addresses[kind], times)]


class CoreLedger:
    def __init__(self, core: Any, settings: Settings, stop_at: list[Any]) -> None:
        self._core = core
        self._addresses = settings["addresses"]
        self._kinds = {a: kind for kind in TRANSITIONS for a in self._addresses[kind]}
        self._probes = {
            name: Probe(cpu, "modes", list(self._kinds), pairs)
            for name, cpu, pairs in [("fast", core.fast, []), ("detailed", core.detailed, stop_at)]
        }
        tls = self._addresses["set_tls"]
        self._tls = Probe(core.detailed, "tls", tls, [])
        self._seen = dict.fromkeys(self._probes, (0, 0))
        # A core that has retired none of the addresses has been idle.
        self.mode = "interrupt"
        self._last: dict[str, int] = {}
        # For each region, the counts of each mode.
        self.regions: dict[int, dict[str, Counter[str]]] = defaultdict(lambda: defaultdict(Counter))

    def bind(self, system: Any) -> None:
        """The statistics exist only once gem5 has instantiated the machine."""
        self._statistics = {name: self._core.resolveStat(name) for name in STATISTICS}
        self._shared = system.resolveStat(SHARED_STATISTIC)
        name = self._core.get_name()
        self._mine = [i for i, who in enumerate(self._shared.subnames) if f"{name}." in who]

    def read(self) -> dict[str, int]:
        values = {name: int(statistic.total) for name, statistic in self._statistics.items()}
        shared = self._shared.result
        values[SHARED_STATISTIC] = int(sum(shared[i] for i in self._mine))
        for kind in ("call_entry", "interrupt_entry"):
            values[kind] = self._probes["detailed"].count(self._addresses[kind])
        values["set_tls"] = self._tls.count(self._addresses["set_tls"])
        return values

    def settle(self, region: int | None) -> None:
        """Gives what has been counted since the last time to `region`, under the present mode."""
        now = self.read()
        if region is not None:
            self.regions[region][self.mode].update({n: now[n] - self._last[n] for n in now})
        self._last = now

    def follow(self, cpu: str, region: int | None) -> bool:
        """Notes a change of mode on the CPU that is running, if there has been one."""
        address, count = latest = self._probes[cpu].latest()
        if latest == self._seen[cpu]:
            return False
        self._seen[cpu] = latest
        mode, limit = TRANSITIONS[self._kinds[address]]
        if cpu == "detailed" and count >= limit:
            raise ValueError(f"the run is too long: a core entered the kernel {limit} times")
        if region is not None:
            self.settle(region)
        self.mode = mode
        return True
