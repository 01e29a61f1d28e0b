"""All of `make deb` on a Debian that has nothing else of ours, which then boots the new kernel."""

import json
import re
import signal
from dataclasses import replace
from typing import ClassVar

import pytest
from guests import PRELOADED, eventually
from suites import find
from test_service import PACKAGES, Debian, bare_disk

from flexlab.backends.base import Spec
from flexlab.backends.qemu import QemuMachine, Tcg
from flexlab.build import commands, deb

pytestmark = pytest.mark.long

MORE = ["btrfs-progs", "grub2-common", "initramfs-tools", "nftables", "runc", "xfsprogs"]
WORKLOADS = "/usr/lib/flexlab/bin"
# These stand for Debian 12's own kernel, which is older than ours. GRUB looks only at their names.
BEFORE = r"""
echo kernel >/boot/vmlinuz-6.1.0-50-amd64
mkdir -p /boot/grub /etc/initramfs/post-update.d
# systemd-boot has a hook there, which must not be given our kernel.
ln -s /bin/false /etc/initramfs/post-update.d/loader
update-grub
# The guest's init expects nothing of what an initramfs leaves behind.
printf '%s\n' '#!/bin/sh' 'umount -l /sys /dev/pts /proc' 'rm /dev/fd /dev/std*' \
    'exec /usr/sbin/flexlab-init' >/after-initramfs
chmod +x /after-initramfs
# These make the initramfs quick to make and to unpack.
printf 'MODULES=list\nCOMPRESS=gzip\nCOMPRESSLEVEL=1\n' >/etc/initramfs-tools/conf.d/small
printf '%s\n' ahci sd_mod ext4 crc32c_generic e1000e >>/etc/initramfs-tools/modules
"""
AS_A_REAL_MACHINE = {
    "if=virtio": "if=none,id=disk",
    "/dev/vda": "/dev/sda net.ifnames=0 fsck.mode=skip",
    "/usr/sbin/flexlab-init": "/after-initramfs",
    " pci=noacpi": "",
    "virtio-net-pci": "e1000e",
}
CONTAINER = """
mkdir -p /tmp/bundle/rootfs && cd /tmp/bundle && mount --bind / rootfs
runc spec
python3.11 -c '
import json, sys
spec = json.load(open("config.json"))
spec["process"] |= {"terminal": False, "args": sys.argv[1:]}
spec["mounts"] += [{"destination": "/tmp", "type": "tmpfs", "source": "tmpfs"}]
spec["linux"]["resources"]["memory"] = {"limit": 200 << 20}
json.dump(spec, open("config.json", "w"))
' "$@"
runc run --no-pivot ours
"""


def rewriting(guest, changes, *more):
    class Machine(QemuMachine):
        def launch(self, arguments):
            for old, new in changes.items():
                arguments = [word.replace(old, new) for word in arguments]
            super().launch([*arguments, *more])

    class Backend(Tcg):
        # QEMU 7.2 leaves garbage in the flags after a cmpxchg16b, on which Debian's slabs rely.
        accelerator: ClassVar[list[str]] = [*Tcg.accelerator[:-1], "Nehalem,-cx16"]

        def _machine(self, stack, spec, address, is_client):
            return Machine(spec, address, stack), self.accelerator

    return Backend(guest, boot_limit_s=600)


@pytest.fixture(scope="module")
def installed(guest, tmp_path_factory):
    """The guest as it is afterwards, and GRUB's menu before and after."""
    home = tmp_path_factory.mktemp("installed")
    disk, packages = home / "disk", deb.build(home)
    commands.run("cp", "--sparse=always", bare_disk(home, [*PACKAGES, *MORE]), disk)
    for package in packages:
        commands.run("debugfs", "-w", "-R", f"write {package} {package.name}", disk)

    keeping = rewriting(replace(guest, disk=disk), {"snapshot=on": "cache=unsafe"})
    with keeping.boot(Spec(memory_mb=1024)) as machine:
        machine.run("sh", "-ec", BEFORE, timeout=600)
        menus = [machine.read("/boot/grub/grub.cfg")]
        machine.run("sh", "-ec", "dpkg --install /*.deb; sync", timeout=1800)
        menus.append(machine.read("/boot/grub/grub.cfg"))

    release = packages[0].name.partition("_")[0].removeprefix("linux-image-")
    for name, copy in (("flexsc", "bzImage"), ("initrd.img", "initrd")):
        commands.run("debugfs", "-R", f"dump /boot/{name}-{release} {home / copy}", disk)
    return replace(guest, kernel_dir=home, disk=disk, client_disk=disk), menus


