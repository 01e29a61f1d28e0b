"""nginx on epoll and on libflexsc, under ApacheBench or httperf."""

from typing import ClassVar

from flexlab.model.experiment import Params
from flexlab.workloads.base import Trial, syscall_cores
from flexlab.workloads.loads.ab import ROOT, Ab, HttpSettings
from flexlab.workloads.loads.httperf import Httperf, HttperfSettings
from flexlab.workloads.servers.tuning import Tuned

CONFIGURATION = "/tmp/nginx.conf"
CONNECTIONS = 16384
TEMPORARY = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
OF_LISTENER = ("deferred", "reuseport")
SWITCHES = frozenset({"multi_accept", *OF_LISTENER})


def _workers(trial: Trial, switches: frozenset[str], remote: bool) -> str:
    """Returns the workers' configuration: a pinned worker for each core.

    With `remote`, as in the ATC paper, there is one worker, and its calls have the other cores.
    """
    cpus = trial.server.cpus
    if trial.uses_flexsc:
        method = f"use flexsc; flexsc_parking {'off' if trial.variant == 'flexsc-paper' else 'on'};"
        if remote and len(cpus) > 1:
            method += f" flexsc_cores {' '.join(map(str, syscall_cores(trial)))};"
    else:
        method = "use epoll;"
    if "multi_accept" in switches:
        method += " multi_accept on;"
    return f"""
        worker_processes {1 if remote or "one_worker" in switches else len(cpus)};
        worker_cpu_affinity auto {sum(1 << cpu for cpu in cpus):b};
        events {{ {method} worker_connections {CONNECTIONS}; }}"""


class Nginx(Tuned):
    variants = ("epoll", "flexsc", "flexsc-user", "flexsc-paper")
    server_name = "nginx"
    own_switches = {
        "epoll": SWITCHES | {"one_worker"},
        "flexsc": SWITCHES | {"one_worker", "remote"},
    }
    needs_several_cores = frozenset({"one_worker", "remote"})
    port = 80
    listen_options: ClassVar[tuple[str, ...]] = ()

    def configuration(self, trial: Trial, more: str = "", beside: str = "") -> str:
        """Returns nginx.conf, with sendfile and tcp_nopush on as in Debian's.

        `more` goes in the server block, and `beside` next to that block.
        """
        switches = self.switches(trial)
        options = [*self.listen_options, *sorted(switches.intersection(OF_LISTENER))]
        listen = " ".join([f"{self.port} backlog={CONNECTIONS}", *options])
        return f"""
            daemon off;
            user nobody nogroup;
            pid /tmp/nginx.pid;
            {_workers(trial, switches, self.runs_remotely(trial))}
            http {{
                {" ".join(f"{name}_temp_path /tmp/{name};" for name in TEMPORARY)}
                access_log off;
                sendfile on;
                tcp_nopush on;
                keepalive_requests 1000000;
                server {{ listen {listen}; root {ROOT}; {more} }}
                {beside}
            }}"""

    def prepare(self, trial: Trial) -> None:
        super().prepare(trial)
        trial.server.put(CONFIGURATION, self.configuration(trial).encode())

    def server_command(self, trial: Trial) -> list[str]:
        return ["nginx-flexsc" if trial.uses_flexsc else "nginx", "-c", CONFIGURATION]


class NginxUnderApacheBench(Nginx):
    settings: HttpSettings

    @property
    def load(self) -> Ab:
        return Ab(self.settings, self.port)

    def counts_closes(self, point: Params) -> bool:
        """True without keep-alive: the port replies in one write if it batches, else in two."""
        return not self.settings.keep_alive and "rate" not in point


class NginxUnderHttperf(Nginx):
    params = frozenset({"rate"})
    settings: HttperfSettings

    @property
    def load(self) -> Httperf:
        return Httperf(self.settings, self.port)
