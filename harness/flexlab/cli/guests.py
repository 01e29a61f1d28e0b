"""The commands that build a guest, or run something in one."""

import sys
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from flexlab import backends, ui
from flexlab.backends import transfer
from flexlab.backends.base import Spec
from flexlab.build import build_guest, buildroot, deb, host, kernel_source, live
from flexlab.cli import interactive, options, vng
from flexlab.cli.doctor import examine
from flexlab.errors import FlexlabError

app = typer.Typer()


def _flavour(debug: bool) -> str:
    return "debug" if debug else "release"


@app.command()
def doctor() -> None:
    """Say what this host can and cannot do, and how to supply what it lacks."""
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


@app.command("deb")
def build_packages(
    out: Annotated[Path, Option(help="Where to write them.")] = Path("out/deb"),
    libraries: Annotated[bool, Option("--libraries", help="Only that one: no kernel.")] = False,
) -> None:
    """Build Debian packages of the kernel, the libraries and the workloads, for real machines."""
    host.check_packages()
    for path in deb.build(out, libraries):
        print(path)


@app.command()
def image(
    key: Annotated[
        list[Path] | None, Option(help="A public ssh key to let in. Default: ~/.ssh/id_*.pub.")
    ] = None,
    out: Annotated[Path, Option(help="Where to write it.")] = Path("out/live"),
) -> None:
    """Build a live image, from which a real machine boots with nothing installed on it."""
    keys = live.read_keys(key or [])
    host.check_packages()
    for path in live.build(keys, out):
        print(path)


app.command("vng", context_settings=options.TAKES_A_COMMAND)(vng.boot)


@app.command("exec", context_settings=options.TAKES_A_COMMAND)
def execute(
    command: Annotated[list[str], Argument(help="The command and its arguments.")],
    cores: options.Cores = 1,
    put: options.Put = None,
    backend: options.BackendName = "auto",
    memory: options.Memory = Spec.memory_mb,
    mitigations: options.Mitigations = False,
    debug: options.Debug = False,
    timeout: Annotated[float | None, Option(min=0, help="Give up after this many seconds.")] = None,
    packages: options.Packages = None,
    get: options.Get = None,
) -> None:
    """Run a command as root in a fresh guest, and pass on its output and exit status."""
    backends.check_name(backend)
    transfer.check(files := put or [], "--put")
    chosen = backends.choose(backend, build_guest(_flavour(debug), packages=packages or []))
    # The note stays out of a pipe or file, where it would pass for the command's own output.
    if backend == "auto" and sys.stderr.isatty():
        ui.say(f"Backend: {chosen.name}")
    with chosen.boot(Spec(cores, mitigations, memory)) as machine:
        transfer.put(machine, files)
        status = interactive.run(machine, command, timeout)
        machine.check_kernel_log()
        transfer.get_all(machine, get or [])
    raise typer.Exit(status)


@app.command()
def shell(
    cores: options.Cores = 1,
    put: options.Put = None,
    backend: options.BackendName = "auto",
    memory: options.Memory = Spec.memory_mb,
    mitigations: options.Mitigations = False,
    debug: options.Debug = False,
    packages: options.Packages = None,
    get: options.Get = None,
) -> None:
    """Open a root shell in a fresh guest."""
    execute([], cores, put, backend, memory, mitigations, debug, packages=packages, get=get)
