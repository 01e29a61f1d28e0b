"""The kernel instructions that gem5 watches, so that the guest needs no markers."""

from functools import cache
from pathlib import Path

from elftools.elf.elffile import ELFFile

from flexlab.backends.symbols import of_kernel
from flexlab.errors import FlexlabError

SWAPGS, SYSRETQ = b"\x0f\x01\xf8", b"\x48\x0f\x07"
FUNCTIONS = {
    "call_entry": ["entry_SYSCALL_64"],
    "set_tls": ["__x64_sys_arch_prctl"],
    "send": ["tcp_sendmsg_locked", "udp_sendmsg"],
    "fault": ["handle_mm_fault"],
}
# The first such instruction after each label. Only a path from or to user mode has a swapgs.
INSTRUCTIONS = {
    "call_return": ("syscall_return_via_sysret", SYSRETQ),
    "interrupt_entry": ("error_entry", SWAPGS),
    "interrupt_return": ("swapgs_restore_regs_and_return_to_usermode", SWAPGS),
}
SEARCHED = 512


@cache
def find(vmlinux: Path) -> dict[str, list[int]]:
    symbols = of_kernel(vmlinux).addresses

    def first(label: str, instruction: bytes) -> int:
        with ELFFile.load_from_path(str(vmlinux)) as elf:
            elf.stream.seek(next(elf.address_offsets(symbols[label])))
            if (offset := elf.stream.read(SEARCHED).find(instruction)) < 0:
                raise FlexlabError(
                    f"{vmlinux} has no instruction {instruction.hex()} after {label}"
                )
        return symbols[label] + int(offset)

    try:
        found = {kind: [symbols[name] for name in names] for kind, names in FUNCTIONS.items()}
        return found | {kind: [first(*place)] for kind, place in INSTRUCTIONS.items()}
    except KeyError as error:
        raise FlexlabError(f"{vmlinux} has no symbol {error}, which gem5 must watch") from None
