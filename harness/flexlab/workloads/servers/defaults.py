"""What each server runs with when a point names no `tuning` or `threads`.

The `baselines-*` experiments chose them, by the rule in docs/method.md.
"""

from dataclasses import dataclass

PLAIN = "plain"


@dataclass(frozen=True)
class Default:
    tuning: str = PLAIN
    threads_per_core: int = 1


ACCEPTING = Default("multi_accept.deferred")
# By server and variant, the defaults on one core, on several, and from four if that differs. A pair
# that is missing runs plain.
DEFAULTS: dict[tuple[str, str], tuple[Default, ...]] = {
    ("nginx", "epoll"): (ACCEPTING, ACCEPTING, Default("multi_accept.deferred.rps_others")),
    # Under light load the port stands aside, and then needs the baseline's setting.
    ("nginx", "flexsc"): (ACCEPTING, ACCEPTING, Default("deferred.rps_others")),
    ("http", "epoll"): (Default(), Default("pin.irq_last")),
    ("http", "io_uring"): (Default("multishot"), Default("sqpoll")),
    ("memcached", "epoll"): (Default(), Default("rps")),
    ("memcached", "flexsc"): (Default(), Default("rps")),
    ("memcached", "flexsc-sockets"): (Default(), Default("rps")),
    ("mariadb", "sync"): (Default("pool", 4), Default("pool", 4)),
    ("redis", "sync"): (Default(), Default("irq_first")),
    ("redis", "flexsc-sockets"): (Default(), Default("irq_first")),
    ("bind", "sync"): (Default(), Default(threads_per_core=2)),
    ("apache", "sync"): (
        Default(threads_per_core=64),
        Default(threads_per_core=8),
        Default(threads_per_core=32),
    ),
    ("apache", "flexsc"): (Default(threads_per_core=64), Default(threads_per_core=32)),
    # Not swept: the published design keeps the paper's 1,000 threads, on one core and on four.
    ("apache", "flexsc-paper"): (Default(threads_per_core=1000), Default(threads_per_core=250)),
}


def get(server: str, variant: str, cores: int) -> Default:
    slots = DEFAULTS.get((server, variant), (Default(),))
    return slots[min(cores.bit_length(), len(slots)) - 1]
