"""The Debian 12 root in which everything for the guest is compiled, whatever the host is."""

import functools
import shutil
import tempfile
from collections.abc import Callable, Mapping
from pathlib import Path

from flexlab.build import bootstrap, commands, mirrors
from flexlab.errors import FlexlabError
from flexlab.paths import PROJECT, cache_dir

HOST = Path("/")
LIBRARIES = "usr/lib/x86_64-linux-gnu"
PACKAGES = PROJECT / "harness/build-packages.txt"
# harness/setup-host.sh runs the same probe.
PROBE = ("bwrap", "--ro-bind", "/", "/", "--dev", "/dev", "true")


@functools.cache
def obstacle() -> str:
    """Why this host cannot enter another root, or "" if it can."""
    try:
        commands.run(*PROBE)
    except FlexlabError as error:
        return str(error).splitlines()[-1]
    return ""


def is_the_host() -> bool:
    """Whether to build with the host's own tools: it is Debian 12, and forbids namespaces."""
    return bool(obstacle()) and mirrors.host_release() == mirrors.RELEASE


def check() -> None:
    if obstacle() and not is_the_host():
        raise FlexlabError(
            f"cannot enter a Debian root to build in ({obstacle()}). Allow unprivileged user "
            "namespaces; on Ubuntu: sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0"
        )


def root() -> Path:
    if is_the_host():
        return HOST
    check()
    return bootstrap.tree("toolchain", bootstrap.listed(PACKAGES), "Debian 12's compilers")


def _enter(cwd: Path | None) -> list[str | Path]:
    if (base := root()) == HOST:
        return []
    words: list[str | Path] = ["bwrap", "--die-with-parent", "--dev", "/dev", "--proc", "/proc"]
    for name in ("usr", "etc", "var/lib/dpkg"):
        words += ["--ro-bind", base / name, HOST / name]
    for name in ("bin", "sbin", "lib", "lib64"):
        words += ["--symlink", f"usr/{name}", HOST / name]
    for shared in (Path("/tmp"), Path(tempfile.gettempdir()), PROJECT, cache_dir()):
        if shared.is_relative_to("/usr"):
            (base / shared.relative_to(HOST)).mkdir(parents=True, exist_ok=True)
        words += ["--bind", shared, shared]
    return [*words, "--chdir", cwd or HOST, "--"]


def run(
    *argv: str | Path,
    cwd: Path | None = None,
    env: Mapping[str, str] | None = None,
    on_line: Callable[[str], None] | None = None,
) -> str:
    """Runs a command in the build root, with the project, the cache and temporary files shared."""
    return commands.run(*argv, cwd=cwd, env=env, on_line=on_line, prefix=_enter(cwd))


def on_the_host(program: str) -> list[str]:
    """Returns a command that runs a program of the root on the host, with the root's libraries."""
    libraries = root() / LIBRARIES
    loader = libraries / "ld-linux-x86-64.so.2", "--library-path", libraries
    return [*map(str, loader), str(root() / "usr/bin" / program)]


def as_root(script: str, *arguments: str | Path, cwd: Path) -> None:
    """Runs a bash script under fakeroot, so that files keep their owners without our being root."""
    # In a user namespace, a real chown fails in a way that fakeroot does not expect.
    quiet = {"FAKEROOTDONTTRYCHOWN": "1"}
    run("fakeroot", "bash", "-eo", "pipefail", "-c", script, *arguments, cwd=cwd, env=quiet)


def versions(*packages: str) -> str:
    """Returns the packages' versions for a cache key, so that a new compiler means a new build."""
    return commands.run("dpkg-query", "--show", f"--admindir={root() / 'var/lib/dpkg'}", *packages)


def copy_libraries(out: Path, *names: str) -> None:
    """Copies libraries out of the root, for programs that run on a host that may lack them."""
    for name in names:
        shutil.copy(root() / LIBRARIES / name, out)
