"""The programs that we patch, each as a tree for the guest.

A server is built as the baseline or, given our user space, as the port. Only the patch differs.
"""

import shlex
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from flexlab import ui
from flexlab.build import apt, cache, series, toolchain
from flexlab.build.commands import JOBS, run
from flexlab.paths import USERSPACE

PORTS = USERSPACE / "ports"
# The hardening flags of Debian's own builds.
HARDENING = {"DEB_BUILD_MAINT_OPTIONS": "hardening=+all"}
MEMCACHED_OPTIONS = ["--enable-sasl", "--enable-tls", "--disable-docs", "--disable-coverage"]
# The modules of Debian's build that need no further library.
NGINX_MODULES = [
    *("http_addition", "http_auth_request", "http_dav", "http_flv", "http_gunzip"),
    *("http_gzip_static", "http_mp4", "http_random_index", "http_realip", "http_secure_link"),
    *("http_slice", "http_ssl", "http_stub_status", "http_sub", "http_v2", "mail_ssl"),
    *("stream_realip", "stream_ssl", "stream_ssl_preread"),
]
NGINX_OPTIONS = [
    *("--prefix=/var/tmp", "--error-log-path=stderr", "--with-compat", "--with-pcre-jit"),
    *("--with-threads", "--with-mail", "--with-stream"),
    *(f"--with-{name}_module" for name in NGINX_MODULES),
]
NGINX_NEEDS = ("libpcre2-dev", "libssl-dev", "zlib1g-dev")


@dataclass(frozen=True)
class Change:
    """What we do to one of Debian's source packages."""

    patch: Path
    # A directory of new files, and where in the tree it goes.
    files: tuple[Path, str] | None = None

    def apply(self, tree: Path) -> None:
        run(*series.PATCH, "-i", self.patch, cwd=tree)
        if self.files:
            run("cp", "-rT", self.files[0], tree / self.files[1])


CHANGES = {
    "memcached": Change(PORTS / "memcached/libflexsc.patch"),
    "nginx": Change(PORTS / "nginx/hooks.patch", (PORTS / "nginx/flexsc", "src/event/flexsc")),
    "httperf": Change(PORTS / "httperf/descriptors.patch"),
}
# Changes that would speed up the baseline too, so both it and the port are built with them.
SHARED = {"nginx": Change(PORTS / "nginx/pools.patch")}


def _program(
    name: str, source: Path, change: Change | None, compile_in: Callable[[Path], Path], *uses: str
) -> Path:
    """Builds one program. A suffix of `name` after a dot marks another build of the same one."""
    shared = SHARED.get(name.partition("-")[0].partition(".")[0])

    def make(out: Path) -> None:
        ui.say(f"Compiling {name}")
        tree = cache.fresh_directory(cache.work_dir(name))
        run("cp", "-a", f"{source}/.", tree)
        for each in filter(None, (shared, change)):
            each.apply(tree)
        run("install", "-D", compile_in(tree), out / "usr/bin" / Path(name).stem)

    tools = toolchain.versions("gcc", "libc6-dev", *uses)
    # A port links dynamically, so only the library's header affects it.
    ours = [change.patch.parent, USERSPACE / "libflexsc/include"] if change else []
    ours += [shared.patch] if shared else []
    return cache.artefact(name, cache.key(source.parent.name, tools, Path(__file__), *ours), make)


def _search_paths(libflexsc: Path | None) -> dict[str, str]:
    if not libflexsc:
        return {}
    return {"CPATH": f"{libflexsc}/usr/include", "LIBRARY_PATH": f"{libflexsc}/usr/lib"}


def _debians_flags(tree: Path, *question: str) -> str:
    return toolchain.run("dpkg-buildflags", *question, cwd=tree, env=HARDENING).strip()


def memcached(libflexsc: Path | None) -> Path:
    def compile_in(tree: Path) -> Path:
        flags = shlex.split(_debians_flags(tree, "--export=cmdline"))
        libraries = ["memcached_LDADD=-lflexsc"] if libflexsc else []
        toolchain.run("autoreconf", "--force", "--install", cwd=tree)
        toolchain.run("./configure", *MEMCACHED_OPTIONS, *flags, cwd=tree)
        toolchain.run("make", JOBS, "memcached", *libraries, cwd=tree, env=_search_paths(libflexsc))
        return tree / "memcached"

    return _program(
        "memcached-flexsc" if libflexsc else "memcached",
        apt.source_tree("memcached"),
        CHANGES["memcached"] if libflexsc else None,
        compile_in,
        *("libevent-dev", "libsasl2-dev", "libssl-dev"),
    )


def configure_nginx(tree: Path, libflexsc: Path | None, *more_flags: str) -> None:
    def flags(*names: str) -> str:
        return " ".join([*(_debians_flags(tree, "--get", name) for name in names), *more_flags])

    toolchain.run(
        *("./configure", *NGINX_OPTIONS),
        *(f"--with-cc-opt={flags('CFLAGS', 'CPPFLAGS')}", f"--with-ld-opt={flags('LDFLAGS')}"),
        cwd=tree,
        env=_search_paths(libflexsc),
    )


def nginx(libflexsc: Path | None, sanitized: bool = False) -> Path:
    def compile_in(tree: Path) -> Path:
        configure_nginx(tree, libflexsc, *(["-O1", "-fsanitize=address"] if sanitized else []))
        make = ["make", JOBS, "-s", "-f", "objs/Makefile", "binary"]
        toolchain.run(*make, cwd=tree, env=_search_paths(libflexsc))
        return tree / "objs/nginx"

    return _program(
        ("nginx-flexsc" if libflexsc else "nginx") + (".asan" if sanitized else ""),
        apt.source_tree("nginx"),
        CHANGES["nginx"] if libflexsc else None,
        compile_in,
        *NGINX_NEEDS,
    )


def httperf() -> Path:
    """Builds an httperf that sleeps. The stock one polls, and would take a core from the server."""

    def compile_in(tree: Path) -> Path:
        flags = ["CFLAGS=-O2 -fcommon -DDONT_POLL", "ac_cv_header_openssl_ssl_h=no"]
        toolchain.run("./configure", *flags, cwd=tree)
        toolchain.run("make", JOBS, "-C", "src", "LIBS=-lm", cwd=tree)
        return tree / "src/httperf"

    source = apt.source_tree("httperf", with_debians_patches=False)
    return _program("httperf-large", source, CHANGES["httperf"], compile_in)


def programs(libflexsc: Path, sanitized: bool = False) -> list[Path]:
    servers = [memcached(None), memcached(libflexsc), nginx(None), nginx(libflexsc, sanitized)]
    return [*servers, httperf()]
