"""The example HTTP server over epoll, io_uring and libflexsc, under ApacheBench."""

from typing import Any

from flexlab.workloads.apachebench import ROOT, ApacheBench, HttpSettings
from flexlab.workloads.base import Trial, placement


class ExampleSettings(HttpSettings):
    sendfile: bool = False


class Http(ApacheBench):
    variants = ("epoll", "io_uring", "flexsc", "flexsc-paper")
    port = 8080
    simulated_s = 180
    settings: ExampleSettings

    def __init__(self, settings: dict[str, Any]) -> None:
        self.settings = ExampleSettings.model_validate(settings)

    def server_command(self, trial: Trial) -> list[str]:
        if trial.uses_flexsc:
            program = [*placement(trial), "httpd-flexsc"]
        else:
            program = ["httpd-epoll" if trial.variant == "epoll" else "httpd-uring"]
        return [*program, str(self.port), ROOT, *(["sendfile"] if self.settings.sendfile else [])]
