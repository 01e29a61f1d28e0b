"""Debian packages for real machines: the kernel, the libraries, and what the ssh backend runs."""

import shutil
import tempfile
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path

from flexlab import ui
from flexlab.build import cache, kernel, kernel_source, ports, series, userspace
from flexlab.build.commands import run
from flexlab.paths import GUEST_ROOTFS, PROJECT

MAINTAINER = "{} <{}>".format(*series.AUTHOR)
LIBRARY_FILES = (
    "include",
    "share/flexsc",
    "share/man",
    "lib/cmake",
    "lib/pkgconfig",
    "lib/libflexsc.*",
    "bin/flexsc-*",
    *(f"lib/libflexsc-{name}.so" for name in ("threads", "sockets", "aside")),
)
# None of these starts a service. bind9 and lighttpd would, so they are only suggested.
WORKLOAD_NEEDS = [
    *("libevent-2.1-7", "libpcre2-8-0", "libsasl2-2", "libssl3", "liburing2", "libuv1"),
    *("zlib1g", "iproute2", "mount", "netcat-openbsd", "procps"),
]
WORKLOAD_TOOLS = [
    *("apache2-bin", "apache2-utils", "bind9-dnsutils", "dnsperf", "libmemcached-tools"),
    *("linux-perf", "mariadb-client-core", "mariadb-server-core", "sysbench", "xalan"),
]


def _discard(out: Path, pattern: str) -> None:
    for earlier in out.glob(f"{pattern}_*_amd64.deb"):
        earlier.unlink()


def _pack(tree: Path, name: str, out: Path, **fields: str) -> Path:
    fields = {
        "Package": name,
        # apt installs a rebuilt package only if its version is later.
        "Version": f"{version('flexlab')}+{datetime.now(UTC):%Y%m%d.%H%M%S.%f}",
        "Architecture": "amd64",
        "Maintainer": MAINTAINER,
        **fields,
    }
    (tree / "DEBIAN").mkdir(exist_ok=True)
    (tree / "DEBIAN/control").write_text("".join(f"{key}: {v}\n" for key, v in fields.items()))
    run("install", "-Dm644", PROJECT / "LICENSE", tree / f"usr/share/doc/{name}/copyright")
    run("chmod", "-R", "u=rwX,go=rX", tree)
    _discard(out, name)
    path = out.resolve() / f"{name}_{fields['Version']}_amd64.deb"
    run("dpkg-deb", "--root-owner-group", "-Zgzip", "--build", tree, path)
    return path


def _kernel(tree: Path, out: Path) -> Path:
    built = kernel.build(kernel_source.KernelSource.at(kernel_source.chosen()), kernel.SERVER)
    release = (built / "release").read_text().strip()
    run("dpkg-deb", "--extract", built / "image.deb", tree)
    # The image is renamed, since a boot loader would make the newest /boot/vmlinuz-* its default.
    (tree / f"boot/vmlinuz-{release}").rename(tree / f"boot/flexsc-{release}")
    scripts = {"DEBIAN/postinst": "hook", "DEBIAN/postrm": "hook"}
    for path, name in (scripts | {f"etc/grub.d/49_flexsc-{release}": "grub-entry"}).items():
        run("install", "-D", GUEST_ROOTFS / "server" / name, tree / path)
        run("sed", "-i", f"s/@RELEASE@/{release}/g", tree / path)
    # `update-initramfs -u` looks only for /boot/vmlinuz-*, so a trigger runs our hook as well.
    (tree / "DEBIAN/triggers").write_text("interest-noawait update-initramfs\n")
    # The manual says to install all of `out`, and an older release's package has another name.
    _discard(out, "linux-image-*-flexsc*")
    needs = "kmod, initramfs-tools | linux-initramfs-tool"
    summary = "Linux with FlexSC and its testbed's counters"
    return _pack(tree, f"linux-image-{release}", out, Depends=needs, Description=summary)


def _libraries(tree: Path, everything: Path, out: Path) -> Path:
    """Packs libflexsc, and moves its files out of `everything` to do so."""
    for pattern in LIBRARY_FILES:
        for path in (everything / "usr").glob(pattern):
            target = tree / path.relative_to(everything)
            target.parent.mkdir(parents=True, exist_ok=True)
            path.rename(target)
    (tree / "DEBIAN").mkdir()
    (tree / "DEBIAN/triggers").write_text("activate-noawait ldconfig\n")
    # An earlier flexlab-workloads needs the exact libflexsc that is replaced here, so apt would
    # refuse the two together.
    _discard(out, "flexlab-workloads")
    summary = "libflexsc, FlexSC-Threads, exposed sockets and flexsc-top"
    needs = "libc6 (>= 2.36), libzydis4.0"
    return _pack(tree, "libflexsc", out, Depends=needs, Description=summary)


def _workloads(tree: Path, libraries: Path, out: Path) -> Path:
    for directory in ("etc/flexlab", "usr/share/flexlab"):
        shutil.copytree(GUEST_ROOTFS / "overlay" / directory, tree / directory)
    # The programs go in a private directory, out of the way of Debian's memcached and nginx.
    (private := tree / "usr/lib/flexlab").mkdir()
    (tree / "usr/bin").rename(private / "bin")
    (private / "build").write_text(cache.key(tree) + "\n")
    return _pack(
        tree,
        "flexlab-workloads",
        out,
        Depends=", ".join([f"libflexsc (= {libraries.name.split('_')[1]})", *WORKLOAD_NEEDS]),
        Recommends=", ".join(WORKLOAD_TOOLS),
        Suggests="bind9, lighttpd",
        Description="the agent, benchmarks and ported servers that flexlab runs over ssh",
    )


def build(out: Path, only_libraries: bool = False) -> list[Path]:
    library = userspace.build("release")
    trees = [library] if only_libraries else [library, *ports.programs(library)]
    out.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        linux = [] if only_libraries else [_kernel(scratch / "kernel", out)]
        ui.say("Packing user space")
        run("rsync", "-rlp", *(f"{tree}/" for tree in trees), scratch / "all")
        libraries = _libraries(scratch / "libraries", scratch / "all", out)
        workloads = [] if only_libraries else [_workloads(scratch / "all", libraries, out)]
        return [*linux, libraries, *workloads]
