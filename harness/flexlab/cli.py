"""The `flexlab` command. Slow imports wait until a command needs them, to keep `exec` quick."""

import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from flexlab import backends, interactive, ui
from flexlab.backends import gem5
from flexlab.backends.base import Spec
from flexlab.backends.gem5.process import find as find_gem5
from flexlab.backends.qemu import MAX_CORES, QemuMachine
from flexlab.build import build_guest, cache, kernel_source, series
from flexlab.errors import FlexlabError, GuestError

if TYPE_CHECKING:
    from flexlab.experiment import Experiment

# As timeout(1) and docker do, to tell our failure from the command's.
GUEST_LOST_STATUS = 125

app = typer.Typer(
    help="The FlexSC testbed.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

BackendName = Annotated[str, Option("--backend", help="auto, tcg, kvm, cachesim or gem5.")]
Cores = Annotated[int, Option(min=1, max=MAX_CORES, help="Virtual cores.")]
Put = Annotated[list[Path] | None, Option(help="A file to copy into the working directory.")]
Debug = Annotated[bool, Option("--debug", help="Use the KASAN and lockdep kernel.")]
Mitigations = Annotated[bool, Option("--mitigations", help="Leave CPU mitigations on.")]
Memory = Annotated[int, Option(min=128, help="Memory in MiB.")]


def _flavour(debug: bool) -> str:
    return "debug" if debug else "release"


@contextmanager
def _guest(backend: str, spec: Spec, files: list[Path], debug: bool) -> Iterator[QemuMachine]:
    backends.check_name(backend)
    interactive.check_files(files)
    chosen = backends.choose(backend, build_guest(_flavour(debug)))
    # Not into a pipe or file, where it would pass for the command's own output.
    if backend == "auto" and sys.stderr.isatty():
        ui.say(f"Backend: {chosen.name}")
    with chosen.boot(spec) as machine:
        interactive.put_files(machine, files)
        yield machine


@app.command()
def doctor() -> None:
    """Say what this host can and cannot do, and how to mend each lack."""
    from flexlab.doctor import examine

    raise typer.Exit(0 if examine() else 1)


@app.command()
def build(
    kernel: Annotated[
        str | None,
        Option(help="A Linux 6.12 tree or tarball to use from now on, or 'debian'."),
    ] = None,
    debug: Debug = False,
) -> None:
    """Build the guest, or what has changed of it."""
    source = None
    if kernel:
        source = kernel_source.DEBIAN_TARBALL if kernel == "debian" else Path(kernel).expanduser()
    guest = build_guest(_flavour(debug), source)
    backend = backends.choose("auto", guest)
    ui.say(f"The guest is ready: Linux {guest.release} with FlexSC. Backend: {backend.name}")


@app.command()
def patches(
    out: Annotated[Path, Option(help="Where to write them.")] = Path("out/patches"),
) -> None:
    """Export the kernel changes as a series for `git am`."""
    source = kernel_source.KernelSource.at(kernel_source.chosen())
    with cache.locked("linux"):
        source.unpack()
        for path in series.export(source.original, out):
            print(path)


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
) -> None:
    """Run a command as root in a fresh guest, and pass on its output and exit status."""
    with _guest(backend, Spec(cores, mitigations, memory), put or [], debug) as machine:
        raise typer.Exit(interactive.execute(machine, command, timeout))


@app.command()
def shell(
    cores: Cores = 1,
    put: Put = None,
    backend: BackendName = "auto",
    memory: Memory = Spec.memory_mb,
    mitigations: Mitigations = False,
    debug: Debug = False,
) -> None:
    """Open a root shell in a fresh guest."""
    with _guest(backend, Spec(cores, mitigations, memory), put or [], debug) as machine:
        raise typer.Exit(interactive.shell(machine))


@app.command("list")
def list_experiments() -> None:
    """List the experiments, with their backends and estimated times."""
    from flexlab.catalogue import print_list

    print_list()


@app.command()
def run(
    experiments: Annotated[list[str], Argument(help="Experiment ids or TOML files.")],
    backend: BackendName = "auto",
    profile: Annotated[str, Option(help="quick or full.")] = "quick",
    out: Annotated[Path, Option(help="Where the records go.")] = Path("out/run"),
    machine: Annotated[
        str, Option(help="What a simulator models: a shipped machine or a TOML file.")
    ] = "nehalem",
    jobs: Annotated[
        int | None, Option(min=1, help="gem5 runs at a time. Default: one for each core.")
    ] = None,
    limit: Annotated[
        float, Option(min=1e-6, help="Simulated seconds after which a gem5 run is given up.")
    ] = gem5.LIMIT_S,
    functions: Annotated[
        bool, Option("--functions", help="On gem5, log the cycles of each kernel function.")
    ] = False,
) -> None:
    """Measure. Running the same command again resumes it."""
    from flexlab import catalogue, hardware, provenance, runner

    asked, modelled = backends.check_name(backend), hardware.load(machine)
    groups: dict[str, list[Experiment]] = {}
    for experiment in catalogue.resolve(experiments):
        groups.setdefault(catalogue.backend_for(experiment, asked), []).append(experiment)
    if "gem5" in groups:
        find_gem5()
    jobs = jobs or provenance.host_cores()
    plans = {
        name: runner.Plan(group, profile.lower(), out, modelled, jobs)
        for name, group in groups.items()
    }

    guest = build_guest()
    invalid = sum(
        runner.run(plan, backends.for_measuring(name, guest, modelled, limit, functions), guest)
        for name, plan in plans.items()
    )
    raise typer.Exit(1 if invalid else 0)


@app.command()
def report(
    directories: Annotated[list[Path], Argument(help="Directories that `run` has written.")],
    out: Annotated[
        Path | None, Option(help="Where to write. Default: the first directory.")
    ] = None,
) -> None:
    """Draw the figures, and write samples.csv, report.md and report.html."""
    from flexlab.report import write_report

    print(write_report(directories, out or directories[0]))


def main() -> None:
    # Unwind as for Ctrl-C, so that build tools are stopped too.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        app()
    except (FlexlabError, OSError) as error:
        ui.say(f"flexlab: {error}")
        sys.exit(GUEST_LOST_STATUS if isinstance(error, GuestError) else 1)
