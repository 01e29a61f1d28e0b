"""Splits gem5's statistics by the mode that each core was in.

No statistic knows the mode. A probe stops the simulation at each entry to the kernel and each
return, and what has been counted since goes to the mode that ended. That takes no simulated time.
"""

from collections import Counter, defaultdict
from typing import Any

from probes import Probe, stops
from settings import Settings

# For each kind of address: the mode that begins there, and how often the probe can stop there.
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
    *(
        f"{cache}.{kind}MshrMisses"
        for cache in ("l1i", "l1d", "l2")
        for kind in ("demand", "overall")
    ),
]
SHARED_STATISTIC = "l3.demandMshrMisses"
# The kinds of address that are counted on both CPUs, and begin no mode.
EVENTS = ("set_tls", "send", "fault")


def transition_stops(settings: Settings) -> list[Any]:
    addresses = settings["addresses"]
    return [s for kind, (_, times) in TRANSITIONS.items() for s in stops(addresses[kind], times)]


class CoreAccount:
    def __init__(self, core: Any, settings: Settings, stop_at: list[Any]) -> None:
        self._core = core
        self._addresses = settings["addresses"]
        self._kinds = {a: kind for kind in TRANSITIONS for a in self._addresses[kind]}
        self._probes = {
            name: Probe(cpu, "modes", list(self._kinds), pairs)
            for name, cpu, pairs in [("fast", core.fast, []), ("detailed", core.detailed, stop_at)]
        }
        events = [address for kind in EVENTS for address in self._addresses[kind]]
        self._events = [Probe(cpu, "events", events, []) for cpu in (core.fast, core.detailed)]
        self._seen = dict.fromkeys(self._probes, (0, 0))
        # A core that has retired none of the addresses has been idle.
        self.mode = "interrupt"
        self._last: dict[str, int] = {}
        # For each region, the counts of each mode.
        self.regions: dict[int, dict[str, Counter[str]]] = defaultdict(lambda: defaultdict(Counter))

    def bind(self, system: Any) -> None:
        """Looks up the statistics, which exist only once gem5 has instantiated the machine."""
        self._statistics = {name: [self._core.resolveStat(name)] for name in STATISTICS}
        # gem5 24 counts a fetch that misses under wrMisses, and later versions under exMisses.
        for tlb in ("itb", "dtb"):
            every = getattr(self._core.detailed.mmu, tlb).getStats()
            self._statistics[f"{tlb}.misses"] = [s for s in every if s.name.endswith("Misses")]
            if not self._statistics[f"{tlb}.misses"]:
                raise ValueError(f"this gem5 has no statistic of misses in the {tlb}")
        self._shared = system.resolveStat(SHARED_STATISTIC)
        name = self._core.get_name()
        self._mine = [i for i, who in enumerate(self._shared.subnames) if f"{name}." in who]

    def statistic(self, name: str) -> int:
        if name != SHARED_STATISTIC:
            return int(sum(part.total for part in self._statistics[name]))
        shared = self._shared.result
        return int(sum(shared[i] for i in self._mine))

    def passed(self, kind: str) -> int:
        """How often either CPU has retired an address of that kind."""
        probes = self._events if kind in EVENTS else self._probes.values()
        return sum(probe.count(self._addresses[kind]) for probe in probes)

    def instructions(self) -> int:
        """Returns the instructions of both CPUs. The detailed CPU's totalInsts() omits no-ops."""
        fast: int = self._core.fast.totalInsts()
        return fast + self.statistic("detailed.commitStats0.numInsts")

    def read(self) -> dict[str, int]:
        values = {name: self.statistic(name) for name in (*self._statistics, SHARED_STATISTIC)}
        return values | {k: self.passed(k) for k in ("call_entry", "interrupt_entry", "set_tls")}

    def settle(self, region: int | None) -> None:
        """Adds the counts since the last call to `region`, under the current mode."""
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
