"""Three levels of cache, with the sizes and load-to-use latencies of a machine file."""

from typing import Any

from m5 import objects as g

from settings import Hardware

# The cycles that gem5 adds to a load beyond what each level is given here. They are set so that
# the experiment gem5-calibration measures the machine file's latencies, and by nothing else.
L1_OVERHEAD = 1
L2_OVERHEAD = 3
L3_OVERHEAD = 3
MEMORY_OVERHEAD = 14

# Nehalem's fill buffers, super queue and global queue.
L1_MISSES, L2_MISSES, L3_MISSES = 10, 16, 32


def _cache(shape: dict[str, int], cycles: int, misses: int, **more: Any) -> Any:
    return g.Cache(
        size=f"{shape['kib']}KiB",
        assoc=shape["ways"],
        tag_latency=cycles,
        data_latency=cycles,
        response_latency=1,
        mshrs=misses,
        write_buffers=misses,
        tgts_per_mshr=16,
        **more,
    )


def _step(hardware: Hardware, level: str, inner: str | None, overhead: int) -> int:
    """A miss has already paid for the levels inside."""
    cycles: int = hardware["memory_cycles"] if level == "memory" else hardware[level]["cycles"]
    cycles -= overhead + (hardware[inner]["cycles"] if inner else 0)
    if cycles < 1:
        raise ValueError(f"gem5 cannot make {level} that fast: give it {1 - cycles} more cycles")
    return cycles


def _bus() -> Any:
    # It must be able to track every line of the caches above it.
    return g.L2XBar(width=64, snoop_filter=g.SnoopFilter(lookup_latency=0, max_capacity="1GiB"))


def add_shared(system: Any, hardware: Hardware, cycle_ticks: int) -> None:
    system.l3_bus = _bus()
    system.l3 = _cache(hardware["l3"], _step(hardware, "l3", "l2", L3_OVERHEAD), L3_MISSES)
    system.l3.cpu_side = system.l3_bus.mem_side_ports
    system.l3.mem_side = system.memory_bus.cpu_side_ports
    system.memory_bus.snoop_filter.max_capacity = "1GiB"
    system.memory.latency = f"{_step(hardware, 'memory', 'l3', MEMORY_OVERHEAD) * cycle_ticks}ps"


def add_private(core: Any, system: Any, hardware: Hardware) -> None:
    # gem5's fetch stage stalls for a hit, so the rest of that latency is in the pipeline.
    core.l1i = _cache(hardware["l1i"], 1, L1_MISSES, is_read_only=True)
    core.l1d = _cache(hardware["l1d"], _step(hardware, "l1d", None, L1_OVERHEAD), L1_MISSES)
    core.l2 = _cache(hardware["l2"], _step(hardware, "l2", "l1d", L2_OVERHEAD), L2_MISSES)
    # These stand in for the caches of upper page-table levels, which gem5's walker lacks.
    core.i_walks, core.d_walks = (_cache({"kib": 2, "ways": 4}, 1, 4) for _ in range(2))
    if hardware["prefetch"]:
        core.l1i.prefetcher = g.TaggedPrefetcher(degree=1)
        core.l1d.prefetcher = g.StridePrefetcher(degree=1)
        core.l2.prefetcher = g.TaggedPrefetcher(degree=2)

    core.l2_bus = _bus()
    cpu = core.fast
    for cache, port in [
        (core.l1i, cpu.icache_port),
        (core.l1d, cpu.dcache_port),
        (core.i_walks, cpu.mmu.itb.walker.port),
        (core.d_walks, cpu.mmu.dtb.walker.port),
    ]:
        cache.cpu_side = port
        cache.mem_side = core.l2_bus.cpu_side_ports
    core.l2.cpu_side = core.l2_bus.mem_side_ports
    core.l2.mem_side = system.l3_bus.cpu_side_ports
