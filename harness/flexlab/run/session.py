"""One `flexlab run`: checks its options, builds what it needs, and runs its experiments."""

import functools
import re
from dataclasses import dataclass, replace

from flexlab import backends, ui
from flexlab.backends.base import SIMULATED_LIMIT_S, Backend, Options
from flexlab.backends.ssh.hosts import Hosts
from flexlab.build import build_guest, layer
from flexlab.build.kernel import FLAVOURS
from flexlab.errors import FlexlabError, unknown
from flexlab.model import hardware
from flexlab.model.experiment import Experiment
from flexlab.model.hardware import Hardware
from flexlab.run import catalogue, runner
from flexlab.run.plan import Run, runs_of, those_that
from flexlab.run.runner import Plan


@dataclass(frozen=True)
class Machinery:
    """The options that choose the machines."""

    backend: str = backends.AUTO
    flavour: str = "release"
    limit_s: float = SIMULATED_LIMIT_S
    functions: bool = False
    hosts: Hosts = Hosts()  # noqa: RUF009 (it is frozen)


def _check(plan: Plan, asked: Machinery, kind: type[Backend], runs: list[Run]) -> None:
    """Rejects any option that the backend would ignore."""
    able = kind.abilities
    # A microbenchmark takes the sizes of the caches from the machine file on any backend.
    sized = plan.hardware != hardware.load() and all(run.workload.needs_client for run in runs)
    needs = {
        "--machine": (sized, "simulates"),
        "--jobs": ((plan.jobs or 1) > 1, "simulates"),
        "--slurm": (bool(plan.slurm), "simulates"),
        "--limit": (asked.limit_s != SIMULATED_LIMIT_S, "counts_cycles"),
        "--functions": (asked.functions, "counts_cycles"),
    }
    for option, (given, ability) in needs.items():
        if given and not getattr(able, ability):
            raise FlexlabError(f"{option} needs a simulator: --backend {those_that(ability)}")
    if plan.slurm:
        plan.slurm.check()
    if asked.flavour != "release" and (able.as_it_is or not able.uses_host):
        raise FlexlabError(f"--flavour chooses a guest, and the {kind.name} backend boots none")
    if asked.hosts != Hosts() and able.uses_host:
        remote = those_that("uses_host", False)
        raise FlexlabError(f"--server and the options beside it need --backend {remote}")


def _backend(name: str, options: Options, machine: Hardware) -> Backend:
    return backends.create(name, replace(options, machine=machine))


def run(plan: Plan, asked: Machinery) -> int:
    """Checks everything, then builds and runs. Returns how many runs were invalid."""
    if asked.flavour not in FLAVOURS:
        raise FlexlabError(unknown("flavour", asked.flavour, FLAVOURS))
    if plan.label is None and asked.flavour != "release":
        plan = replace(plan, label=asked.flavour)
    elif plan.label is not None and not re.fullmatch(r"\w[\w.+-]{0,39}", plan.label):
        raise FlexlabError(f"--label takes up to 40 letters, digits and ._+-, not {plan.label!r}")

    # Experiments are grouped by backend and software, which together decide the machines.
    groups: dict[tuple[str, tuple[str, ...], bool], list[Experiment]] = {}
    for experiment in plan.experiments:
        kind = backends.kind_of(name := catalogue.backend_for(experiment, asked.backend))
        _check(plan, asked, kind, runs := runs_of(experiment, plan.profile, kind, plan.hardware))
        software = layer.check_names(runs[0].workload.packages), runs[0].workload.host_files
        groups.setdefault((name, *software), []).append(experiment)

    invalid = 0
    for (name, packages, host_files), group in groups.items():
        if packages and not backends.kind_of(name).abilities.uses_host:
            ui.say(f"Nothing is installed on your own machines. They need: {', '.join(packages)}")
        guest = functools.cache(functools.partial(build_guest, asked.flavour, packages=packages))
        given = asked.limit_s, asked.functions, asked.hosts, packages, host_files
        backend_for = functools.partial(_backend, name, Options(guest, None, *given))
        machine = backends.kind_of(name).as_modelled(plan.hardware)
        invalid += runner.run(replace(plan, experiments=group, hardware=machine), backend_for)
    return invalid
