"""The ssh backend, with two of our own guests as its machines. Loopback alone reaches them."""

import json
import signal
import socket
import subprocess
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import pytest
from guests import FLEXLAB, eventually

from flexlab.backends import perf
from flexlab.backends.base import Spec
from flexlab.backends.qemu import Tcg
from flexlab.backends.ssh import Ssh
from flexlab.backends.ssh.hosts import Hosts
from flexlab.workloads.server import await_listening

START_SSHD = """
ip address add 10.0.2.15/24 dev eth1; ip link set eth1 up
mkdir -p /run/sshd /root/.ssh; cp /tmp/key.pub /root/.ssh/authorized_keys
exec /usr/sbin/sshd -D -e -f /dev/null -h /root/host_key
"""
EXPERIMENT = """
workload = "http"
variants = ["epoll", "flexsc"]
sweeps = { concurrency = 8, mitigations = ["off", "on"] }
profiles.quick = { repeats = 1, seconds = 1 }
"""
LEFT_BEHIND = "ls -A /tmp /var/tmp /root; pgrep -c 'httpd|flexlab-agent|unshare'"


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


class Reachable(Tcg):
    """Each guest has a second card, on which it can be reached but can reach nothing."""

    def __init__(self, guest):
        super().__init__(guest)
        self.ports = {"server": free_port(), "client": free_port()}

    def _machine(self, stack, spec, address, is_client):
        machine, arguments = super()._machine(stack, spec, address, is_client)
        forward = f"tcp:127.0.0.1:{self.ports['client' if is_client else 'server']}-:22"
        return machine, [
            *(*arguments, "-netdev", f"user,id=ssh,restrict=on,hostfwd={forward}"),
            *("-device", "virtio-net-pci,netdev=ssh,romfile=,addr=0x10"),
        ]


@dataclass
class Lab:
    server: object
    client: object
    config: Path

    def options(self):
        return [
            *("--server", "server", "--client", "client", "--ssh-config", str(self.config)),
            *("--server-address", self.server.address),
        ]

    def state(self):
        return [m.run("sh", "-c", LEFT_BEHIND).stdout for m in (self.server, self.client)]


@pytest.fixture(scope="module")
def lab(guest, tmp_path_factory):
    home, backend = tmp_path_factory.mktemp("ssh"), Reachable(guest)
    for name in ("key", "host_key"):
        subprocess.run(["ssh-keygen", "-qt", "ed25519", "-N", "", "-f", home / name], check=True)
    (home / "known_hosts").write_text(f"guest {(home / 'host_key.pub').read_text()}")
    (home / "config").write_text(
        f"Host client\nPort {backend.ports['client']}\nHost stranger\nHostKeyAlias stranger\n"
        f"Host *\nHostName 127.0.0.1\nPort {backend.ports['server']}\nUser root\n"
        f"HostKeyAlias guest\nUserKnownHostsFile {home}/known_hosts\nIdentityFile {home}/key\n"
        "IdentitiesOnly yes\nIdentityAgent none\nKexAlgorithms curve25519-sha256\n"
    )
    with ExitStack() as stack:
        pair = stack.enter_context(backend.boot_pair(Spec(2), Spec()))
        for machine in pair:
            machine.put("/tmp/key.pub", (home / "key.pub").read_bytes())
            machine.put("/root/host_key", (home / "host_key").read_bytes(), 0o600)
            sshd = machine.start(["sh", "-ec", START_SSHD])
            assert await_listening(machine, sshd, 22), sshd.wait(0)
        yield Lab(*pair, home / "config")
        for machine in pair:
            machine.check_kernel_log()


