"""The libraries' package on a Debian that has nothing else of ours, under Debian's own units."""

import json
from dataclasses import replace

import pytest
from guests import eventually

from flexlab.backends.base import Spec
from flexlab.build import cache, commands, deb, layer, rootfs, userspace

PACKAGES = ["apache2", "redis-server", "systemd"]
DROP_INS = "/usr/share/flexsc/systemd"
# The guest's init is the agent, so systemd gets a namespace in which it is the first process.
SYSTEMD = r"""
printf '[Unit]\nDefaultDependencies=no\n' >/etc/systemd/system/nothing.target
exec env container=other unshare -pfm --mount-proc /lib/systemd/systemd --unit=nothing.target
"""
# Nothing that a unit waits for is started, and an emulated guest is slow and has small batches.
IN_A_GUEST = b"""[Unit]
DefaultDependencies=no
[Service]
TimeoutStartSec=infinity
Restart=no
Environment=FLEXSC_MIN_BATCH=0
"""
LOADS = {
    "redis-server": ["redis-benchmark", "-t", "set", "-n", "2000", "-q"],
    "apache2": ["ab", "-q", "-k", "-c", "16", "-n", "500", "http://127.0.0.1/"],
}


class Debian:
    def __init__(self, machine):
        self.machine = machine
        machine.start(["sh", "-c", SYSTEMD])
        eventually(lambda: not self.systemctl("show", check=False).status)

    def systemctl(self, *words, check=True):
        script = 'nsenter -t "$(pidof -s systemd)" -p -m systemctl "$@"'
        return self.machine.run("sh", "-c", script, "sh", *words, check=check)

    def install(self, package):
        self.machine.put(package.name, package.read_bytes())
        self.machine.run("dpkg", "--refuse-downgrade", "--skip-same-version", "-i", package.name)
        installed = self.machine.run("dpkg-query", "--show", "libflexsc").stdout.split()[1]
        assert installed == package.name.split("_")[1]

    def serve(self, unit, *drop_ins):
        directory = f"/etc/systemd/system/{unit}.service.d"
        self.machine.run("sh", "-c", "rm -rf $0; mkdir $0", directory)
        self.machine.put(f"{directory}/guest.conf", IN_A_GUEST)
        self.machine.run("ln", "-s", *(f"{DROP_INS}/{name}.conf" for name in drop_ins), directory)
        self.systemctl("daemon-reload")
        self.systemctl("restart", unit)
        return self.load(unit)

    def load(self, unit):
        """Returns the row of the unit's busiest process."""
        eventually(lambda: not self.machine.run(*LOADS[unit], check=False).status)
        rows = map(json.loads, self.machine.run("flexsc-top", "--json").stdout.splitlines())
        own = (row for row in rows if row["command"] == unit)
        return max(own, key=lambda row: row["posted_calls"])

    def is_filtered(self, row):
        return "Seccomp:\t2" in self.machine.read(f"/proc/{row['pid']}/status")


def bare_disk(tmp_path, packages):
    agent = userspace.build("release") / "usr/bin/flexlab-agent"
    # A disk is cached by the names of its trees.
    tree = tmp_path / cache.key(agent)
    commands.run("install", "-Dt", tree / "usr/bin", agent)
    return rootfs.image(rootfs.debian_base(layer.check_names(packages)), [tree]) / "root.img"


def test_a_rebuilt_package_has_a_later_version_and_replaces_the_file(tmp_path):
    (first,), (second,) = (deb.build(tmp_path, only_libraries=True) for _ in range(2))
    assert list(tmp_path.iterdir()) == [second]
    versions = [package.name.split("_")[1] for package in (first, second)]
    commands.run("dpkg", "--compare-versions", versions[0], "lt", versions[1])
    files = commands.run("dpkg-deb", "--contents", second)
    assert "flexlab" not in files
    for name in ("bin/flexsc-top", "man1/flexsc-top.1", "libflexsc-aside.so", "no-seccomp.conf"):
        assert name in files


@pytest.mark.long
def test_debians_own_units_post_calls_with_the_drop_ins(guest, backend, tmp_path):
    bare = replace(guest, disk=bare_disk(tmp_path, PACKAGES))
    with type(backend)(bare).boot(Spec()) as machine:
        debian = Debian(machine)
        debian.install(*deb.build(tmp_path, only_libraries=True))

        redis = debian.serve("redis-server", "flexsc-sockets")
        assert (redis["user"], redis["engine"]) == ("redis", "kernel")
        assert redis["posted_calls"] > 0
        assert debian.is_filtered(redis)

        # The server keeps the library that it has loaded, and is still shown.
        debian.install(*deb.build(tmp_path, only_libraries=True))
        upgraded = debian.load("redis-server")
        assert upgraded["pid"] == redis["pid"]
        assert upgraded["posted_calls"] > redis["posted_calls"]

        for drop_ins, engine in ([], "user"), (["no-seccomp"], "kernel"):
            redis = debian.serve("redis-server", "flexsc-threads", *drop_ins)
            assert (redis["library"], redis["engine"]) == ("flexsc-threads", engine), redis
            assert redis["posted_calls"] > 0, redis
            assert debian.is_filtered(redis) == (engine == "user")

        apache = debian.serve("apache2", "flexsc-threads")
        assert (apache["user"], apache["engine"]) == ("www-data", "kernel")
        assert apache["posted_calls"] > 500, apache

        debian.systemctl("stop", *LOADS)
        machine.run("dpkg", "--purge", "libflexsc")
        assert machine.run("test", "-e", DROP_INS, check=False).status
        machine.check_kernel_log()
