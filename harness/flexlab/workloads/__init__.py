"""Workloads: each knows one server or load generator, and no backend."""

from pydantic import ValidationError

from flexlab.errors import FlexlabError, unknown
from flexlab.experiment import Experiment, explain
from flexlab.workloads.base import Workload
from flexlab.workloads.http import Http
from flexlab.workloads.memcached import Memcached
from flexlab.workloads.micro import ModeSwitch, NullCall

WORKLOADS: dict[str, type[Workload]] = {
    "modeswitch": ModeSwitch,
    "null-call": NullCall,
    "memcached": Memcached,
    "http": Http,
}


def create(experiment: Experiment) -> Workload:
    """The experiment's workload, once it has been checked that the two fit."""
    name = experiment.workload
    if name not in WORKLOADS:
        raise FlexlabError(unknown("workload", name, WORKLOADS))
    kind = WORKLOADS[name]

    for variant in experiment.variants:
        if variant not in kind.variants:
            raise FlexlabError(unknown(f"variant of {name}", variant, kind.variants))
    for profile in experiment.profiles.values():
        for point in experiment.points(profile):
            given = set(point) - {"cores", "mitigations"}
            if missing := kind.params - given:
                raise FlexlabError(f"the {name} workload needs a sweep of {min(missing)}")
            if extra := given - kind.params:
                raise FlexlabError(f"the {name} workload has no parameter {min(extra)}")
    try:
        return kind(experiment.settings)
    except ValidationError as error:
        raise FlexlabError(explain(error, "settings")) from None
