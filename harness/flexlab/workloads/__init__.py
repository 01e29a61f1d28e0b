"""Workloads: each knows one server or load generator, and no backend."""

from flexlab.errors import FlexlabError, unknown
from flexlab.model.experiment import OF_MACHINE, Experiment, Grid, Params, varied
from flexlab.workloads.base import BaseWorkload
from flexlab.workloads.micro.calibration import Calibration
from flexlab.workloads.micro.calls import FailedReceive, ModeSwitch, NullCall
from flexlab.workloads.micro.footprint import Footprint
from flexlab.workloads.micro.injection import CallCost, Injection, Recovery
from flexlab.workloads.micro.portsize import PortSize
from flexlab.workloads.own import foreign
from flexlab.workloads.own.command import Command
from flexlab.workloads.own.server import AnyServer
from flexlab.workloads.server import Server
from flexlab.workloads.servers.apache import Apache
from flexlab.workloads.servers.bind import Bind
from flexlab.workloads.servers.http import Http, ThreadedHttp
from flexlab.workloads.servers.lighttpd import Lighttpd
from flexlab.workloads.servers.mariadb import MariaDb
from flexlab.workloads.servers.memcached import Memcached, PipelinedMemcached
from flexlab.workloads.servers.nginx import NginxUnderApacheBench, NginxUnderHttperf
from flexlab.workloads.servers.nginx_proxy import NginxAsTlsProxy
from flexlab.workloads.servers.redis import Redis
from flexlab.workloads.servers.several import Several

WORKLOADS: dict[str, type[BaseWorkload]] = {
    "modeswitch": ModeSwitch,
    "null-call": NullCall,
    "failed-recv": FailedReceive,
    "memcached": Memcached,
    "memcached-pipelined": PipelinedMemcached,
    "http": Http,
    "http-threads": ThreadedHttp,
    "apache": Apache,
    "mariadb": MariaDb,
    "bind": Bind,
    "redis": Redis,
    "nginx": NginxUnderApacheBench,
    "nginx-httperf": NginxUnderHttperf,
    "nginx-tls-proxy": NginxAsTlsProxy,
    "lighttpd": Lighttpd,
    "port-size": PortSize,
    "several": Several,
    "footprint": Footprint,
    "injection": Injection,
    "call-cost": CallCost,
    "recovery": Recovery,
    "calibration": Calibration,
    "command": Command,
    "server": AnyServer,
}


def _check_point(workload: BaseWorkload, name: str, variant: str, point: Params) -> None:
    chosen = workload.at(point)
    needed = workload.params | chosen.params
    if missing := needed - set(point):
        raise FlexlabError(f"the {name} workload needs a sweep of {min(missing)}")
    if not chosen.takes_own_names:
        if variant not in chosen.variants:
            raise FlexlabError(unknown(f"variant of {name}", variant, chosen.variants))
        # A table of several servers may give threads to one that has no use for them.
        known = needed | chosen.optional_params | ({"threads"} if chosen is not workload else set())
        known |= {"rate"} if isinstance(chosen, Server) and chosen.load.exchange else set()
        if extra := [key for key in point if key not in known and not OF_MACHINE.match(key)]:
            raise FlexlabError(f"the {name} workload has no parameter {extra[0]}")
    if not chosen.needs_client and (extra := [k for k in ("throttle", "sharing") if k in point]):
        raise FlexlabError(f"{extra[0]} is for servers, and the {name} workload has none")
    chosen.check_point(variant, point)


def create(experiment: Experiment, profile_name: str) -> BaseWorkload:
    """The workload for one profile, once it has been checked that it fits the experiment."""
    name = experiment.workload
    if not (kind := WORKLOADS.get(name) or foreign.find(name, experiment.file.parent)):
        raise FlexlabError(unknown("workload", name, {*WORKLOADS, *foreign.installed()}))
    strange = experiment.own_names - kind.params - kind.optional_params
    if strange and not kind.takes_own_names:
        raise FlexlabError(f"sweeps: {unknown('key', min(strange), Grid.model_fields)}")

    profile = experiment.profile(profile_name)
    settings = [*experiment.settings.items(), *profile.settings.items()]
    workload = kind({key.lower(): value for key, value in settings})
    workload.find_files(experiment.file.parent)
    points = experiment.points(profile)
    for point in points:
        for variant in profile.variants or experiment.variants:
            _check_point(workload, name, variant, point)
    if keys := workload.without_effect(set(experiment.variants), varied(points)):
        raise FlexlabError(f"{min(keys)} can have no effect with these variants and commands")
    return workload
