"""The `flexlab` command. Slow imports wait until a command needs them, to keep `exec` quick."""

import functools
import re
import signal
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from flexlab import backends, interactive, transfer, ui
from flexlab.backends.base import SIMULATED_LIMIT_S, Options, Spec
from flexlab.backends.qemu import MAX_CORES, QemuMachine
from flexlab.backends.ssh import Ssh
from flexlab.backends.ssh.hosts import Hosts
from flexlab.build import build_guest, buildroot, host, kernel_source, layer
from flexlab.build.kernel import FLAVOURS
from flexlab.errors import FlexlabError, GuestError, unknown

if TYPE_CHECKING:
    from flexlab.analysis.sections import Section
    from flexlab.experiment import Experiment

# As timeout(1) and docker do, to tell our failure from the command's.
GUEST_LOST_STATUS = 125

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

BackendName = Annotated[str, Option("--backend", help=f"auto, {', '.join(backends.BACKENDS)}.")]
Cores = Annotated[int, Option(min=1, max=MAX_CORES, help="Virtual cores.")]
Put = Annotated[
    list[Path] | None, Option(help="A file or directory to copy into the working directory.")
]
Get = Annotated[list[str] | None, Option(help="A file or directory to copy out at the end.")]
Packages = Annotated[list[str] | None, Option("--package", help="A Debian package to add.")]
Debug = Annotated[bool, Option("--debug", help="Use the KASAN and lockdep kernel.")]
Mitigations = Annotated[bool, Option("--mitigations", help="Leave CPU mitigations on.")]
Memory = Annotated[int, Option(min=128, help="Memory in MiB.")]
Server = Annotated[str | None, Option(help="The machine to measure, as ssh names it.")]
Client = Annotated[str | None, Option(help="The machine that loads it.")]
Address = Annotated[
    str | None, Option(help="Where the client finds the server. Default: where ssh found it.")
]
SshConfig = Annotated[Path | None, Option(help="A configuration file in place of your usual one.")]


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"flexlab {version('flexlab')}")
        raise typer.Exit


