"""The live image, with two of our own guests as the machines. Loopback alone reaches them."""

import json
import socket
import subprocess
import time
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import pytest
from debian import unpacked
from guests import eventually
from test_ssh import free_port

from flexlab.backends.qemu import QEMU
from flexlab.build import live, mirrors
from flexlab.errors import FlexlabError
from flexlab.paths import PROJECT
from flexlab.run import catalogue

BOOT_LIMIT_S = 900
OWN_DISK = bytes(range(256)) * 4096
ON_SEVERAL_CORES = """
workload = "memcached"
variants = ["epoll", "flexsc"]
sweeps = { cores = [1, 2, 3], concurrency = 16 }
profiles.quick = { repeats = 1, seconds = 2 }
"""


@pytest.fixture
def key(tmp_path):
    subprocess.run(
        ["ssh-keygen", "-qt", "ed25519", "-N", "", "-f", tmp_path / "my key"], check=True
    )
    return tmp_path / "my key.pub"


def test_a_key_as_an_editor_saves_it_is_the_same_key(key, tmp_path):
    saved = tmp_path / "saved.pub"
    saved.write_text(f"\ufeff# mine\n\n  {key.read_text()}", newline="\r\n")
    assert live.read_keys([saved]) == {saved: key.read_text()}


def test_only_a_public_key_goes_into_the_image(key, tmp_path, monkeypatch):
    with pytest.raises(FlexlabError, match="is a private key"):
        live.read_keys([key.with_suffix("")])
    key.write_text("ssh-ed25519 cut-short\n")
    with pytest.raises(FlexlabError, match="holds no public ssh key"):
        live.read_keys([key])
    monkeypatch.setenv("HOME", str(tmp_path))
    with pytest.raises(FlexlabError, match="Run ssh-keygen"):
        live.read_keys([])


def test_one_machine_runs_the_microbenchmarks_and_the_pollution_figures(capsys):
    alone, both = (set(catalogue.all_for("ssh", has_client)) for has_client in (False, True))
    assert {"osdi10-fig2", "osdi10-tab1", "osdi10-fig9", "osdi10-modeswitch"} < alone
    assert {"osdi10-fig11", "atc11-fig5"} < both - alone
    assert f"Leaving out {len(both - alone)} experiments" in capsys.readouterr().err


@dataclass
class Computer:
    """It has a USB stick, a SATA disk, a cable to the other, and a card that reaches nothing."""

    home: Path
    port: int
    processors: str
    card: str

    def switch_on(self, stack, number, image, cable, *firmware):
        self.home.mkdir()
        (self.home / "disk").write_bytes(OWN_DISK)
        self.process = subprocess.Popen(
            [
                *("setpriv", "--pdeathsig", "KILL", QEMU, "-nodefaults", "-display", "none"),
                *("-machine", "q35", "-cpu", "Nehalem", "-smp", self.processors, "-m", "3G"),
                *firmware,
                *("-vga", "std", "-serial", "stdio", "-no-reboot", "-device", "qemu-xhci"),
                *("-drive", f"file={image},format=raw,if=none,id=stick,readonly=on"),
                *("-device", "usb-storage,drive=stick,bootindex=0"),
                *("-drive", f"file={self.home}/disk,format=raw,if=none,id=own"),
                *("-device", "ide-hd,drive=own", "-netdev", f"socket,id=cable,fd={cable.fileno()}"),
                *("-device", f"{self.card},netdev=cable,romfile=,mac=52:54:00:00:00:0{number}"),
                *("-netdev", f"user,id=ssh,restrict=on,hostfwd=tcp:127.0.0.1:{self.port}-:22"),
                *("-device", f"{self.card},netdev=ssh,romfile="),
            ],
            stdin=subprocess.PIPE,
            stdout=stack.enter_context((self.home / "console").open("wb")),
            pass_fds=[cable.fileno()],
        )
        stack.enter_context(self.process)
        stack.callback(self.process.kill)

    def await_line(self, start):
        """Returns the rest of it."""
        deadline = time.monotonic() + BOOT_LIMIT_S
        while start not in (console := (self.home / "console").read_text(errors="replace")):
            assert self.process.poll() is None, console
            assert time.monotonic() < deadline, console
            time.sleep(0.2)
        return console.partition(start)[2].partition("\n")[0]

    def choose(self, entry):
        self.await_line("with mitigations on")
        self.process.stdin.write(entry.encode())
        self.process.stdin.flush()


