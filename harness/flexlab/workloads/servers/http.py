"""The example HTTP server: over epoll, io_uring and libflexsc, and with threads."""

from flexlab.workloads.base import (
    THREADED_VARIANTS,
    Trial,
    on_first_core,
    placement,
    threads_launcher,
)
from flexlab.workloads.loads.ab import ROOT, Ab, HttpSettings
from flexlab.workloads.servers.tuning import TUNING, Tuned

# The switches that are options of httpd-uring under the same name.
URING_FLAGS = frozenset({"multishot", "direct", "link", "statx", "trap_files", "napi"})
RING_SIZES = {f"ring{1 << bits}": 1 << bits for bits in range(3, 12)}
URING_SWITCHES = URING_FLAGS | RING_SIZES.keys() | {"buffers", "sqpoll"}
FEWEST_BUFFERS = 16


def _uring_options(trial: Trial, switches: frozenset[str]) -> list[str]:
    options = [f"--{name.replace('_', '-')}" for name in sorted(switches & URING_FLAGS)]
    options += [f"--entries={size}" for name, size in RING_SIZES.items() if name in switches]
    if switches & {"buffers", "multishot"}:
        # A turn of the loop has at most one request from each client. More buffers would only be
        # colder in the caches.
        options.append(f"--buffers={max(int(trial.params['concurrency']), FEWEST_BUFFERS)}")
    if "sqpoll" in switches:
        options.append(f"--sqpoll={trial.server.cpus[-1]}")
    return options


class ExampleSettings(HttpSettings):
    sendfile: bool = False


class _Example(Tuned):
    port = 8080
    simulated_s = 450
    settings: ExampleSettings

    @property
    def load(self) -> Ab:
        return Ab(self.settings, self.port, is_for_threads=self.variants == THREADED_VARIANTS)

    @property
    def arguments(self) -> list[str]:
        return [str(self.port), ROOT, *(["sendfile"] if self.settings.sendfile else [])]


class ThreadedHttp(_Example):
    """The example server with a thread for each connection."""

    variants = THREADED_VARIANTS
    optional_params = TUNING | {"pages"}
    server_name = "http-threads"

    def threads(self, trial: Trial) -> int:
        return self.load.connections(trial.params)

    def server_command(self, trial: Trial) -> list[str]:
        return ["roomy", *threads_launcher(trial), "httpd-threads", *self.arguments]


class Http(_Example):
    variants = ("epoll", "io_uring", "flexsc", "flexsc-user", "flexsc-paper")
    server_name = "http"
    own_switches = {
        "epoll": frozenset({"pin"}),
        "io_uring": frozenset({"pin", *URING_SWITCHES}),
        "flexsc": frozenset({"pin", "remote"}),
    }
    needs_several_cores = frozenset({"pin", "sqpoll", "remote"})
    exclusive = (tuple(RING_SIZES),)

    def server_command(self, trial: Trial) -> list[str]:
        switches = self.switches(trial)
        # SQPOLL's thread has the last core.
        pin = on_first_core(trial.server) if switches & {"pin", "sqpoll"} else []
        if self.runs_remotely(trial):
            program = [*placement(trial), "httpd-flexsc"]
        elif trial.variant != "io_uring":
            program = [*pin, "httpd-flexsc" if trial.uses_flexsc else "httpd-epoll"]
        else:
            program = [*pin, "httpd-uring", *_uring_options(trial, switches)]
        return [*program, *self.arguments]
