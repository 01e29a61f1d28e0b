"""memcached on epoll, on libflexsc and on exposed sockets."""

from collections.abc import Set

from flexlab.model.experiment import Params
from flexlab.variants import SOCKETS
from flexlab.workloads.base import Trial, placement, threads_launcher
from flexlab.workloads.loads.base import Load
from flexlab.workloads.loads.memcaslap import KEYS, MemcachedSettings, Memcaslap
from flexlab.workloads.loads.pipeload import Pipeload
from flexlab.workloads.servers.tuning import TUNING_AND_THREADS, Tuned

SPARE_CONNECTIONS = 64
# An item's overhead, and the cache's size as a multiple of the keys that the load still reads.
# Below 2.5, some of those are evicted.
ITEM_BYTES, ROOM = 200, 3
CACHE_SHARE = 0.75
MOST_MEMORY_MB = 16 << 10


class Memcached(Tuned):
    variants = ("epoll", "flexsc", "flexsc-user", "flexsc-paper", SOCKETS)
    optional_params = TUNING_AND_THREADS
    server_name = "memcached"
    own_switches = {"flexsc": frozenset({"remote"})}
    needs_several_cores = frozenset({"remote"})
    port = 11211
    settings: MemcachedSettings

    @property
    def load(self) -> Load:
        return Memcaslap(self.settings, self.port)

    def memory_mb_at_speed(self, point: Params) -> int:
        live = int(point["concurrency"]) * KEYS * (self.settings.value_bytes + ITEM_BYTES)
        return min(max(self.memory_mb, round(ROOM * live / CACHE_SHARE) >> 20), MOST_MEMORY_MB)

    def server_command(self, trial: Trial) -> list[str]:
        name = "memcached-flexsc" if trial.uses_flexsc else "memcached"
        if trial.variant == SOCKETS:
            program = [*threads_launcher(trial), "memcached", "-t", str(self.threads(trial))]
        elif self.runs_remotely(trial):
            # As in the ATC paper, there is one thread in all, unless the point says otherwise.
            program = [*placement(trial), name, "-t", str(trial.params.get("threads", 1))]
        else:
            program = [name, "-t", str(self.threads(trial))]
        # The limit is doubled, since the warm-up's connections may still be closing.
        connections = 2 * int(trial.params["concurrency"]) + SPARE_CONNECTIONS
        memory = int(trial.server.spec.memory_mb * CACHE_SHARE)
        return [*program, "-u", "nobody", "-c", str(connections), "-m", str(memory), "-b", "4096"]


class PipelinedMemcached(Memcached):
    params = frozenset({"concurrency", "batch"})

    @property
    def load(self) -> Load:
        return Pipeload(self.port)

    def without_effect(self, names: Set[str], swept: Set[str]) -> set[str]:
        return {f"settings.{key}" for key in self.settings.model_fields_set}
