"""Several servers in one experiment, for the tables that compare them."""

from collections.abc import Set
from typing import Any

from flexlab.errors import FlexlabError, unknown
from flexlab.experiment import Params
from flexlab.tomlfile import Table
from flexlab.workloads.apache import Apache
from flexlab.workloads.apachebench import HttpSettings
from flexlab.workloads.base import BaseWorkload
from flexlab.workloads.bind import Bind, BindSettings
from flexlab.workloads.mariadb import MariaDb, MariaDbSettings
from flexlab.workloads.memcached import Memcached, MemcachedSettings
from flexlab.workloads.nginx import NginxUnderApacheBench
from flexlab.workloads.tuning import TUNING_AND_THREADS

SERVERS: dict[str, type[BaseWorkload]] = {
    "apache": Apache,
    "bind": Bind,
    "mariadb": MariaDb,
    "memcached": Memcached,
    "nginx": NginxUnderApacheBench,
}


class SeveralSettings(Table):
    apache: HttpSettings = HttpSettings()
    bind: BindSettings = BindSettings()
    mariadb: MariaDbSettings = MariaDbSettings()
    memcached: MemcachedSettings = MemcachedSettings()
    nginx: HttpSettings = HttpSettings()


class Several(BaseWorkload):
    variants = ("sync", "epoll", "flexsc", "flexsc-paper")
    params = frozenset({"server", "concurrency"})
    optional_params = TUNING_AND_THREADS
    needs_client = True

    def __init__(self, settings: dict[str, Any]) -> None:
        self.settings = SeveralSettings.model_validate(settings)
        each = self.settings.model_dump()
        self._servers = {name: kind(each[name]) for name, kind in SERVERS.items()}

    def memory_mb_at(self, point: Params) -> int:
        return self.at(point).memory_mb

    def memory_mb_at_speed(self, point: Params) -> int:
        return self.at(point).memory_mb_at_speed(point)

    def simulated_s_at(self, point: Params) -> float:
        return self.at(point).simulated_s

    def check_point(self, variant: str, point: Params) -> None:
        name = str(point["server"])
        if name not in SERVERS:
            raise FlexlabError(unknown("server", name, SERVERS))
        if variant not in SERVERS[name].variants:
            raise FlexlabError(unknown(f"variant of {name}", variant, SERVERS[name].variants))
        if missing := SERVERS[name].params - set(point):
            raise FlexlabError(f"the {name} server needs a sweep of {min(missing)}")
        # Released files may give threads to a server that has no use for them.
        named = {key: value for key, value in point.items() if key != "threads"}
        self._servers[name].check_point(variant, named)

    def estimate_s(self, seconds: float) -> float:
        return sum(server.estimate_s(seconds) for server in self._servers.values()) / len(SERVERS)

    def defaults_beside(self, swept: Set[str]) -> str:
        return "".join(server.defaults_beside(swept) for server in self._servers.values())

    def at(self, point: Params) -> BaseWorkload:
        return self._servers[str(point["server"])]
