"""The example HTTP server over epoll, io_uring and libflexsc, under ApacheBench."""

from flexlab.workloads.apachebench import ROOT, ApacheBench
from flexlab.workloads.base import Trial, placement


class Http(ApacheBench):
    variants = ("epoll", "io_uring", "flexsc", "flexsc-paper")
    port = 8080

    def server_command(self, trial: Trial) -> list[str]:
        if trial.uses_flexsc:
            program = [*placement(trial), "httpd-flexsc"]
        else:
            program = ["httpd-epoll" if trial.variant == "epoll" else "httpd-uring"]
        return [*program, str(self.port), ROOT]
