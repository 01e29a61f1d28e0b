"""The programs that we patch, each as a tree for the guest.

A server is built as the baseline or, given our user space, as the port. Only the patch differs.
"""

import shlex
from collections.abc import Callable
from pathlib import Path

from flexlab import ui
from flexlab.build import apt, cache
from flexlab.build.commands import JOBS, package_versions, run
from flexlab.paths import USERSPACE

PORTS = USERSPACE / "ports"
# As in Debian's own builds.
HARDENING = {"DEB_BUILD_MAINT_OPTIONS": "hardening=+all"}
MEMCACHED_OPTIONS = ["--enable-sasl", "--enable-tls", "--disable-docs", "--disable-coverage"]


def _program(
    name: str, source: Path, patch: Path | None, compile_in: Callable[[Path], Path], *uses: str
) -> Path:
    def make(out: Path) -> None:
        ui.say(f"Compiling {name}")
        tree = cache.fresh_directory(cache.work_dir(name))
        run("cp", "-a", f"{source}/.", tree)
        if patch:
            run("patch", "-p1", "-f", "-i", patch, cwd=tree)
        run("install", "-D", compile_in(tree), out / "usr/bin" / name)

    tools = package_versions("gcc", "libc6-dev", *uses)
    # A port links dynamically, so only the library's header affects it.
    ours = [patch, USERSPACE / "libflexsc/include"] if patch else []
    return cache.artefact(name, cache.key(source.parent.name, tools, Path(__file__), *ours), make)


def _search_paths(libflexsc: Path | None) -> dict[str, str]:
    if not libflexsc:
        return {}
    return {"CPATH": f"{libflexsc}/usr/include", "LIBRARY_PATH": f"{libflexsc}/usr/lib"}


def memcached(libflexsc: Path | None) -> Path:
    def compile_in(tree: Path) -> Path:
        flags = shlex.split(run("dpkg-buildflags", "--export=cmdline", cwd=tree, env=HARDENING))
        libraries = ["memcached_LDADD=-lflexsc"] if libflexsc else []
        run("autoreconf", "--force", "--install", cwd=tree)
        run("./configure", *MEMCACHED_OPTIONS, *flags, cwd=tree)
        run("make", JOBS, "memcached", *libraries, cwd=tree, env=_search_paths(libflexsc))
        return tree / "memcached"

    return _program(
        "memcached-flexsc" if libflexsc else "memcached",
        apt.source_tree("memcached"),
        PORTS / "memcached/libflexsc.patch" if libflexsc else None,
        compile_in,
        *("libevent-dev", "libsasl2-dev", "libssl-dev"),
    )
