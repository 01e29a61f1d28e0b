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

# Outstanding misses for every ten in L1, as in Nehalem's super queue and global queue.
L2_MISSES, L3_MISSES = 16, 32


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
    """Returns the cycles that `level` adds to a load that has already missed in `inner`."""
    cycles: int = hardware["memory_cycles"] if level == "memory" else hardware[level]["cycles"]
    cycles -= overhead + (hardware[inner]["cycles"] if inner else 0)
    if cycles < 1:
        raise ValueError(f"gem5 cannot make {level} that fast: give it {1 - cycles} more cycles")
    return cycles


def _outstanding(hardware: Hardware, for_ten: int) -> int:
    return max(int(hardware["core"]["l1d_misses"]) * for_ten // 10, 1)


def _bus() -> Any:
    # The snoop filter must be able to track every line of the caches above the bus.
    return g.L2XBar(width=64, snoop_filter=g.SnoopFilter(lookup_latency=0, max_capacity="1GiB"))


def add_shared(system: Any, hardware: Hardware, cycle_ticks: int) -> None:
    system.l3_bus = _bus()
    system.l3 = _cache(
        hardware["l3"], _step(hardware, "l3", "l2", L3_OVERHEAD), _outstanding(hardware, L3_MISSES)
    )
    system.l3.cpu_side = system.l3_bus.mem_side_ports
    system.l3.mem_side = system.memory_bus.cpu_side_ports
    system.memory_bus.snoop_filter.max_capacity = "1GiB"
    system.memory.latency = f"{_step(hardware, 'memory', 'l3', MEMORY_OVERHEAD) * cycle_ticks}ps"


def add_private(core: Any, system: Any, hardware: Hardware) -> None:
    misses, prefetchers = hardware["core"]["l1d_misses"], hardware["prefetchers"]
    # gem5's fetch stage stalls even on a hit, so L1i gets one cycle and the pipeline the rest.
    core.l1i = _cache(hardware["l1i"], 1, misses, is_read_only=True)
    core.l1d = _cache(hardware["l1d"], _step(hardware, "l1d", None, L1_OVERHEAD), misses)
    core.l2 = _cache(
        hardware["l2"], _step(hardware, "l2", "l1d", L2_OVERHEAD), _outstanding(hardware, L2_MISSES)
    )
    # These stand in for the caches of upper page-table levels, which gem5's walker lacks.
    core.i_walks, core.d_walks = (_cache({"kib": 2, "ways": 4}, 1, 4) for _ in range(2))
    for cache, key in [(core.l1i, "l1i_lines"), (core.l2, "l2_lines")]:
        if hardware["prefetch"] and prefetchers[key]:
            cache.prefetcher = g.TaggedPrefetcher(degree=prefetchers[key])
    if hardware["prefetch"] and prefetchers["strides"]:
        core.l1d.prefetcher = g.StridePrefetcher(
            degree=1, table_entries=str(prefetchers["strides"])
        )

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
