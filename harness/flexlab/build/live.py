"""A disk image from which a real machine boots, by BIOS or UEFI, and then runs from memory."""

import shutil
import tempfile
from collections.abc import Sequence
from pathlib import Path

from flexlab import ui
from flexlab.build import bootstrap, cache, kernel, kernel_source, ports, toolchain, userspace
from flexlab.build.commands import run
from flexlab.errors import FlexlabError
from flexlab.paths import GUEST_ROOTFS

LIVE = GUEST_ROOTFS / "live"
HOST_NAME = "flexsc-live"
MAKE_INITRD = """
tar -xpf "$0" --numeric-owner
rm -f etc/apt/apt.conf.d/99mmdebstrap etc/ssh/ssh_host_*
tar -C "$1" -c --owner=0 --group=0 --mode=go-w . | tar -xp --no-overwrite-dir
find . | cpio --quiet --create --format=newc | zstd -q -T0 -o "$2"
"""


def read_keys(files: Sequence[Path]) -> dict[Path, str]:
    """Returns each file's public keys. The default files are ~/.ssh/id_*.pub."""
    if not (files := [f.expanduser() for f in files] or sorted(Path.home().glob(".ssh/id_*.pub"))):
        raise FlexlabError("there is no ~/.ssh/id_*.pub. Run ssh-keygen, or name a key with --key.")
    keys = {}
    for file in files:
        text = file.read_text(encoding="utf-8-sig", errors="replace")
        if "PRIVATE KEY" in text:
            raise FlexlabError(f"{file} is a private key. Give the public one, such as {file}.pub")
        lines = [line.strip() for line in text.splitlines()]
        keys[file] = "".join(f"{line}\n" for line in lines if line and not line.startswith("#"))
        with tempfile.NamedTemporaryFile("w") as clean:
            print(keys[file], file=clean, flush=True)
            try:
                run("ssh-keygen", "-lf", clean.name)
            except FlexlabError:
                raise FlexlabError(f"{file} holds no public ssh key") from None
    return keys


def _debian() -> Path:
    lists = (GUEST_ROOTFS / "debian/packages.txt", LIVE / "packages.txt")
    packages = [name for path in lists for name in bootstrap.listed(path)]

    def make(out: Path) -> None:
        ui.say("Installing Debian's packages for the live image (about 1 min)")
        bootstrap.install(packages, out)

    return cache.artefact("debian-live", cache.key(*packages), make) / "root.tar"


def _let_in(keys: dict[Path, str], settings: Path, out: Path) -> Path:
    """Puts the ssh keys into `settings`, and returns an ssh configuration for the image.

    The host key is kept in `out`, so that a later image has the same one.
    """
    if not (host_key := out / "host_key").exists():
        run("ssh-keygen", "-qt", "ed25519", "-N", "", "-C", HOST_NAME, "-f", host_key)
    shutil.copy(host_key, settings)
    (settings / "authorized_keys").write_text("".join(keys.values()))
    (out / "known_hosts").write_text(f"{HOST_NAME} {(out / 'host_key.pub').read_text()}")

    def quoted(path: Path) -> str:
        return '"{}"'.format(str(path.absolute()).replace('"', '\\"').replace("%", "%%"))

    # Given a public key, ssh asks the agent for the private one.
    private = [key.with_suffix("") if key.with_suffix("").exists() else key for key in keys]
    lines = ["User root", f"HostKeyAlias {HOST_NAME}"]
    lines += [f"UserKnownHostsFile {quoted(out / 'known_hosts')}"]
    lines += [f"IdentityFile {quoted(key)}" for key in private]
    (config := out / "ssh_config").write_text("\n".join(lines) + "\n")
    return config


def build(keys: dict[Path, str], out: Path) -> list[Path]:
    """Returns the image, and a configuration for ssh that reaches the machines that boot it."""
    out.mkdir(parents=True, exist_ok=True)
    linux = kernel.build(kernel_source.KernelSource.at(kernel_source.chosen()), "metal")
    library = userspace.build("release")
    trees = [GUEST_ROOTFS / "overlay", LIVE / "files", library, *ports.programs(library)]
    debian, image = _debian(), out / f"{HOST_NAME}.img"
    ui.say("Packing the live image")
    with tempfile.TemporaryDirectory(dir=cache.work_dir("live")) as name:
        ours, root, stick = (Path(name) / part for part in ("ours", "root", "stick"))
        run("rsync", "-rlp", *(f"{tree}/" for tree in trees), ours)
        # The ssh backend tells builds apart by this file.
        (build_file := ours / "usr/lib/flexlab/build").parent.mkdir()
        build_file.write_text(cache.key(ours, linux.name, debian.parent.name) + "\n")
        config = _let_in(keys, ours / "etc/flexlab", out)

        run("install", "-D", LIVE / "grub.cfg", stick / "boot/grub/grub.cfg")
        shutil.copy(linux / "bzImage", stick / "boot/vmlinuz")
        root.mkdir(0o755)
        toolchain.as_root(MAKE_INITRD, debian, ours, stick / "boot/initrd", cwd=root)
        toolchain.run("grub-mkrescue", "--fonts=", "--locales=", "-o", root / "image", stick)
        # The image holds the private host key, so only its owner may read it.
        run("install", "-m600", root / "image", image)
    return [image, config]
