"""Debian's Apache, with the worker MPM, on NPTL and on FlexSC-Threads."""

from flexlab.workloads.apachebench import ApacheBench
from flexlab.workloads.base import THREADED_VARIANTS, Trial, threads_launcher


class Apache(ApacheBench):
    variants = THREADED_VARIANTS
    params = frozenset({"concurrency", "threads"})
    optional_params = frozenset({"pages"})
    port = 80
    # Whole waves of FlexSC-Threads. The other clients wait in the listener's queue.
    longest_round = 256
    simulated_s = 600

    def estimate_s(self, seconds: float) -> float:
        return super().estimate_s(seconds) + 3

    def server_command(self, trial: Trial) -> list[str]:
        return [
            *("env", f"THREADS={trial.params['threads']}", *threads_launcher(trial)),
            *("apache2", "-f", "/etc/flexlab/apache.conf", "-DFOREGROUND"),
        ]

    def is_ready(self, trial: Trial) -> bool:
        """The parent listens long before the worker has made its threads."""
        # Not ps, which takes a simulator ten times as long.
        names = trial.server.run(
            "sh", "-c", "cat /proc/[0-9]*/task/*/comm", check=False
        ).stdout.split()
        # Beside the workers: the parent, and the worker process's main and listening threads.
        return names.count("apache2") >= int(trial.params["threads"]) + 3
