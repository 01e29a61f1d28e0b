"""The `tuning` parameter: switches joined by dots, such as "multi_accept.rps", or "plain"."""

from collections.abc import Iterator, Mapping, Set
from contextlib import contextmanager
from typing import ClassVar

from flexlab import variants
from flexlab.backends.base import Job
from flexlab.errors import FlexlabError, unknown
from flexlab.model.caveats import Caveat
from flexlab.model.experiment import Params
from flexlab.variants import PAPER
from flexlab.workloads.base import Trial
from flexlab.workloads.server import Server
from flexlab.workloads.servers import defaults, steering
from flexlab.workloads.servers.defaults import PLAIN, Default

TUNING = frozenset({"tuning"})
TUNING_AND_THREADS = TUNING | {"threads"}


def split(tuning: str) -> frozenset[str]:
    return frozenset() if tuning == PLAIN else frozenset(tuning.split("."))


def _tuned_as(variant: str) -> str:
    """Returns the variant whose tunings apply. Our two engines share theirs."""
    return variants.OURS if variant == variants.USER else variant


class Tuned(Server):
    """A server that runs at its best setting, unless the point names another."""

    params = frozenset({"concurrency"})
    optional_params = TUNING
    # The server's key in defaults.DEFAULTS.
    server_name: ClassVar[str]
    # By variant, the server's own switches, beyond the kernel's in steering.py.
    own_switches: ClassVar[Mapping[str, frozenset[str]]] = {}
    needs_several_cores: ClassVar[frozenset[str]] = frozenset()
    # Groups of switches, of which a tuning can have only one each.
    exclusive: ClassVar[tuple[tuple[str, ...], ...]] = ()

    def check_point(self, variant: str, point: Params) -> None:
        tuning = str(point.get("tuning", PLAIN))
        switches = split(tuning)
        if switches and variant == PAPER:
            raise FlexlabError(f"{PAPER} runs as it was published, so its tuning can only be plain")
        if PLAIN in switches:
            raise FlexlabError(f"tuning '{tuning}' joins {PLAIN}, which stands alone, to more")
        known = steering.SWITCHES | self.own_switches.get(_tuned_as(variant), frozenset())
        if strange := switches - known:
            kind = f"tuning of {self.server_name} on {variant}"
            raise FlexlabError(unknown(kind, min(strange), known | {PLAIN}))
        several = switches & (steering.ON_SEVERAL_CORES | self.needs_several_cores)
        if several and point.get("cores", 1) == 1:
            raise FlexlabError(f"the tuning {min(several)} needs more than one core")
        for group in (*steering.EXCLUSIVE, *self.exclusive):
            if len(both := sorted(switches.intersection(group))) > 1:
                raise FlexlabError(f"the tunings {both[0]} and {both[1]} exclude each other")

    def default(self, variant: str, cores: int) -> Default:
        return defaults.get(self.server_name, _tuned_as(variant), cores)

    def setup(self, swept: Set[str]) -> str:
        """Includes the defaults, so that changing one outdates the runs that relied on it."""
        usual = [self.default(variant, cores) for variant in self.variants for cores in (1, 2, 4)]
        tunings = [each.tuning for each in usual if "tuning" not in swept]
        threads = [each.threads_per_core for each in usual if "threads" not in swept]
        return super().setup(swept) + repr([tunings, threads])

    def _wanted(self, trial: Trial) -> frozenset[str]:
        if "tuning" in trial.params:
            return split(str(trial.params["tuning"]))
        usual = split(self.default(trial.variant, trial.server.spec.cores).tuning)
        return usual - steering.FOR_ONE_QUEUE if trial.server.has_queue_per_core else usual

    def switches(self, trial: Trial) -> frozenset[str]:
        """Returns the switches to use. Defaults never change the kernel of a user's own machine."""
        allowed = "tuning" in trial.params or trial.server.is_disposable
        return self._wanted(trial) - (frozenset() if allowed else steering.SWITCHES)

    def caveats(self, trial: Trial) -> list[Caveat]:
        left = ".".join(sorted(self._wanted(trial) - self.switches(trial)))
        return [Caveat("untuned", f"without {left}, unless the tuning names it")] if left else []

    def runs_remotely(self, trial: Trial) -> bool:
        """Whether one loop has the first core, and its calls the others."""
        return trial.variant == PAPER or "remote" in self.switches(trial)

    def threads(self, trial: Trial) -> int:
        cores = trial.server.spec.cores
        usual = self.default(trial.variant, cores).threads_per_core * cores
        return int(trial.params.get("threads", usual))

    @contextmanager
    def serving(self, trial: Trial) -> Iterator[Job]:
        switches = self.switches(trial)
        trial.log.append(f"# tuning: {'.'.join(sorted(switches)) or PLAIN}\n")
        kernels = switches & steering.SWITCHES
        with steering.applied(trial.server, kernels, trial.log), super().serving(trial) as job:
            yield job
