"""The `tuning` parameter: switches joined by dots, such as "multi_accept.rps", or "plain"."""

from collections.abc import Iterator, Mapping, Set
from contextlib import contextmanager
from typing import ClassVar

from flexlab.backends.base import Job
from flexlab.errors import FlexlabError, unknown
from flexlab.experiment import Params
from flexlab.variants import PAPER
from flexlab.workloads import defaults, steering
from flexlab.workloads.base import Trial
from flexlab.workloads.defaults import PLAIN, Default
from flexlab.workloads.server import ServerWorkload

TUNING = frozenset({"tuning"})
TUNING_AND_THREADS = TUNING | {"threads"}


def split(tuning: str) -> frozenset[str]:
    return frozenset() if tuning == PLAIN else frozenset(tuning.split("."))


class Tuned(ServerWorkload):
    """A server that runs at its best setting, unless the point names another."""

    optional_params = TUNING
    # Its key among the defaults.
    server_name: ClassVar[str]
    # By variant, those beyond the kernel's.
    own_switches: ClassVar[Mapping[str, frozenset[str]]] = {}
    needs_several_cores: ClassVar[frozenset[str]] = frozenset()
    # Of each group, a tuning can have one.
    exclusive: ClassVar[tuple[tuple[str, ...], ...]] = ()

    def check_point(self, variant: str, point: Params) -> None:
        tuning = str(point.get("tuning", PLAIN))
        switches = split(tuning)
        if switches and variant == PAPER:
            raise FlexlabError(f"{PAPER} runs as it was published, so its tuning can only be plain")
        if PLAIN in switches:
            raise FlexlabError(f"tuning '{tuning}' joins {PLAIN}, which stands alone, to more")
        known = steering.SWITCHES | self.own_switches.get(variant, frozenset())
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
        return defaults.get(self.server_name, variant, cores)

    def defaults_beside(self, swept: Set[str]) -> str:
        usual = [self.default(variant, cores) for variant in self.variants for cores in (1, 2)]
        tunings = [each.tuning for each in usual if "tuning" not in swept]
        return repr([tunings, [each.threads_per_core for each in usual if "threads" not in swept]])

    def switches(self, trial: Trial) -> frozenset[str]:
        usual = self.default(trial.variant, trial.server.spec.cores).tuning
        return split(str(trial.params.get("tuning", usual)))

    def threads(self, trial: Trial) -> int:
        cores = trial.server.spec.cores
        usual = self.default(trial.variant, cores).threads_per_core * cores
        return int(trial.params.get("threads", usual))

    @contextmanager
    def serving(self, trial: Trial) -> Iterator[Job]:
        switches = self.switches(trial)
        kernels = switches & steering.SWITCHES
        if kernels and "tuning" not in trial.params and not steering.is_our_guest(trial.server):
            trial.flags.append(f"without {'.'.join(sorted(kernels))}, unless the tuning names it")
            switches, kernels = switches - kernels, frozenset()
        trial.log.append(f"# tuning: {'.'.join(sorted(switches)) or PLAIN}\n")
        with steering.applied(trial.server, kernels, trial.log), super().serving(trial) as job:
            yield job