@pytest.fixture(scope="module")
def pair(installed):
    guest, _ = installed
    hardware = ["-machine", "q35", "-device", "ide-hd,drive=disk"]
    backend = rewriting(
        guest, AS_A_REAL_MACHINE, *hardware, "-initrd", f"{guest.kernel_dir}/initrd"
    )
    with backend.boot_pair(Spec(2, memory_mb=2048), Spec()) as machines:
        yield machines
        for machine in machines:
            machine.check_kernel_log()


def test_the_kernel_comes_last_in_the_boot_menu_and_nothing_else_changes(installed):
    _, (before, after) = installed
    assert "vmlinuz-6.1.0" in before
    assert after.startswith(before)
    added = after.removeprefix(before)
    assert re.search(r"^menuentry 'FlexSC GNU/Linux, with Linux 6\.12\.\d+-flexsc' ", added, re.M)
    assert re.search(
        r"linux\s+/boot/flexsc-(\S+) root=(.*\n)+\s*initrd\s+/boot/initrd.img-\1", added
    )
    assert "set default" not in added


def test_it_boots_from_sata_and_serves_behind_a_firewall(pair):
    server, client = pair
    assert server.run("uname", "-r").stdout.endswith("-flexsc\n")
    assert {"ahci", "e1000e", "ext4"} <= set(server.read("/proc/modules").split())

    job = server.start(
        [
            "env",
            "FLEXSC_ENGINE=kernel",
            "FLEXSC_MIN_BATCH=0",
            f"{WORKLOADS}/memcached-flexsc",
            "-u",
            "root",
        ]
    )
    ask = ["sh", "-c", rf"printf 'version\r\n' | nc -N -w 5 {server.address} 11211"]
    assert eventually(lambda: client.run(*ask, check=False).stdout).startswith("VERSION")
    rules = "chain in { type filter hook input priority 0; ct state new counter reject; }; "
    server.run("nft", f"table inet wall {{ {rules} }}")
    assert not client.run(*ask, check=False).stdout
    assert "counter packets 0 " not in server.run("nft", "list", "ruleset").stdout
    server.run("nft", "flush", "ruleset")
    job.signal(signal.SIGKILL)


@pytest.mark.parametrize("kind", ["xfs", "btrfs"])
def test_it_has_the_usual_file_systems(pair, kind):
    script = """
    mkdir /var/tmp/$0; cd /var/tmp/$0; truncate -s 400M image; mkfs.$0 -q image
    mkdir low up work both; modprobe loop; mount image low; echo kept >low/file
    mount -t overlay -o lowerdir=low,upperdir=up,workdir=work none both; cat both/file
    umount both low
    """
    assert pair[0].run("sh", "-ec", script, kind, timeout=600).stdout.endswith("kept\n")


def test_threads_post_calls_in_a_container(pair):
    server, _ = pair
    server.run("sh", "-ec", "ip link add br0 type bridge; ip link add master br0 type veth")
    work = ["sh", "-ec", '"$@" >/dev/null; cat /tmp/stats', "sh", *PRELOADED]
    work += [f"{WORKLOADS}/threadbench", "yield", "10"]
    said = server.run("unshare", "--mount", "sh", "-ec", CONTAINER, "sh", *work, timeout=600).stdout
    statistics = json.loads(said.splitlines()[0])
    assert statistics["engine"] == "kernel"
    assert statistics["switches"] > 0


def test_debians_own_units_post_calls_on_it(pair):
    debian = Debian(pair[0])
    for unit, drop_in in (("redis-server", "flexsc-sockets"), ("apache2", "flexsc-threads")):
        row = debian.serve(unit, drop_in)
        assert row["engine"] == "kernel"
        assert row["posted_calls"] > 0, row
        debian.systemctl("stop", unit)


@pytest.mark.parametrize("name", [*find("TEST"), *find("TEST_KERNEL"), *find("TEST", threads=True)])
def test_the_suites_pass_on_it(pair, name):
    suite, test = name.split("/")
    launcher = {
        "sockets": ["FLEXSC_MIN_BATCH=0", "FLEXSC_SOCKETS=64", "flexsc-sockets"],
        "threads": PRELOADED,
    }.get(suite, [])
    path = f"PATH={WORKLOADS}:/usr/sbin:/usr/bin"
    pair[0].run("env", path, "FLEXSC_ENGINE=kernel", *launcher, f"test-{suite}", test, timeout=300)


def test_removing_the_kernel_leaves_nothing_in_the_menu(pair):
    _, client = pair
    client.run("sh", "-ec", "dpkg --purge linux-image-$(uname -r)", timeout=900)
    assert "flexsc" not in client.read("/boot/grub/grub.cfg").lower()
    assert "flexsc" not in client.run("ls", "/boot", "/etc/grub.d").stdout
