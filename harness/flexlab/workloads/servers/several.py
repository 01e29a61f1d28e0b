"""Several servers in one experiment, for the tables that compare them."""

from collections.abc import Set
from typing import Any

from flexlab.errors import FlexlabError, unknown
from flexlab.model.experiment import Params
from flexlab.model.tomlfile import Table
from flexlab.workloads.base import BaseWorkload
from flexlab.workloads.loads.ab import HttpSettings
from flexlab.workloads.loads.memcaslap import MemcachedSettings
from flexlab.workloads.servers.apache import Apache
from flexlab.workloads.servers.bind import Bind, BindSettings
from flexlab.workloads.servers.mariadb import MariaDb, MariaDbSettings
from flexlab.workloads.servers.memcached import Memcached
from flexlab.workloads.servers.nginx import NginxUnderApacheBench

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
    """Stands for several servers. `at` chooses the one that is checked, planned and measured."""

    variants = ()
    params = frozenset({"server"})
    needs_client = True
    settings: SeveralSettings

    def __init__(self, settings: dict[str, Any]) -> None:
        super().__init__(settings)
        each = self.settings.model_dump()
        self._servers = {name: kind(each[name]) for name, kind in SERVERS.items()}

    def at(self, point: Params) -> BaseWorkload:
        if (name := str(point.get("server", ""))) not in SERVERS:
            raise FlexlabError(f"sweeps.server: {unknown('server', name, SERVERS)}")
        return self._servers[name]

    def setup(self, swept: Set[str]) -> str:
        return "".join(server.setup(swept) for server in self._servers.values())

    def estimate_s(self, seconds: float) -> float:
        return max(server.estimate_s(seconds) for server in self._servers.values())
