"""A PC without its processors: memory, firmware tables, two serial ports, a disk and a NIC."""

from typing import Any

from m5 import objects as g
from m5.params import Addr, AddrRange

from settings import Computer, Settings

# gem5 gives ports, interrupt messages and PCI configuration a physical address range each.
PORTS = 0x8000_0000_0000_0000
INTERRUPTS = 0xA000_0000_0000_0000
PCI_CONFIGURATION = 0xC000_0000_0000_0000
APIC_BYTES = 4096
DEVICES_END = 0xFFFF_0000

COM2 = 0x2F8
# An ISA line, which Linux routes without being told. The model's default is beyond the IO-APIC.
NIC_LINE = 11
EDGE_ACTIVE_HIGH = 0b0101
USABLE, RESERVED = 1, 2


def _describe_to_linux(system: Any, computer: Computer, memory_bytes: int) -> None:
    cores, workload = computer["cores"], system.workload
    apic = system.pc.south_bridge.io_apic
    apic.apic_id = cores
    # Linux 6.8 and later panic without this table.
    table = g.X86ACPIMadt(
        local_apic_address=0xFEE0_0000,
        records=[
            *(g.X86ACPIMadtLAPIC(acpi_processor_id=i, apic_id=i, flags=1) for i in range(cores)),
            g.X86ACPIMadtIOAPIC(id=cores, address=apic.pio_addr, int_base=0),
            g.X86ACPIMadtIntSourceOverride(irq_source=0, sys_int=2, flags=EDGE_ACTIVE_HIGH),
        ],
    )
    workload.acpi_description_table_pointer.rsdt.entries = [table]
    workload.acpi_description_table_pointer.xsdt.entries = [table]
    workload.smbios_table.structures = [g.X86SMBiosBiosInformation()]

    regions = [
        (0, 639 << 10, USABLE),
        (639 << 10, 1 << 20, RESERVED),
        (1 << 20, memory_bytes, USABLE),
    ]
    workload.e820_table.entries = [
        g.X86E820Entry(addr=start, size=f"{end - start}B", range_type=kind)
        for start, end, kind in regions
    ]


def _add_devices(system: Any, computer: Computer, disk: str, number: int) -> None:
    pc = system.pc
    # Only the first serial port has an interrupt, and the agent needs one. The console does not.
    pc.com_1.device = g.Terminal(port=computer["port"], outfile="none")
    # The console is read from its file. gem5 insists on a socket too, which by default is TCP.
    console = g.Terminal(port=computer["port"] + ".console")
    pc.fake_com_2 = g.Uart8250(pio_addr=PORTS + COM2, device=console)

    image = g.CowDiskImage(child=g.RawDiskImage(image_file=disk, read_only=True), read_only=False)
    pc.south_bridge.ide.disks = [g.IdeDisk(driveID="device0", image=image)]
    pc.attachIO(system.io_bus)

    system.nic = g.IGbE_e1000(
        pci_dev=2,
        pci_func=0,
        InterruptLine=NIC_LINE,
        hardware_address=f"52:54:00:00:00:0{number}",
    )
    # From gem5 25.1 on, PCI has a bus of its own.
    if hasattr(g, "PciBus"):
        # attachPciDevice() connects only the ports. Without `upstream`, the NIC would look for its
        # PCI host among its ancestors.
        pc.attachPciDevice(system.nic)
        system.nic.upstream = pc.pci_host
    else:
        system.nic.host, system.nic.pci_bus = pc.pci_host, 0
        system.nic.pio = system.io_bus.mem_side_ports
        system.nic.dma = system.io_bus.cpu_side_ports


def _join(near: Any, far: Any, link: Any) -> Any:
    link.cpu_side_port = near.mem_side_ports
    link.mem_side_port = far.cpu_side_ports
    return link


def _add_buses(system: Any, cores: int, memory: Any, cached: bool) -> None:
    system.memory_bus = g.SystemXBar(width=32)
    system.memory_bus.nothing = g.BadAddr()
    system.memory_bus.default = system.memory_bus.nothing.pio
    system.system_port = system.memory_bus.cpu_side_ports
    system.io_bus = g.IOXBar()

    devices = [
        AddrRange(memory.end, DEVICES_END),
        AddrRange(PORTS, INTERRUPTS - 1),
        AddrRange(PCI_CONFIGURATION, Addr.max),
    ]
    # The delay is short, because a core waits here for a write that real PCI would have posted.
    outward = g.Bridge(delay="10ns", ranges=devices)
    system.to_devices = _join(system.memory_bus, system.io_bus, outward)

    inward = [AddrRange(INTERRUPTS, size=cores * APIC_BYTES), *([] if cached else [memory])]
    system.from_devices = _join(
        system.io_bus, system.memory_bus, g.Bridge(delay="50ns", ranges=inward)
    )
    if cached:
        # gem5 needs a cache to make DMA coherent. Data goes to memory, as on Nehalem.
        system.dma_cache = g.Cache(
            size="1KiB",
            assoc=8,
            tag_latency=50,
            data_latency=50,
            response_latency=50,
            mshrs=20,
            tgts_per_mshr=12,
            addr_ranges=[memory],
            cpu_side=system.io_bus.mem_side_ports,
            mem_side=system.memory_bus.cpu_side_ports,
        )


def build(settings: Settings, computer: Computer, disk: str, number: int, cached: bool) -> Any:
    """Returns one computer. `number` is the last digit of its Ethernet address."""
    memory_bytes = computer["memory_mb"] << 20
    memory = AddrRange(memory_bytes)
    system = g.System(
        mem_mode="atomic" if cached else "atomic_noncaching",
        mem_ranges=[memory],
        cache_line_size=settings["hardware"]["line_bytes"],
        exit_on_work_items=True,
    )
    system.clk_domain = g.SrcClockDomain(
        clock=f"{settings['cycle_ticks']}ps", voltage_domain=g.VoltageDomain()
    )
    system.workload = g.X86FsLinux(
        object_file=settings["kernel"],
        command_line=computer["command_line"],
        # By default gem5 would offer the guest's memory on a TCP port.
        remote_gdb_port=computer["port"] + ".gdb",
    )
    system.pc = g.Pc()

    _add_buses(system, computer["cores"], memory, cached)
    # A machine file gives only a mean latency, so memory has no banks. The bandwidth is that of
    # three channels of DDR3-1066.
    system.memory = g.SimpleMemory(
        range=memory, bandwidth="24GiB/s", port=system.memory_bus.mem_side_ports
    )
    _add_devices(system, computer, disk, number)
    _describe_to_linux(system, computer, memory_bytes)
    return system
