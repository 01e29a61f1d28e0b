"""The processors. Each core has a `fast` CPU, and may have a `detailed` one that takes over."""

from typing import Any

from m5 import objects as g

import caches
from settings import Hardware, Settings

# Baseline x86-64, and CMPXCHG16B, which Linux's allocator would otherwise emulate.
# gem5's default offers SSSE3 and MWAIT too, which it has only in part.
CPUID_1 = [0x0002_0F51, 0x0000_0805, 0xEFDB_FBFF, 1 << 13]
# Micro-operations a cycle for each of the server's cores, so that the client keeps ahead.
CLIENT_WIDTH = 8
BOOT_MEMORY_LATENCY = "100ns"


def _units() -> Any:
    """Nehalem's three ports for arithmetic, one for loads and one for stores."""
    counts = [
        *((g.IntALU, 3), (g.X86IntMultDiv, 1), (g.FP_ALU, 1), (g.FP_MultDiv, 1)),
        *(
            (g.SIMD_Unit, 3),
            (g.ReadPort, 1),
            (g.WritePort, 1),
        ),
    ]
    # gem5 25 has other units for internal registers.
    counts += [(getattr(g, name), 1) for name in ("IprPort", "System_Unit") if hasattr(g, name)]
    return g.FUPool(FUList=[unit(count=count) for unit, count in counts])


def _issue_queue(entries: int) -> dict[str, Any]:
    """From gem5 25.1 on, a processor can have several."""
    if hasattr(g, "IQUnit"):
        return {"instQueues": [g.IQUnit(numEntries=entries, fuPool=_units())]}
    return {"numIQEntries": entries, "fuPool": _units()}


def _predictor() -> Any:
    """x86's branches are not aligned, so every bit of their addresses counts."""
    directions = g.TournamentBP(instShiftAmt=0)
    # From gem5 25.1 on, that is only a part of the predictor.
    if hasattr(g, "ConditionalPredictor"):
        return g.BranchPredictor(instShiftAmt=0, conditionalBranchPred=directions)
    return directions


def _nehalem(number: int, hardware: Hardware) -> Any:
    return g.X86O3CPU(
        cpu_id=number,
        switched_out=True,
        **dict.fromkeys(["fetchWidth", "decodeWidth", "renameWidth", "commitWidth"], 4),
        **dict.fromkeys(["dispatchWidth", "issueWidth", "wbWidth"], 6),
        numROBEntries=128,
        # A misprediction empties the buffer at once.
        squashWidth=128,
        **_issue_queue(36),
        LQEntries=48,
        SQEntries=32,
        fetchQueueSize=28,
        fetchToDecodeDelay=hardware["l1i"]["cycles"],
        decodeToRenameDelay=3,
        renameToIEWDelay=3,
        forwardComSize=max(hardware["l1i"]["cycles"], 3) + 2,
        backComSize=max(hardware["l1i"]["cycles"], 3) + 2,
        # The default of 16 bytes takes stores to a neighbouring word for conflicts.
        LSQDepCheckShift=0,
        branchPred=_predictor(),
    )


def _add_fast(system: Any, number: int, cpu: Any) -> Any:
    core = g.SubSystem()
    setattr(system, f"core{number}", core)
    core.fast = cpu
    cpu.cpu_id = number
    cpu.isa = [g.X86ISA(FamilyModelStepping=CPUID_1)]
    cpu.createThreads()
    cpu.createInterruptController()
    apic = cpu.interrupts[0]
    # The way there, through the caches, is already longer than to a real one.
    apic.pio_latency = "1ns"
    apic.pio = system.memory_bus.mem_side_ports
    apic.int_responder = system.memory_bus.mem_side_ports
    apic.int_requestor = system.memory_bus.cpu_side_ports
    return core


def _add_uncached(system: Any, count: int, **options: Any) -> list[Any]:
    cores = [_add_fast(system, i, g.X86NonCachingSimpleCPU(**options)) for i in range(count)]
    for cpu in (core.fast for core in cores):
        for port in (cpu.icache_port, cpu.dcache_port):
            port.connect(system.memory_bus.cpu_side_ports)
        cpu.mmu.connectWalkerPorts(*[system.memory_bus.cpu_side_ports] * 2)
    return cores


def add_for_boot(system: Any, count: int) -> list[Any]:
    """Slow memory makes Linux's delay and calibration loops take few instructions."""
    system.memory.latency = BOOT_MEMORY_LATENCY
    return _add_uncached(system, count, simulate_data_stalls=True)


def add_client(system: Any, settings: Settings) -> list[Any]:
    width = CLIENT_WIDTH * settings["server"]["cores"]
    return _add_uncached(system, settings["client"]["cores"], width=width)


def add_server(system: Any, settings: Settings) -> list[Any]:
    """The fast CPUs go through the caches, and so keep them warm."""
    hardware = settings["hardware"]
    caches.add_shared(system, hardware, settings["cycle_ticks"])
    cores = [
        _add_fast(system, i, g.X86AtomicSimpleCPU()) for i in range(settings["server"]["cores"])
    ]
    for number, core in enumerate(cores):
        caches.add_private(core, system, hardware)
        core.detailed = _nehalem(number, hardware)
        core.detailed.isa = core.fast.isa
        core.detailed.function_trace = settings["trace_functions"]
        core.detailed.createThreads()
        # gem5's TLBs have one level. It gets the size of the machine's last.
        for cpu in (core.fast, core.detailed):
            cpu.mmu.itb.size = cpu.mmu.dtb.size = hardware["tlb"]["entries"]
    return cores