def test_an_experiment_survives_a_dropped_connection_and_leaves_nothing(lab, tmp_path):
    (tmp_path / "mine.toml").write_text(EXPERIMENT)
    before = lab.state()
    command = [*FLEXLAB, "run", "mine.toml", "--backend", "ssh", "--out", ".", *lab.options()]
    with subprocess.Popen(command, cwd=tmp_path, stderr=subprocess.PIPE, text=True) as run:
        eventually(lambda: lab.server.run("pgrep", "httpd-epoll", check=False).stdout)
        (session,) = lab.server.run("pgrep", "-f", "^sshd: root").stdout.split()
        lab.server.run("sh", "-c", f"kill -{signal.SIGKILL:d} {session}")
        said = run.communicate(timeout=600)[1]
    assert run.returncode == 0, said
    assert "Leaving out 2 runs: the server has to be booted without mitigations=off" in said

    lost, *made = map(json.loads, (tmp_path / "samples.jsonl").read_text().splitlines())
    assert (lost["valid"], lost["reason"]) == (False, "the connection to server ended")
    assert [(s["variant"], s["valid"]) for s in made] == [("epoll", True), ("flexsc", True)]
    assert made[1]["metrics"]["posted_calls"] > made[1]["metrics"]["ops"] > 0
    assert "other cores could take interrupts" in made[0]["flags"]
    # An emulated processor has no counters.
    assert "user_instructions" not in made[0]["metrics"]
    assert made[0]["counters"][0].startswith("missing: user_cycles, user_instructions")
    assert "<not supported>" in (tmp_path / made[0]["raw"]).read_text()
    facts = json.loads((tmp_path / made[0]["provenance"]).read_text())
    assert facts["preflight"]["server"]["cores"] == "2"
    assert lab.state() == before


def test_cores_go_offline_only_when_asked_and_come_back(lab):
    def online():
        return lab.server.read("/sys/devices/system/cpu/online")

    for asked in (False, True):
        with Ssh(Hosts("server", config=lab.config, offline_cores=asked)).boot(Spec()) as machine:
            assert machine.run("nproc").stdout == "1\n"
            assert online() == ("0\n" if asked else "0-1\n")
        assert online() == "0-1\n"


def test_the_preflight_reports_what_the_papers_controlled(lab, flexlab):
    report = flexlab("preflight", *lab.options()).stdout
    for line in [
        "hyper-threading  off",
        "mitigations      off",
        "cores            2",
        "The client",
    ]:
        assert line in report
    assert "turbo            unknown (to match the papers: off)" in report


def test_an_unknown_host_key_is_not_accepted(lab, flexlab):
    result = flexlab("preflight", "--server", "stranger", "--ssh-config", lab.config)
    assert result.returncode == 1
    assert "Host key verification failed" in result.stderr


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        (["--backend", "ssh"], "no default host"),
        (["--backend", "ssh", "--server", "a", "--client", "a"], "another machine"),
        (["--server", "a"], "need --backend ssh"),
        (["--slurm", "debug"], "needs a simulator"),
    ],
)
def test_options_that_do_not_fit_are_refused(flexlab, tmp_path, options, complaint):
    result = flexlab("run", "atc11-fig5", *options)
    assert result.returncode == 1
    assert complaint in result.stderr
    assert not list(tmp_path.iterdir())


def test_perf_is_read_and_a_missing_counter_is_not_a_zero(machine):
    events = {"user_faults": "page-faults:u", "user_cycles": "cycles:u"}
    output = machine.run("perf", "stat", "-x,", "-e", ",".join(events.values()), "true").stderr
    counts, share = perf.parse(output, events)
    assert counts["user_faults"] > 0
    assert ("user_cycles" in counts) == ("<not" not in output)
    assert perf.parse(output.replace("100.00", "25.00"), events)[1] == share / 4


def test_nehalem_gets_its_own_events():
    nehalem = "vendor_id\t: GenuineIntel\ncpu family\t: 6\nmodel\t\t: 26\n"
    assert perf.events_for(nehalem)["kernel_l2_misses"] == "raa24:k"
    assert "kernel_l2_misses" not in perf.events_for(nehalem.replace("26", "85"))
