"""Our libraries and programs, and the servers that we port. Each build is a tree for the guest."""

import shlex
import shutil
from pathlib import Path

from flexlab import ui
from flexlab.build import apt, cache
from flexlab.build.commands import JOBS, package_versions, run
from flexlab.paths import GUEST_ROOTFS, KERNEL_PATCHES, PROJECT, USERSPACE

KERNEL_FILES = KERNEL_PATCHES / "1-flexsc/files"
INPUTS = [
    USERSPACE,
    GUEST_ROOTFS / "agent",
    KERNEL_FILES / "include/uapi",
    KERNEL_FILES / "kernel/flexsc/calls.def",
]

MEMCACHED_PATCH = USERSPACE / "ports/memcached/libflexsc.patch"
# As in Debian's own build, for the baseline and the port alike.
MEMCACHED_OPTIONS = ["--enable-sasl", "--enable-tls", "--disable-docs", "--disable-coverage"]
HARDENING = {"DEB_BUILD_MAINT_OPTIONS": "hardening=+all"}


def build(flavour: str) -> Path:
    def make(out: Path) -> None:
        ui.say(f"Compiling user space ({flavour})")
        # From a copy, because make cannot work in a checkout whose path has a space.
        work = cache.work_dir(f"userspace-{flavour}-{cache.key(tools)}")
        names = [str(path.relative_to(PROJECT)) for path in INPUTS]
        run("rsync", "-rcpR", "--delete", *names, work / "source", cwd=PROJECT)

        objects, running = work / "objects", work / "running"
        if running.exists():
            shutil.rmtree(objects, ignore_errors=True)
        running.touch()
        run(
            *("make", "-C", work / "source/userspace", JOBS, "install-guest"),
            *(f"O={objects}", f"DESTDIR={out}", "PREFIX=/usr"),
            *(["SANITIZE=1"] if flavour == "sanitized" else []),
        )
        running.unlink()

    tools = package_versions("gcc", "libc6-dev", "liburing-dev")
    return cache.artefact(f"userspace-{flavour}", cache.key(tools, Path(__file__), *INPUTS), make)


def _memcached_source() -> Path:
    def fetch(out: Path) -> None:
        ui.say("Fetching Debian's memcached")
        apt.fetch_source("memcached", cache.fresh_directory(cache.work_dir("apt")), out / "source")

    return cache.artefact("memcached-source", cache.key(apt.suite()), fetch) / "source"


def build_memcached(libflexsc: Path | None) -> Path:
    """The baseline or, given our user space, the port. Only the patch differs."""
    source = _memcached_source()
    name = "memcached-flexsc" if libflexsc else "memcached"

    def make(out: Path) -> None:
        ui.say(f"Compiling {name}")
        tree = cache.fresh_directory(cache.work_dir(name))
        run("cp", "-a", f"{source}/.", tree)
        env, libraries = {}, []
        if libflexsc:
            run("patch", "-p1", "-f", "-i", MEMCACHED_PATCH, cwd=tree)
            env = {"CPATH": f"{libflexsc}/usr/include", "LIBRARY_PATH": f"{libflexsc}/usr/lib"}
            libraries = ["memcached_LDADD=-lflexsc"]
        flags = shlex.split(run("dpkg-buildflags", "--export=cmdline", cwd=tree, env=HARDENING))
        run("autoreconf", "--force", "--install", cwd=tree)
        run("./configure", *MEMCACHED_OPTIONS, *flags, cwd=tree)
        run("make", JOBS, "memcached", *libraries, cwd=tree, env=env)
        run("install", "-D", tree / "memcached", out / "usr/bin" / name)

    tools = package_versions("gcc", "libc6-dev", "libevent-dev", "libsasl2-dev", "libssl-dev")
    # The port links dynamically, so only the library's header affects it.
    port = [MEMCACHED_PATCH, USERSPACE / "libflexsc/include"] if libflexsc else []
    return cache.artefact(name, cache.key(source.parent.name, tools, Path(__file__), *port), make)
