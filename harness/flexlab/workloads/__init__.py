"""Workloads: each knows one server or load generator, and no backend."""

from pydantic import ValidationError

from flexlab.errors import FlexlabError, unknown
from flexlab.experiment import Experiment, Grid
from flexlab.tomlfile import explain
from flexlab.workloads import foreign
from flexlab.workloads.anyserver import AnyServer
from flexlab.workloads.apache import Apache
from flexlab.workloads.base import BaseWorkload
from flexlab.workloads.bind import Bind
from flexlab.workloads.calibration import Calibration
from flexlab.workloads.command import Command
from flexlab.workloads.http import Http
from flexlab.workloads.injection import CallCost, Injection, Recovery
from flexlab.workloads.lighttpd import Lighttpd
from flexlab.workloads.mariadb import MariaDb
from flexlab.workloads.memcached import Memcached
from flexlab.workloads.micro import FailedReceive, ModeSwitch, NullCall
from flexlab.workloads.nginx import NginxUnderApacheBench, NginxUnderHttperf
from flexlab.workloads.nginx_proxy import NginxAsTlsProxy
from flexlab.workloads.pipelined import PipelinedMemcached
from flexlab.workloads.pollution import Footprint
from flexlab.workloads.portsize import PortSize
from flexlab.workloads.several import Several

WORKLOADS: dict[str, type[BaseWorkload]] = {
    "modeswitch": ModeSwitch,
    "null-call": NullCall,
    "failed-recv": FailedReceive,
    "memcached": Memcached,
    "memcached-pipelined": PipelinedMemcached,
    "http": Http,
    "apache": Apache,
    "mariadb": MariaDb,
    "bind": Bind,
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


def create(experiment: Experiment, profile_name: str) -> BaseWorkload:
    """The workload for one profile, once it has been checked that it fits the experiment."""
    name = experiment.workload
    if not (kind := WORKLOADS.get(name) or foreign.find(name, experiment.file.parent)):
        raise FlexlabError(unknown("workload", name, {*WORKLOADS, *foreign.installed()}))
    strange = experiment.own_names - kind.params - kind.optional_params
    if strange and not kind.takes_own_names:
        raise FlexlabError(f"sweeps: {unknown('key', min(strange), Grid.model_fields)}")

    for variant in experiment.variants:
        if variant not in kind.variants and not kind.takes_own_names:
            raise FlexlabError(unknown(f"variant of {name}", variant, kind.variants))
    profile = experiment.profile(profile_name)
    for point in experiment.points(profile):
        given = set(point) - {"cores", "mitigations"}
        if missing := kind.params - given:
            raise FlexlabError(f"the {name} workload needs a sweep of {min(missing)}")
        if (extra := given - kind.params - kind.optional_params) and not kind.takes_own_names:
            raise FlexlabError(f"the {name} workload has no parameter {min(extra)}")
    settings = [*experiment.settings.items(), *profile.settings.items()]
    try:
        workload = kind({key.lower(): value for key, value in settings})
    except ValidationError as error:
        raise FlexlabError(explain(error, "settings")) from None
    workload.find_files(experiment.file.parent)
    for point in experiment.points(profile):
        for variant in profile.variants or experiment.variants:
            workload.check_point(variant, point)
    return workload
