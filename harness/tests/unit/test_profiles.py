"""Profiles by function: their tables, and the names that addresses get."""

import subprocess
from collections import Counter
from pathlib import Path

import pytest

from flexlab.backends import symbols
from flexlab.build import toolchain
from flexlab.build.commands import run
from flexlab.model import profiles

LONG_NAME = "ha_innobase::index_read(unsigned char*, unsigned char const*, int [2]) [mariadbd]"
PROFILE = {
    "flexsc_run": Counter(cycles=50, l1d_misses=3),
    "flexsc_wait [libflexsc.so]": Counter(cycles=700, l1d_misses=0),
    "[libc.so.6]": Counter(cycles=20, l1d_misses=1),
    LONG_NAME: Counter(cycles=10**15, l1d_misses=2),
    profiles.USER: Counter(cycles=5, l1d_misses=0),
}


def test_a_profile_reads_back():
    text = profiles.as_csv(PROFILE)
    assert text.splitlines()[1].startswith(f'"{LONG_NAME}"')
    assert "l2_misses" not in text
    assert profiles.from_csv(text) == PROFILE


def test_a_table_in_an_older_records_raw_output_is_read():
    assert profiles.from_raw("no table\n") == {}
    text = "function      cycles   share\n(user mode)  5755011   21.9%\nmemcpy_orig  384896  1.5%\n"
    assert profiles.from_raw(text) == {
        profiles.USER: Counter(cycles=5755011),
        "memcpy_orig": Counter(cycles=384896),
    }


def test_folded_stacks_have_the_mode_and_the_object():
    assert profiles.as_folded(PROFILE, "l1d_misses").splitlines() == [
        "kernel;vmlinux;flexsc_run 3",
        "user;libc.so.6 1",
        f"user;mariadbd;{LONG_NAME.removesuffix(' [mariadbd]')} 2",
    ]
    assert "user 5" in profiles.as_folded(PROFILE).splitlines()


def test_overheads_are_the_kernels_alone():
    assert profiles.overheads(PROFILE)["profile_flexsc_cycles"] == 50


PROGRAM = r"""
#include <stdio.h>
#include <stdlib.h>
static int hidden(int n) { return n + 1; }
int shown(int n) { return hidden(n); }
int main(void) {
    printf("%p %p %p\n", (void *)hidden, (void *)shown, (void *)abort);
    FILE *maps = fopen("/proc/self/maps", "r");
    for (int c; (c = getc(maps)) != EOF;) putchar(c);
}
"""
KERNEL = """
.text
.globl _start
_start:
.type entry, @function
entry: nop
inner_label: nop
.size entry, 2
__do_sys_call: __x64_sys_call: nop
.size __do_sys_call, 1
.size __x64_sys_call, 1
work.cold: nop
.size work.cold, 1
"""
KERNEL_TEXT = 0xFFFF_FFFF_8100_0000


@pytest.fixture
def vmlinux(tmp_path):
    (tmp_path / "kernel.s").write_text(KERNEL)
    run("as", "-o", "kernel.o", "kernel.s", cwd=tmp_path)
    run("ld", f"-Ttext={KERNEL_TEXT:#x}", "-o", "vmlinux", "kernel.o", cwd=tmp_path)
    return tmp_path / "vmlinux"


def test_a_kernel_function_takes_in_its_labels_and_parts(vmlinux):
    counts = {KERNEL_TEXT + n: Counter(cycles=1 << n) for n in (0, 1, 2, 3, 40)}
    assert symbols.resolve(counts, vmlinux, Path(), []) == {
        "entry": Counter(cycles=3),
        "__x64_sys_call": Counter(cycles=4),
        "work": Counter(cycles=8),
        profiles.KERNEL: Counter(cycles=1 << 40),
    }


@pytest.mark.parametrize(
    ("flags", "hidden"),
    [([], "hidden [server]"), (["-no-pie"], "hidden [server]"), (["-s"], "[server]")],
)
def test_user_addresses_get_names_from_the_disk(tmp_path, vmlinux, flags, hidden):
    root, disk = tmp_path / "root", tmp_path / "disk"
    root.mkdir()
    (tmp_path / "server.c").write_text(PROGRAM)
    toolchain.run("gcc", "-fPIE", "-rdynamic", *flags, "-o", root / "server", tmp_path / "server.c")
    run("mke2fs", "-q", "-t", "ext4", "-d", root, disk, "4M")
    first, _, maps = subprocess.check_output([root / "server"], text=True).partition("\n")
    addresses = [int(word, 16) + 1 for word in first.split()]

    counts = {address: Counter(cycles=n) for n, address in enumerate([*addresses, 8], 1)}
    regions = symbols.parse_maps(maps.replace(str(root), ""))
    assert symbols.resolve(counts, vmlinux, disk, regions) == {
        hidden: Counter(cycles=1),
        "shown [server]": Counter(cycles=2),
        # It is not on the disk.
        "[libc.so.6]": Counter(cycles=3),
        profiles.USER: Counter(cycles=4),
    }


def test_an_address_that_two_programs_have_is_not_guessed(vmlinux):
    maps = symbols.parse_maps(
        "1000-3000 r-xp 00000000 00:00 0     [vdso]\n2000-3000 r-xp 00000000 00:00 0 \n"
    )
    counts = {0x1000: Counter(cycles=1), 0x2000: Counter(cycles=2)}
    assert symbols.resolve(counts, vmlinux, Path(), maps) == {
        "[vdso]": Counter(cycles=1),
        profiles.USER: Counter(cycles=2),
    }
