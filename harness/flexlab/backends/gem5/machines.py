"""The two computers of a simulation, as workloads and methods see them."""

from collections.abc import Sequence

from flexlab.backends import symbols
from flexlab.backends.base import MARKS, Job, Mark, Spec
from flexlab.backends.gem5 import statistics, trace
from flexlab.backends.gem5.sampling import Counts, Plan, Position, Rows, Sampler, add_rows, rounded
from flexlab.backends.gem5.session import Session
from flexlab.backends.guest import CLIENT, SERVER, GuestMachine
from flexlab.backends.simulated import Simulated, Traffic
from flexlab.build import Guest
from flexlab.model import profiles
from flexlab.model.tallies import Tallies, Timeline

# Probes count these on the fast CPU too, so they need no estimate.
EXACT = ("traps", "tls_traps")


class Gem5Machine(GuestMachine):
    def __init__(self, session: Session, system: str, spec: Spec) -> None:
        self.spec = spec
        self.address = f"10.0.0.{SERVER if system == 'server' else CLIENT}"
        self.description = f"gem5-configs/simulate.py: the {system}, with {spec.cores} cores"
        self.session, self.agent = session, session.jobs[system]
        self._system = system
        self._cycle_ticks: int = session.settings["cycle_ticks"]

    def console(self) -> str:
        return self.session.process.console(self._system)

    def check_kernel_log(self) -> None:
        self.session.check()
        super().check_kernel_log()

    def now(self) -> float:
        return self.session.now

    def sleep(self, seconds: float) -> None:
        self.session.wait_for(lambda: False, seconds)

    def start_ready(self, name: str, argv: Sequence[str]) -> Job:
        job = self.start(argv)
        self.session.skip(name, job.await_ready)
        return job

    def mark(self, mark: Mark) -> None:
        self.session.mark(MARKS[mark])

    def sample_every(self, cycles: int) -> None:
        self.session.process.ask("sample_every", cycles * self._cycle_ticks)

    def take_timeline(self) -> Timeline:
        return [tuple(point) for point in self.session.process.ask("take_timeline")]


class Gem5Server(Gem5Machine, Simulated):
    windows = 1

    def __init__(self, session: Session, spec: Spec, guest: Guest) -> None:
        super().__init__(session, "server", spec)
        self._guest = guest
        self._sampler = Sampler(Plan())
        self._addresses: Rows = {}

    def take_counts(self, region: int = 0) -> Counts:
        counted = self.session.process.ask("take", region)
        addresses: Rows = {}
        for core, readings in enumerate(counted["readings"]):
            lines, spans = self.session.process.function_trace(core), counted["spans"]
            add_rows(addresses, trace.by_address(lines, readings, spans, self._cycle_ticks))
        return Counts(statistics.to_tallies(counted, self._cycle_ticks), addresses)

    def take_tallies(self, region: int = 0) -> Tallies:
        cores, addresses = self.take_counts(region)
        add_rows(self._addresses, addresses)
        return cores

    def take_profile(self) -> profiles.Profile:
        addresses, self._addresses = self._addresses, {}
        # Rounded only now, since most addresses have only a share of a miss.
        profile = symbols.profile(addresses, self, self._guest)
        return {name: rounded(counts) for name, counts in profile.items()}

    def traffic(self) -> Traffic:
        passed = self.session.state["passed"]
        return Traffic(self.session.state["messages"], sum(passed["send"]), sum(passed["fault"]))

    def skip(self, requests: int, load: Job) -> None:
        self._sampler.skip(_Loaded(self, load), requests)

    def warm(self, requests: int, load: Job) -> None:
        self._sampler.warm(_Loaded(self, load), requests)

    def count(self, requests: int, load: Job) -> list[Tallies]:
        before = self.session.state["passed"]
        window = self._sampler.count(_Loaded(self, load), requests)
        after = self.session.state["passed"]
        for estimate in window.estimates:
            for core, counts in enumerate(estimate):
                for name in EXACT:
                    kind = statistics.EVENTS[name]
                    counts[name] = after[kind][core] - before[kind][core]
        add_rows(self._addresses, window.addresses)
        return window.estimates


class _Loaded:
    """The sampler's view of the server."""

    def __init__(self, server: Gem5Server, load: Job) -> None:
        self._server, self._session, self._load = server, server.session, load

    def position(self) -> Position:
        return Position(self._session.state["messages"], self._session.state["server_instructions"])

    def run(self, requests: int, instructions: int | None = None) -> bool:
        def over() -> bool:
            return self.position().requests >= requests or self._load.finished()

        def far_enough() -> bool:
            return instructions is not None and self.position().instructions >= instructions

        self._session.wait_for(lambda: far_enough() or over(), None, [requests, instructions])
        return not over()

    def mark(self, mark: Mark) -> None:
        self._server.mark(mark)

    def take(self) -> Counts:
        counts = self._server.take_counts()
        self._session.process.drop_function_trace()
        return counts
