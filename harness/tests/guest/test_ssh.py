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

from flexlab.backends import perf, settings
from flexlab.backends.base import CommandError, Spec
from flexlab.backends.qemu import Tcg
from flexlab.backends.ssh import Ssh
from flexlab.backends.ssh.hosts import Hosts
from flexlab.model import hardware
from flexlab.workloads.server import await_listening
from flexlab.workloads.servers import steering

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
LEFT_BEHIND = """
ls -A /tmp /var/tmp /var/lib /root; pgrep -c 'httpd|flexlab-agent|unshare'
cat /sys/devices/system/cpu/online /proc/sys/net/core/rmem_default /proc/irq/*/smp_affinity
cat /sys/class/net/eth0/queues/rx-0/rps_cpus /proc/sys/kernel/hostname
"""
# Its cores are then CPUs 0 and 2.
SERVERS_TOPOLOGY = ["-smp", "sockets=2,cores=1,threads=2"]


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
            *([] if is_client else SERVERS_TOPOLOGY),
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

    def backend(self, offline_cores=False):
        return Ssh(Hosts("server", None, self.server.address, self.config, offline_cores))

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
        pair = stack.enter_context(backend.boot_pair(Spec(4, memory_mb=1536), Spec(2)))
        for machine in pair:
            machine.put("/tmp/key.pub", (home / "key.pub").read_bytes())
            machine.put("/root/host_key", (home / "host_key").read_bytes(), 0o600)
            sshd = machine.start(["sh", "-ec", START_SSHD])
            assert await_listening(machine, sshd, 22), sshd.wait(0)
        yield Lab(*pair, home / "config")
        for machine in pair:
            machine.check_kernel_log()


@pytest.mark.long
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
    assert (lost["valid"], lost["reason"]) == (False, "the connection to the server ended")
    assert [(s["variant"], s["valid"]) for s in made] == [("epoll", True), ("flexsc", True)]
    assert made[1]["metrics"]["posted_calls"] > made[1]["metrics"]["ops"] > 0
    assert "other cores could take interrupts" in made[0]["flags"]
    # An emulated processor has no counters.
    assert "user_instructions" not in made[0]["metrics"]
    assert made[0]["counters"][0].startswith("missing: user_cycles, user_instructions")
    assert "<not supported>" in (tmp_path / made[0]["raw"]).read_text()
    facts = json.loads((tmp_path / made[0]["provenance"]).read_text())
    assert facts["preflight"]["server"]["CPUs by socket"] == "0 | 2"
    assert (made[0]["state"]["cpus"], made[0]["state"]["online"]) == ([0], [0, 1, 2, 3])
    assert "--server SERVER" in facts["command"]
    assert lab.state() == before


def test_two_cores_are_whole_ones_and_all_is_put_back_after_a_lost_connection(lab):
    before = lab.state()[0]
    with lab.backend(offline_cores=True).boot(Spec(2)) as machine:
        state, caveats = machine.read_back()
        assert (state["cpus"], state["online"], state["sockets"]) == ([0, 2], [0, 2], [0, 1])
        assert state["interrupts"]
        assert not caveats
        for interrupt in settings.card(machine).interrupts:
            assert machine.read(f"{interrupt}/smp_affinity_list") == "0\n"
        assert "Cpus_allowed_list:\t0,2\n" in machine.read("/proc/self/status")
        assert machine.read("/proc/sys/kernel/hostname") == "localhost\n"
        assert machine.as_built(hardware.load()).l2.kib == 4096
        assert not machine.is_disposable

        changes = steering.settings(machine, {"rps_others"})
        assert changes["/sys/class/net/eth0/queues/rx-0/rps_cpus"] == "4"
        settings.write(machine, changes | {"/proc/sys/net/core/rmem_default": "1234567"})
        with pytest.raises(CommandError, match="rps_flow_cnt is 4, and not 3 as asked"):
            settings.write(machine, {"/sys/class/net/eth0/queues/rx-0/rps_flow_cnt": "3"})
        machine.put("/var/lib/flexlab/data", b"rows")

        lab.server.run("sh", "-c", "echo 1 >/sys/devices/system/cpu/cpu1/online")
        with pytest.raises(CommandError, match="CPU 1 stayed online, and shares a core"):
            machine.read_back()
        machine.process.kill()
    eventually(lambda: lab.state()[0] == before)


@pytest.mark.long
@pytest.mark.parametrize("workload", ["memcached", "bind", "mariadb"])
def test_a_server_on_the_live_image_is_tuned_and_leaves_nothing(lab, flexlab, tmp_path, workload):
    variant = "epoll" if workload == "memcached" else "sync"
    (tmp_path / "mine.toml").write_text(
        f'workload = "{workload}"\nvariants = "{variant}"\n'
        "sweeps = { cores = 2, concurrency = 4 }\nprofiles.quick = { repeats = 1, seconds = 1 }\n"
        + "settings = { rows = 1000 }"
        * (workload == "mariadb")
    )
    before = lab.state()
    lab.server.run("touch", "/etc/flexlab/live")
    options = ["--backend", "ssh", "--offline-cores", "--out", ".", *lab.options()]
    result = flexlab("run", "mine.toml", *options)
    lab.server.run("rm", "/etc/flexlab/live")
    assert result.returncode == 0, result.stderr
    sample = json.loads((tmp_path / "samples.jsonl").read_text())
    assert sample["state"]["cpus"] == sample["state"]["online"] == [0, 2]
    assert {caveat["code"] for caveat in sample["caveats"]} <= {"client_saturated", "counters"}
    assert ("rps_cpus: 5" in (tmp_path / sample["raw"]).read_text()) == (workload == "memcached")
    assert lab.state() == before
    assert flexlab("report", ".").returncode == 0


def test_a_changed_library_is_another_setup(lab):
    before = lab.backend().setup
    lab.server.run("sh", "-c", "echo changed >>/usr/lib/libflexsc-threads.so")
    assert lab.backend().setup != before


def test_the_preflight_reports_what_the_papers_controlled(lab, flexlab):
    report = flexlab("preflight", *lab.options()).stdout
    for line in [
        "hyper-threading  on (to match the papers: off)",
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
