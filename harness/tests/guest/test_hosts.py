"""Building on other hosts than Debian 12."""

import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest
from guests import PRELOADED, with_glibc
from test_guest_suites import ON_LOANS, find

from flexlab.backends.base import Spec
from flexlab.build import apt, bootstrap, commands, host, mirrors, toolchain
from flexlab.cli import doctor
from flexlab.errors import FlexlabError
from flexlab.paths import PROJECT

ENTER = [
    *("unshare", "--mount", "--pid", "--fork", "--kill-child"),
    *("sh", Path(__file__).parents[1] / "programs/enter_root.sh"),
]
CHECKOUT = "home/user/flexsc"


def pretend(monkeypatch, system, release):
    facts = {"ID": system, "VERSION_CODENAME": release, "PRETTY_NAME": f"{system} {release}"}
    monkeypatch.setattr(mirrors.platform, "freedesktop_os_release", lambda: facts)


def test_the_guest_is_compiled_in_debian_12(guest):
    assert "VERSION_CODENAME=bookworm" in toolchain.run("cat", "/etc/os-release")
    assert toolchain.is_the_host() or not toolchain.run("ls", "/var").count("log")


def test_a_newer_debians_mirrors_serve_the_guests_release(monkeypatch):
    targets = ["m/debian trixie main", "m/safe trixie-security main", "m/debian trixie contrib"]
    pretend(monkeypatch, "debian", "trixie")
    monkeypatch.setattr(
        mirrors, "run", lambda *argv: "" if "Origin: Debian" in argv else "\n".join(targets)
    )
    assert mirrors.of_host() == ["m/debian bookworm main", "m/safe bookworm-security main"]
    del targets[1]
    assert mirrors.of_host() == []


def test_on_ubuntu_sources_come_from_the_mirrors_of_the_root(guest, monkeypatch):
    if toolchain.is_the_host():
        pytest.skip("this host can enter no root")
    pretend(monkeypatch, "ubuntu", "noble")
    assert mirrors.of_host() == []
    lines = [line.split() for line in apt.sources("deb-src")]
    assert {(kind, part) for kind, _, _, part in lines} == {("deb-src", "main")}
    assert {"bookworm", "bookworm-security"} <= {line[2] for line in lines}


def test_without_namespaces_only_debian_12_can_build(monkeypatch):
    monkeypatch.setattr(toolchain, "obstacle", lambda: "bwrap: Permission denied")
    pretend(monkeypatch, "debian", "bookworm")
    assert toolchain.root() == Path("/")
    pretend(monkeypatch, "ubuntu", "noble")
    with pytest.raises(FlexlabError, match=r"Permission denied.*sudo sysctl"):
        toolchain.check()


def test_a_host_without_apt_is_told_at_once(tmp_path, monkeypatch, capsys):
    for tool in ("dirname", "uname"):
        (tmp_path / tool).symlink_to(shutil.which(tool))
    monkeypatch.setenv("PATH", str(tmp_path))
    script = PROJECT / "harness/setup-host.sh"
    result = subprocess.run([script], capture_output=True, text=True, check=False)
    assert (result.returncode, result.stderr) == (1, f"{host.WITHOUT_APT}\n")
    assert not doctor.examine()
    assert host.WITHOUT_APT in capsys.readouterr().out


@pytest.mark.long
def test_the_suites_on_the_glibc_of_debian_13(pool):
    """From 2.41 on, cancellation goes by the address at which a thread was interrupted."""
    (machine,) = pool.get(Spec(2))
    newer = with_glibc(machine, "2.41")

    launchers = {"threads": PRELOADED, "sockets": ["env", *ON_LOANS], "loop": []}
    tests = [name.split("/") for name in (*find("TEST"), *find("TEST", threads=True))]
    results = {
        test: machine.run(*newer, *launchers[suite], f"test-{suite}", test, check=False)
        for suite, test in tests
        if suite in launchers
    }
    assert {test: result.stderr for test, result in results.items() if result.status} == {}


def make_debian_13(root):
    """It has a user, who has a clone, and nothing to build with but make."""
    lines = [line.replace(mirrors.RELEASE, "trixie") for line in apt.sources("deb")]
    commands.run(
        *("mmdebstrap", "--variant=apt", "--include=make,mount,passwd,ca-certificates"),
        *(f"--dpkgopt=path-exclude={pattern}" for pattern in bootstrap.LEFT_OUT),
        *(f"--aptopt={option}" for option in mirrors.download_options()),
        *("trixie", root, *lines),
    )
    commands.run("chroot", root, "useradd", "--create-home", "user")
    commands.run("git", "clone", "--no-hardlinks", PROJECT, root / CHECKOUT)
    commands.run("chroot", root, "chown", "-R", "user:", f"/{CHECKOUT}")


def inside(root, user, script):
    ours = ("FLEXLAB_", "PYTEST_", "PYTHON", "XDG_", "TMPDIR", "MAKE")
    environment = {name: value for name, value in os.environ.items() if not name.startswith(ours)}
    log = root.with_name("log")
    with log.open("a+") as output:
        began = output.tell()
        argv = [*ENTER, root, user, "sh", "-c", f"cd /{CHECKOUT} && {script}"]
        status = subprocess.call(
            argv, stdin=subprocess.DEVNULL, stdout=output, stderr=output, env=environment
        )
        output.seek(began)
        return status, output.read()


def as_told(root, command):
    """The user runs it. If it names packages, an administrator installs just those."""
    status, output = inside(root, "user", command)
    if status and (asked := re.search(r"^    sudo (sh -c .*)", output, re.MULTILINE)):
        assert inside(root, "root", f"DEBIAN_FRONTEND=noninteractive {asked[1]}")[0] == 0
        status, output = inside(root, "user", command)
    assert status == 0, output[-20000:]
    return output


@pytest.mark.long
def test_debian_13(guest, tmp_path):
    """It tests what is committed."""
    if os.geteuid():
        pytest.skip("not run: it takes root to make a system in which its user has none")
    make_debian_13(root := tmp_path / "root")
    as_told(root, "make figures")
    assert not (root / "usr/bin/gcc").exists()
    figures = root / CHECKOUT / "out/figures"
    samples = list(map(json.loads, (figures / "samples.jsonl").read_text().splitlines()))
    assert {sample["backend"] for sample in samples} == {"cyclesim", "cachesim", "host"}
    assert (figures / "report.html").exists()

    facts = json.loads((figures / samples[0]["provenance"]).read_text())
    assert "version 7.2." in facts["tools"]["qemu"]
    assert facts["tools"]["gcc"].startswith("12.")
    assert facts["tools"]["libc6"].startswith("2.36")

    findings = as_told(root, ".venv/bin/flexlab doctor")
    for topic in ("system", "packages", "compilers", "guest", "cachesim", "cyclesim"):
        assert re.search(rf"^ok +{topic} ", findings, re.MULTILINE), findings
    as_told(root, "make test")
    shutil.rmtree(root)
