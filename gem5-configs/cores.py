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


def _units(width: int) -> Any:
    """Returns the functional units. Nehalem's width gives 3 ALUs, 1 load and 1 store port."""
    arithmetic, memory = max(3 * width // 4, 1), max(width // 2 - 1, 1)
    counts = [
        *((g.IntALU, arithmetic), (g.X86IntMultDiv, 1), (g.FP_ALU, 1), (g.FP_MultDiv, 1)),
        *((g.SIMD_Unit, arithmetic), (g.ReadPort, memory), (g.WritePort, memory)),
    ]
    # gem5 25 has other units for internal registers.
    counts += [(getattr(g, name), 1) for name in ("IprPort", "System_Unit") if hasattr(g, name)]
    return g.FUPool(FUList=[unit(count=count) for unit, count in counts])


def _issue_queue(entries: int, units: Any) -> dict[str, Any]:
    """Returns the CPU's parameters for one issue queue. gem5 25.1 and later take a list."""
    if hasattr(g, "IQUnit"):
        return {"instQueues": [g.IQUnit(numEntries=entries, fuPool=units)]}
    return {"numIQEntries": entries, "fuPool": units}


def _directions(predictor: dict[str, Any]) -> Any:
    """Returns the direction predictor. x86 branches are unaligned, so it uses every address bit."""
    entries, tables = predictor["entries"], predictor["tables"]
    if predictor["kind"] == "tournament":
        local = dict.fromkeys(["localPredictorSize", "localHistoryTableSize"], entries // 4)
        shared = dict.fromkeys(["globalPredictorSize", "choicePredictorSize"], entries)
        return g.TournamentBP(instShiftAmt=0, **local, **shared)
    # gem5's history has the branches that were not taken too, which are about half.
    tage = g.TAGEBase(
        nHistoryTables=tables,
        maxHist=2 * predictor["history"],
        tagTableTagWidths=[0, *[12] * tables],
        logTagTableSizes=[entries.bit_length(), *[entries.bit_length() - 1] * tables],
    )
    return g.TAGE(instShiftAmt=0, tage=tage)


def _predictor(predictor: dict[str, Any]) -> Any:
    whole = _directions(predictor)
    # From gem5 25.1 on, the direction predictor is only one part of the branch predictor.
    if hasattr(g, "ConditionalPredictor"):
        whole = g.BranchPredictor(instShiftAmt=0, conditionalBranchPred=whole)
    # gem5's two tables of targets take only powers of two.
    targets, indirect = (1 << predictor[key].bit_length() - 1 for key in ("targets", "indirect"))
    whole.btb = g.SimpleBTB(numEntries=targets)
    whole.ras = g.ReturnAddrStack(numEntries=predictor["returns"])
    whole.indirectBranchPred = g.SimpleIndirectPredictor(indirectSets=indirect // 2)
    return whole


def _detailed(number: int, hardware: Hardware) -> Any:
    core = hardware["core"]
    return g.X86O3CPU(
        cpu_id=number,
        switched_out=True,
        **dict.fromkeys(["fetchWidth", "decodeWidth"], core["decode_width"]),
        **dict.fromkeys(["renameWidth", "commitWidth"], core["width"]),
        **dict.fromkeys(["dispatchWidth", "issueWidth", "wbWidth"], core["issue_width"]),
        numROBEntries=core["window"],
        # A misprediction empties the reorder buffer at once.
        squashWidth=core["window"],
        # For Nehalem's reorder buffer this gives 256 registers, which is gem5's default.
        numPhysIntRegs=max(2 * core["window"], 256),
        numPhysFloatRegs=max(2 * core["window"], 256),
        **_issue_queue(core["issue_queue"], _units(core["width"])),
        LQEntries=core["load_queue"],
        SQEntries=core["store_queue"],
        fetchQueueSize=core["fetch_queue"],
        fetchToDecodeDelay=hardware["l1i"]["cycles"],
        decodeToRenameDelay=3,
        renameToIEWDelay=3,
        forwardComSize=max(hardware["l1i"]["cycles"], 3) + 2,
        backComSize=max(hardware["l1i"]["cycles"], 3) + 2,
        # The default granule of 16 bytes would treat a store to a neighbouring word as a conflict.
        LSQDepCheckShift=0,
        branchPred=_predictor(hardware["predictor"]),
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
    # The path through the caches already takes longer than an access to a real APIC.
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
    """Adds the CPUs for booting. Slow memory makes Linux's delay loops take few instructions."""
    system.memory.latency = BOOT_MEMORY_LATENCY
    return _add_uncached(system, count, simulate_data_stalls=True)


def add_client(system: Any, settings: Settings) -> list[Any]:
    width = CLIENT_WIDTH * settings["server"]["cores"]
    return _add_uncached(system, settings["client"]["cores"], width=width)


def add_server(system: Any, settings: Settings) -> list[Any]:
    """Adds the server's caches and CPUs. The fast CPUs use the caches too, to keep them warm."""
    hardware = settings["hardware"]
    caches.add_shared(system, hardware, settings["cycle_ticks"])
    cores = [
        _add_fast(system, i, g.X86AtomicSimpleCPU()) for i in range(settings["server"]["cores"])
    ]
    for number, core in enumerate(cores):
        caches.add_private(core, system, hardware)
        core.detailed = _detailed(number, hardware)
        core.detailed.isa = core.fast.isa
        core.detailed.function_trace = settings["trace_functions"]
        core.detailed.createThreads()
        # gem5's TLBs have one level, which gets the size of the machine's last-level TLB.
        for cpu in (core.fast, core.detailed):
            cpu.mmu.itb.size = cpu.mmu.dtb.size = hardware["tlb"]["entries"]
    return cores
