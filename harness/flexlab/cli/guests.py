"""The commands that build a guest, or run something in one."""

import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Annotated, NoReturn

import typer
from typer import Argument, Option

from flexlab import backends, ui
from flexlab.backends import transfer
from flexlab.backends.base import Spec
from flexlab.backends.qemu import QemuMachine
from flexlab.build import build_guest, buildroot, host, kernel_source
from flexlab.cli import interactive
from flexlab.cli.options import BackendName, Cores, Debug, Get, Memory, Mitigations, Packages, Put
from flexlab.errors import FlexlabError

app = typer.Typer()


def _flavour(debug: bool) -> str:
    return "debug" if debug else "release"


def _in_guest(
    action: Callable[[QemuMachine], int],
    backend: str,
    spec: Spec,
    debug: bool,
    packages: Packages,
    put: Put,
    get: Get,
) -> NoReturn:
    """Exits with the status that `action` returns."""
    backends.check_name(backend)
    transfer.check(files := put or [], "--put")
    chosen = backends.choose(backend, build_guest(_flavour(debug), packages=packages or []))
    # Not into a pipe or file, where it would pass for the command's own output.
    if backend == "auto" and sys.stderr.isatty():
        ui.say(f"Backend: {chosen.name}")
    with chosen.boot(spec) as machine:
        transfer.put(machine, files)
        status = action(machine)
        machine.check_kernel_log()
        transfer.get_all(machine, get or [])
    raise typer.Exit(status)


@app.command()
def doctor() -> None:
    """Say what this host can and cannot do, and how to mend each lack."""
    from flexlab.cli.doctor import examine

    raise typer.Exit(0 if examine() else 1)


@app.command()
def build(
    kernel: Annotated[
        str | None,
        Option(help="A Linux 6.12 tree or tarball to use from now on, or 'debian'."),
    ] = None,
    debug: Annotated[
        bool, Option("--debug", help="Build the KASAN and lockdep guest, and the sanitized one.")
    ] = False,
    tree: Annotated[
        str | None,
        Option("--buildroot", help="A Buildroot 2025.02 tree to use from now on, or 'none'."),
    ] = None,
    defconfig: Annotated[str, Option(help="With --buildroot: small, full or a file.")] = "small",
) -> None:
    """Build the guest, or what has changed of it."""
    if kernel and (buildroot.chosen() if tree is None else tree != "none"):
        raise FlexlabError("Buildroot brings its own kernel. --buildroot none stops using it.")
    host.check_packages()
    if tree:
        buildroot.choose(None if tree == "none" else Path(tree).expanduser(), defconfig)
    source = None
    if kernel:
        source = kernel_source.DEBIAN_TARBALL if kernel == "debian" else Path(kernel).expanduser()
    guest = build_guest(_flavour(debug), source)
    if debug:
        build_guest("sanitized")
    backend = backends.choose("auto", guest)
    ui.say(f"The guest is ready: Linux {guest.release} with FlexSC. Backend: {backend.name}")


@app.command()
def patches(
    out: Annotated[Path, Option(help="Where to write them.")] = Path("out/patches"),
) -> None:
    """Export the kernel changes as a series for `git am`."""
    for path in kernel_source.KernelSource.at(kernel_source.chosen()).export(out):
        print(path)


@app.command()
def deb(
    out: Annotated[Path, Option(help="Where to write them.")] = Path("out/deb"),
    libraries: Annotated[bool, Option("--libraries", help="Only that one: no kernel.")] = False,
) -> None:
    """Build Debian packages of the kernel, the libraries and the workloads, for real machines."""
    from flexlab.build.deb import build as build_packages

    host.check_packages()
    for path in build_packages(out, libraries):
        print(path)


@app.command()
def image(
    key: Annotated[
        list[Path] | None, Option(help="A public ssh key to let in. Default: ~/.ssh/id_*.pub.")
    ] = None,
    out: Annotated[Path, Option(help="Where to write it.")] = Path("out/live"),
) -> None:
    """Build a live image, from which a real machine boots with nothing installed on it."""
    from flexlab.build import live

    keys = live.read_keys(key or [])
    host.check_packages()
    for path in live.build(keys, out):
        print(path)


@app.command(context_settings={"allow_interspersed_args": False})
def vng(
    command: Annotated[list[str] | None, Argument(help="Without one, a shell.")] = None,
    cores: Cores = 1,
    memory: Memory = Spec.memory_mb,
    gdb: Annotated[Path | None, Option(help="A Unix socket on which to await gdb.")] = None,
) -> None:
    """Rebuild what changed, and boot it on this host's own files with virtme-ng."""
    from flexlab.cli.vng import boot

    raise typer.Exit(boot(command or [], cores, memory, gdb))


@app.command("exec", context_settings={"allow_interspersed_args": False})
def execute(
    command: Annotated[list[str], Argument(help="The command and its arguments.")],
    cores: Cores = 1,
    put: Put = None,
    backend: BackendName = "auto",
    memory: Memory = Spec.memory_mb,
    mitigations: Mitigations = False,
    debug: Debug = False,
    timeout: Annotated[float | None, Option(min=0, help="Give up after this many seconds.")] = None,
    packages: Packages = None,
    get: Get = None,
) -> None:
    """Run a command as root in a fresh guest, and pass on its output and exit status."""
    action = partial(interactive.execute, argv=command, timeout=timeout)
    _in_guest(action, backend, Spec(cores, mitigations, memory), debug, packages, put, get)


@app.command()
def shell(
    cores: Cores = 1,
    put: Put = None,
    backend: BackendName = "auto",
    memory: Memory = Spec.memory_mb,
    mitigations: Mitigations = False,
    debug: Debug = False,
    packages: Packages = None,
    get: Get = None,
) -> None:
    """Open a root shell in a fresh guest."""
    spec = Spec(cores, mitigations, memory)
    _in_guest(interactive.shell, backend, spec, debug, packages, put, get)
