"""Debian's Apache, with the worker or the event MPM, on NPTL and on FlexSC-Threads."""

from flexlab.workloads.base import THREADED_VARIANTS, Trial, threads_launcher
from flexlab.workloads.loads.ab import Ab, HttpSettings
from flexlab.workloads.servers.tuning import TUNING_AND_THREADS, Tuned


class Apache(Tuned):
    variants = THREADED_VARIANTS
    optional_params = TUNING_AND_THREADS | {"pages"}
    server_name = "apache"
    own_switches = dict.fromkeys(THREADED_VARIANTS, frozenset({"event"}))
    port = 80
    simulated_s = 1100
    settings: HttpSettings

    @property
    def load(self) -> Ab:
        return Ab(self.settings, self.port, is_for_threads=True)

    def threads(self, trial: Trial) -> int:
        """Returns the workers. On the worker MPM, each kept-alive connection needs its own."""
        threads = super().threads(trial)
        if "threads" in trial.params or "event" in self.switches(trial):
            return threads
        return max(threads, int(trial.params["concurrency"]) * self.settings.keep_alive)

    def server_command(self, trial: Trial) -> list[str]:
        return [
            *("roomy", "env", f"THREADS={self.threads(trial)}", *threads_launcher(trial)),
            *("apache2", "-f", "/etc/flexlab/apache.conf", "-DFOREGROUND"),
            # An emulated client can take longer than the default of 5 s to serve its connections.
            *("-c", "KeepAliveTimeout 60"),
            *(["-Devent"] if "event" in self.switches(trial) else []),
        ]

    def is_ready(self, trial: Trial) -> bool:
        """Whether all threads exist. The parent listens long before the worker has made them."""
        # ps would take a simulator ten times as long.
        names = trial.server.run("sh", "-c", "cat /proc/[0-9]*/task/*/comm", check=False).stdout
        # The other three are the parent, and the worker process's main and listening threads.
        return names.split().count("apache2") >= self.threads(trial) + 3
