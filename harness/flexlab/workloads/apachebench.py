"""A base class for any HTTP server that serves ROOT, with ApacheBench as its load."""

from flexlab.workloads.loads.ab import ROOT as ROOT
from flexlab.workloads.loads.ab import Ab, HttpSettings
from flexlab.workloads.server import Server


class ApacheBench(Server):
    params = frozenset({"concurrency"})
    settings: HttpSettings

    @property
    def load(self) -> Ab:
        return Ab(self.settings, self.port)