@pytest.mark.long
def test_live_image(key, tmp_path):
    image, config = live.build(live.read_keys([key]), tmp_path / "live")
    # QEMU numbers a core's siblings one after the other.
    server = Computer(tmp_path / "server", free_port(), "sockets=2,cores=2,threads=2", "vmxnet3")
    client = Computer(tmp_path / "client", free_port(), "2", "rtl8139")
    with config.open("a") as file:
        file.write("HostName 127.0.0.1\nIdentitiesOnly yes\nKexAlgorithms curve25519-sha256\n")
        file.write(f"Host server\nPort {server.port}\nHost client\nPort {client.port}\n")

    def ssh(host, *argv, options=()):
        command = ["ssh", "-F", config, "-oBatchMode=yes", *options, host, *argv]
        return subprocess.run(command, capture_output=True, text=True, check=False)

    def make_hardware(out, experiments, *variables):
        command = ["make", "hardware", f"SSH_CONFIG={config}", f"OUT={tmp_path / out}", *variables]
        subprocess.run([*command, f"EXPERIMENTS={experiments}"], cwd=PROJECT, check=True)
        samples = list(map(json.loads, (tmp_path / out / "samples.jsonl").read_text().splitlines()))
        assert {(sample["backend"], sample["valid"]) for sample in samples} == {("ssh", True)}
        return samples, (tmp_path / out / "report.md").read_text()

    with ExitStack() as stack:
        ends = [stack.enter_context(end) for end in socket.socketpair()]
        uefi = unpacked(mirrors.RELEASE, "ovmf") / "usr/share/ovmf/OVMF.fd"
        server.switch_on(stack, 1, image, ends[0])
        server.choose("1")
        client.switch_on(stack, 2, image, ends[1], "-bios", uefi)
        client.choose("2")
        address = server.await_line("ready on eth0 at ").partition("/")[0]
        client.await_line("ready on eth0 at ")
        for name, by_uefi in (("server", False), ("client", True)):
            command_line = eventually(lambda name=name: ssh(name, "cat", "/proc/cmdline").stdout)
            assert ("mitigations=off" in command_line) != by_uefi
            assert (ssh(name, "test", "-d", "/sys/firmware/efi").returncode == 0) == by_uefi
            assert "sda" not in ssh(name, "cat", "/proc/partitions").stdout
        refused = ssh("server", "true", options=["-oPubkeyAuthentication=no"])
        assert "Permission denied (publickey)" in refused.stderr
        assert ssh("server", "cat", "/proc/sys/net/core/somaxconn").stdout == "65535\n"

        pair = ["SERVER=server", "CLIENT=client", f"ADDRESS={address}"]
        _, report = make_hardware("two", "atc11-fig8 osdi10-tab1 osdi10-modeswitch", *pair)
        assert all(f"on {backend}" in report for backend in ("ssh", "gem5", "cyclesim"))
        assert (tmp_path / "two/figures/atc11-fig8-ssh.svg").exists()
        assert (tmp_path / "two/figures/osdi10-tab1-ssh.svg").exists()

        (tmp_path / "cores.toml").write_text(ON_SEVERAL_CORES)
        samples, _ = make_hardware("cores", tmp_path / "cores.toml", *pair)
        assert len(samples) == 6
        for sample in samples:
            cores, state = sample["params"]["cores"], sample["state"]
            assert state["cpus"] == state["online"] == [0, 2, 4][:cores]
            assert state["sockets"] == [0, 0, 1][:cores]
            assert set(state["interrupts"]) == set(state["cpus"])
        assert ssh("server", "cat", "/sys/devices/system/cpu/online").stdout == "0,2,4,6\n"
        for name in ("server", "client"):
            ssh(name, "sync")
    for computer in (server, client):
        assert (computer.home / "disk").read_bytes() == OWN_DISK
