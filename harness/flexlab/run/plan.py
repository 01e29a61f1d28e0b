"""Turns an experiment into runs, each of which says all that is needed to make it."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from flexlab import workloads
from flexlab.backends import BACKENDS, pinning
from flexlab.backends.base import Backend, Spec
from flexlab.build import cache
from flexlab.errors import FlexlabError
from flexlab.model import hardware
from flexlab.model.experiment import Experiment, Params
from flexlab.model.hardware import Hardware
from flexlab.run import machines
from flexlab.workloads.base import BaseWorkload
from flexlab.workloads.loads.base import USUAL_CONNECTIONS

MAX_CLIENT_CORES = 4
# Below this many connections a point measures latency, which a NIC's throttle would then set.
THROTTLED_FROM = 64
BOOT_S = 3
# How many times as fast a run is where time is modelled as where it is simulated.
MODEL_SPEED = 20


@dataclass(frozen=True)
class Run:
    experiment: Experiment
    workload: BaseWorkload  # a Server, which names its load, or a Workload
    variant: str
    params: Params
    repeat: int
    seconds: float
    windows: int | None
    hardware: Hardware
    # The server's, and then the client's if there is one.
    specs: tuple[Spec, ...]
    # A hash of what, beside the backend, must be the same for two runs to be repeats.
    work: str
    estimate_s: float

    @property
    def name(self) -> str:
        point = " ".join(f"{name}={value}" for name, value in self.params.items())
        return f"{self.experiment.id} {self.variant} {point} repeat={self.repeat}"


def those_that(ability: str, value: bool = True) -> str:
    kinds = BACKENDS.items()
    return " or ".join(name for name, kind in kinds if getattr(kind.abilities, ability) == value)


def _specs(workload: BaseWorkload, point: Params, backend: type[Backend]) -> tuple[Spec, ...]:
    cores, mitigations = int(point["cores"]), point["mitigations"] == "on"
    if not workload.needs_client:
        return (Spec(cores, mitigations, workload.memory_mb),)
    real = backend.abilities.time == "real"
    busy = int(point.get("concurrency", USUAL_CONNECTIONS)) >= THROTTLED_FROM
    server = Spec(
        *(cores, mitigations, workload.memory_mb_at_speed(point) if real else workload.memory_mb),
        slowed=workload.outruns_client,
        # Only a simulator's NIC has a throttle. Elsewhere this is constant, so points share a boot.
        throttled=point.get("throttle", "on" if busy else "off") == "on"
        or not backend.abilities.counts_cycles,
        sharing=str(point.get("sharing", "none")),
        has_client=True,
        files_mb=workload.files_mb,
        counts_closes=backend.abilities.time == "modelled" and workload.counts_closes(point),
    )
    return server, Spec(cores=max(1, min(len(pinning.own_cores()) - cores, MAX_CLIENT_CORES)))


def _check_effect(point: Params, workload: BaseWorkload, backend: type[Backend]) -> None:
    """Rejects a sweep that the backend would ignore, since its points would all be the same."""
    able, needs = backend.abilities, {"throttle": "counts_cycles", "sharing": "as_it_is"}
    for name in point:
        ability = "simulates" if re.match(r"machine(\.|$)", name) else needs.get(name)
        if ability and not getattr(able, ability):
            raise FlexlabError(f"sweeps.{name} needs the backend {those_that(ability)}")
        if name.startswith("machine.") and re.match(backend.ignores, name.partition(".")[2]):
            raise FlexlabError(f"sweeps.{name} has no effect on {backend.name}")
    if workload.needs_cycles and not able.counts_cycles:
        raise FlexlabError(f"its workload needs the backend {those_that('counts_cycles')}")


def _estimate_s(work: BaseWorkload, point: Params, seconds: float, kind: type[Backend]) -> float:
    if not kind.abilities.counts_cycles:
        # A workload's own estimate allows for emulation.
        return 2 * seconds + 1 if kind.abilities.as_it_is else work.estimate_s(seconds)
    # A window grows with the connections, and starting does not.
    size = max(int(point.get("concurrency", USUAL_CONNECTIONS)) / USUAL_CONNECTIONS, 0.3)
    return work.simulated_s * size / (MODEL_SPEED if kind.abilities.time == "modelled" else 1)


def _runs(form: Experiment, name: str, backend: type[Backend], usual: Hardware) -> Iterator[Run]:
    workload, profile, able = workloads.create(form, name), form.profile(name), backend.abilities
    variants, seconds = list(dict.fromkeys(profile.variants or form.variants)), profile.seconds
    named = sorted({str(point["machine"]) for point in form.all_points() if "machine" in point})
    work = cache.key(
        *(form.workload, workload.setup(form.sweeps.values().keys()), type(workload).__module__),
        repr((seconds, profile.windows if able.counts_cycles else None)),
        *(machines.load(each, form.file.parent).model_dump_json() for each in named),
    )
    boots: dict[tuple[tuple[Spec, ...], Hardware], list[Params]] = {}
    for point in form.points(profile):
        _check_effect(point, workload.at(point), backend)
        machine = machines.at(point, usual, form.file.parent, backend.as_modelled)
        boots.setdefault((_specs(workload.at(point), point, backend), machine), []).append(point)

    for (specs, machine), points in boots.items():
        is_steady = all(workload.at(point).repeats_closely(point) for point in points)
        once = able.deterministic or (able.runs_once and is_steady)
        for repeat in range(1 if once else profile.repeats):
            first = repeat % len(variants)
            for point in points:
                chosen = workload.at(point)
                estimate_s = _estimate_s(chosen, point, seconds, backend)
                for variant in variants[first:] + variants[:first]:
                    yield Run(
                        *(form, chosen, variant, point, repeat, seconds, profile.windows),
                        *(machine, specs, work, estimate_s),
                    )


def runs_of(
    experiment: Experiment, profile: str, backend: type[Backend], usual: Hardware | None = None
) -> list[Run]:
    """Returns an experiment's runs, ordered so that points with the same machines share a boot.

    Within a boot the variants alternate, and take turns to go first, so that drift hits all alike.
    """
    form = experiment.for_backend(backend.name, backend.abilities)
    form.profile(profile)
    try:
        return list(_runs(form, profile, backend, usual or hardware.load()))
    except FlexlabError as error:
        raise FlexlabError(f"{experiment.id}: {error}") from None


def estimate_s(runs: list[Run]) -> float:
    return sum(run.estimate_s for run in runs) + BOOT_S * len({run.specs for run in runs})