@app.callback()
def options(
    version: Annotated[
        bool, Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """The FlexSC testbed."""


def _flavour(debug: bool) -> str:
    return "debug" if debug else "release"


@contextmanager
def _guest(
    backend: str,
    spec: Spec,
    debug: bool,
    packages: Sequence[str],
    files: list[Path],
    get: Sequence[str],
) -> Iterator[QemuMachine]:
    backends.check_name(backend)
    transfer.check(files, "--put")
    chosen = backends.choose(backend, build_guest(_flavour(debug), packages=packages))
    # Not into a pipe or file, where it would pass for the command's own output.
    if backend == "auto" and sys.stderr.isatty():
        ui.say(f"Backend: {chosen.name}")
    with chosen.boot(spec) as machine:
        transfer.put(machine, files)
        yield machine
        transfer.get_all(machine, get)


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
def deb(out: Annotated[Path, Option(help="Where to write them.")] = Path("out/deb")) -> None:
    """Build Debian packages of the kernel, the libraries and the workloads, for real machines."""
    from flexlab.build.deb import build as build_packages

    host.check_packages()
    for path in build_packages(out):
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
    from flexlab.vng import boot

    raise typer.Exit(boot(command or [], cores, memory, gdb))


@app.command()
def preflight(
    server: Server = None,
    client: Client = None,
    server_address: Address = None,
    ssh_config: SshConfig = None,
) -> None:
    """Say how two real machines are set up, in the ways that the papers controlled."""
    backend = Ssh(Hosts(server, client, server_address, ssh_config))
    print(backend.preflight())
    backend.check(needs_client=False)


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
    spec = Spec(cores, mitigations, memory)
    with _guest(backend, spec, debug, packages or [], put or [], get or []) as machine:
        status = interactive.execute(machine, command, timeout)
    raise typer.Exit(status)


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
    with _guest(backend, spec, debug, packages or [], put or [], get or []) as machine:
        status = interactive.shell(machine)
    raise typer.Exit(status)


@app.command("try", context_settings={"allow_interspersed_args": False})
def try_program(
    command: Annotated[list[str], Argument(help="The server, and its arguments.")],
    port: Annotated[int | None, Option(min=1, max=65535, help="Where it listens.")] = None,
    load: Annotated[
        str | None,
        Option(
            help="Runs on a client, with {address} for the server's. Without it, there is none."
        ),
    ] = None,
    ops: Annotated[
        str | None, Option(help="A pattern whose group is the count in the load's output.")
    ] = None,
    prepare: Annotated[str | None, Option(help="Runs before each start of the server.")] = None,
    ready: Annotated[str | None, Option(help="Runs on the client until it succeeds.")] = None,
    check: Annotated[str | None, Option(help="Runs on the client last, and must succeed.")] = None,
    skip: Annotated[int, Option(min=0, help="The load's writes to leave for warming up.")] = 0,
    name: Annotated[str | None, Option(help="What to call it. Default: its program.")] = None,
    packages: Packages = None,
    put: Put = None,
    cores: Cores = 1,
    memory: Memory = Spec.memory_mb,
    backend: Annotated[
        str, Option("--backend", help="Default: kvm where it works, and else cyclesim.")
    ] = "auto",
    out: Annotated[
        Path | None, Option(help="Where the file and the records go. Default: out/try-NAME.")
    ] = None,
) -> None:
    """Run a server plain and under each launcher, and say which is fastest and why."""
    from flexlab import trying

    served = {"port": port, "load": load, "ops": ops, "skip": skip}
    served |= {"prepare": prepare, "ready": ready, "check": check}
    served |= {"memory_mb": memory if memory != Spec.memory_mb else None}
    given = {key: value for key, value in served.items() if value}
    title = name or Path(command[0]).name
    request = trying.Request(title, command, given, packages or [], put or [], cores)
    answer, succeeded = trying.run(request, backends.check_name(backend), out)
    print(answer)
    raise typer.Exit(0 if succeeded else 1)


@app.command("list")
def list_experiments() -> None:
    """List the experiments, with their backends and estimated times."""
    from flexlab.catalogue import print_list

    print_list()


def _those_that(ability: str, value: bool = True) -> str:
    kinds = backends.BACKENDS.items()
    return " or ".join(name for name, kind in kinds if getattr(kind.abilities, ability) == value)


@app.command()
def run(
    experiments: Annotated[
        list[str], Argument(help="Experiment ids, TOML files, 'all' or 'papers'.")
    ],
    backend: BackendName = "auto",
    profile: Annotated[
        str, Option(help="quick, full, or another that the experiment has.")
    ] = "quick",
    out: Annotated[Path, Option(help="Where the records go.")] = Path("out/run"),
    machine: Annotated[
        str, Option(help="What a simulator models: a shipped machine or a TOML file.")
    ] = "nehalem",
    jobs: Annotated[
        int | None,
        Option(
            min=1,
            help="Simulations at a time. Default: one a core, or 1 on cachesim.",
        ),
    ] = None,
    limit: Annotated[
        float, Option(min=1e-6, help="Simulated seconds after which a run is given up.")
    ] = SIMULATED_LIMIT_S,
    functions: Annotated[
        bool, Option("--functions", help="On gem5 and cyclesim, count for each function.")
    ] = False,
    label: Annotated[
        str | None, Option(help="A name for this build, so that two can share a report.")
    ] = None,
    flavour: Annotated[
        str, Option(help="Which kernel the guest has. Any but release is the default label.")
    ] = "release",
    slurm: Annotated[str | None, Option(help="A Slurm partition to simulate on.")] = None,
    slurm_minutes: Annotated[int, Option(min=1, help="The time limit of each job.")] = 240,
    server: Server = None,
    client: Client = None,
    server_address: Address = None,
    ssh_config: SshConfig = None,
    offline_cores: Annotated[
        bool, Option("--offline-cores", help="Switch the server's spare cores off meanwhile.")
    ] = False,
) -> None:
    """Measure. Running the same command again resumes it."""
    from flexlab import catalogue, hardware, provenance, runner, schedule, workloads

    asked, modelled = backends.check_name(backend), hardware.load(machine)
    hosts = Hosts(server, client, server_address, ssh_config, offline_cores)
    if not backends.kind_of(asked).abilities.uses_host:
        if flavour != "release":
            raise FlexlabError(f"--flavour chooses a guest, and the {asked} backend boots none")
    elif hosts != Hosts():
        remote = _those_that("uses_host", False)
        raise FlexlabError(f"--server and the options beside it need --backend {remote}")
    if flavour not in FLAVOURS:
        raise FlexlabError(unknown("flavour", flavour, FLAVOURS))
    if label is None and flavour != "release":
        label = flavour
    elif label is not None and not re.fullmatch(r"\w[\w.+-]{0,39}", label):
        raise FlexlabError(f"--label takes up to 40 letters, digits and . _ + -, not {label!r}")
    if (names := [name.lower() for name in experiments]) in ([catalogue.ALL], [catalogue.PAPERS]):
        has_client = bool(client) or backends.kind_of(asked).abilities.uses_host
        experiments = catalogue.all_for(asked, has_client, names == [catalogue.PAPERS])
    # By backend and packages, which together make the machines.
    groups: dict[tuple[str, tuple[str, ...]], list[Experiment]] = {}
    for experiment in catalogue.resolve(experiments):
        name = catalogue.backend_for(experiment, asked)
        # Before anything is built. A backend can have profiles of its own.
        packages = workloads.create(catalogue.form_on(experiment, name), profile.lower()).packages
        groups.setdefault((name, layer.check_names(packages)), []).append(experiment)

    plans = {}
    for (name, packages), group in groups.items():
        able = backends.kind_of(name).abilities
        if slurm and not able.simulates:
            raise FlexlabError(f"--slurm needs a simulator: --backend {_those_that('simulates')}")
        at_once = jobs or (provenance.host_cores() if able.runs_once else 1)
        cluster = schedule.Slurm(slurm, slurm_minutes) if slurm else None
        plans[name, packages] = runner.Plan(
            group, profile.lower(), out, modelled, at_once if able.simulates else 1, cluster, label
        )

    guest = functools.cache(lambda packages: build_guest(flavour, packages=packages))
    made = {
        (name, packages): backends.create(
            name, Options(functools.partial(guest, packages), modelled, limit, functions, hosts)
        )
        for name, packages in plans
    }
    invalid = 0
    for (name, packages), chosen in made.items():
        if packages and not chosen.abilities.uses_host:
            ui.say(f"Nothing is installed on your own machines. They need: {', '.join(packages)}")
        if notice := chosen.preflight():
            ui.say(notice)
        invalid += runner.run(plans[name, packages], chosen, getattr(chosen, "guest", None))
    raise typer.Exit(1 if invalid else 0)


@app.command()
def report(
    directories: Annotated[list[Path], Argument(help="Directories that `run` has written.")],
    out: Annotated[
        Path | None, Option(help="Where to write. Default: the first directory.")
    ] = None,
) -> None:
    """Draw the figures, and write samples.csv, results.csv, report.md and report.html."""
    from flexlab.report import write_report

    print(write_report(directories, out or directories[0], backends.offered()))


def _sections(name: str) -> "list[Section]":
    """Of DIRECTORY, or of DIRECTORY@LABEL."""
    from flexlab.analysis.gathering import gather

    directory, at, label = name.rpartition("@")
    if not at or Path(name).exists():
        return gather([Path(name)])[0]
    sections, _ = gather([Path(directory)])
    if chosen := [section for section in sections if (section.label or "") == label]:
        return chosen
    labels = {section.label or "(none)" for section in sections}
    raise FlexlabError(f"{directory}: {unknown('label', label, labels)}")


@app.command()
def compare(
    a: Annotated[str, Argument(help="A directory that `run` has written, or DIRECTORY@LABEL.")],
    b: Annotated[str, Argument(help="Another.")],
    functions: Annotated[int, Option(min=0, help="How many functions to list for a point.")] = 10,
) -> None:
    """For each point that both have, give B over A, and the functions that moved most."""
    from flexlab.report.changes import comparison

    print(comparison(_sections(a), _sections(b), functions))


def main() -> None:
    # Unwind as for Ctrl-C, so that build tools are stopped too.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        app()
    except (FlexlabError, OSError) as error:
        ui.say(f"flexlab: {error}")
        sys.exit(GUEST_LOST_STATUS if isinstance(error, GuestError) else 1)
