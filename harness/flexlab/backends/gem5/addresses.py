"""The kernel instructions that gem5 watches, so that the guest needs no markers."""

import re
from functools import cache
from pathlib import Path

from flexlab.build.commands import run
from flexlab.errors import FlexlabError

FUNCTIONS = {
    "call_entry": ["entry_SYSCALL_64"],
    "set_tls": ["__x64_sys_arch_prctl"],
    "send": ["tcp_sendmsg_locked", "udp_sendmsg"],
    "fault": ["handle_mm_fault"],
}
# The first such instruction after each label. Only a way from or to user mode has a swapgs.
INSTRUCTIONS = {
    "call_return": ("syscall_return_via_sysret", "sysretq"),
    "interrupt_entry": ("error_entry", "swapgs"),
    "interrupt_return": ("swapgs_restore_regs_and_return_to_usermode", "swapgs"),
}
SEARCHED = 512


@cache
def find(vmlinux: Path) -> dict[str, list[int]]:
    table = (line.split() for line in run("nm", "--defined-only", vmlinux).splitlines())
    symbols = {name: int(address, 16) for address, _, name in table}

    def first(label: str, instruction: str) -> int:
        span = [f"--start-address={symbols[label]}", f"--stop-address={symbols[label] + SEARCHED}"]
        code = run("objdump", "-d", "--no-show-raw-insn", *span, vmlinux)
        if not (match := re.search(rf"^(\w+):\t{instruction}\b", code, re.MULTILINE)):
            raise FlexlabError(f"{vmlinux} has no {instruction} after {label}")
        return int(match[1], 16)

    try:
        found = {kind: [symbols[name] for name in names] for kind, names in FUNCTIONS.items()}
        return found | {kind: [first(*place)] for kind, place in INSTRUCTIONS.items()}
    except KeyError as error:
        raise FlexlabError(f"{vmlinux} has no symbol {error}, which gem5 must watch") from None
