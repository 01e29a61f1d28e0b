"""The commands that measure, and that report on what was measured."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from flexlab import backends
from flexlab.backends.base import SIMULATED_LIMIT_S, Spec
from flexlab.backends.ssh import Ssh
from flexlab.backends.ssh.hosts import Hosts
from flexlab.cli import options
from flexlab.errors import FlexlabError, unknown
from flexlab.model import hardware

if TYPE_CHECKING:
    from flexlab.analysis.sections import Section

app = typer.Typer()


@app.command()
def preflight(
    server: options.Server = None,
    client: options.Client = None,
    server_address: options.Address = None,
    ssh_config: options.SshConfig = None,
) -> None:
    """Say how two real machines are set up, in the ways that the papers controlled."""
    backend = Ssh(Hosts(server, client, server_address, ssh_config))
    print(backend.preflight())
    backend.check(needs_client=False)


@app.command("try", context_settings=options.TAKES_A_COMMAND)
def try_program(
    command: Annotated[list[str], Argument(help="The server, and its arguments.")],
    port: Annotated[int | None, Option(min=1, max=65535, help="Where it listens.")] = None,
    udp: Annotated[bool, Option("--udp", help="It listens for UDP alone.")] = False,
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
    packages: options.Packages = None,
    put: options.Put = None,
    cores: options.Cores = 1,
    memory: options.Memory = Spec.memory_mb,
    backend: Annotated[
        str, Option("--backend", help="Default: kvm where it works, and else cyclesim.")
    ] = "auto",
    machine: options.Machine = "nehalem",
    jobs: options.Jobs = None,
    out: Annotated[
        Path | None, Option(help="Where the file and the records go. Default: out/try-NAME.")
    ] = None,
) -> None:
    """Run a server plain and under each launcher, and say which is fastest and why."""
    from flexlab.cli import trying

    served = {"port": port, "load": load, "ops": ops, "skip": skip, "udp": udp}
    served |= {"prepare": prepare, "ready": ready, "check": check}
    served |= {"memory_mb": memory if memory != Spec.memory_mb else None}
    given = {key: value for key, value in served.items() if value}
    title = name or Path(command[0]).name
    request = trying.Request(title, command, given, packages or [], put or [], cores)
    answer, succeeded = trying.run(request, backends.check_name(backend), out, machine, jobs)
    print(answer)
    raise typer.Exit(0 if succeeded else 1)


@app.command("list")
def list_experiments() -> None:
    """List the experiments, with their backends and estimated times."""
    from flexlab.run.catalogue import listing

    print(listing())


@app.command()
def run(
    experiments: Annotated[
        list[str], Argument(help="Experiment ids, TOML files, 'all' or 'papers'.")
    ],
    backend: options.BackendName = "auto",
    profile: Annotated[
        str, Option(help="quick, full, or another that the experiment has.")
    ] = "quick",
    out: Annotated[Path, Option(help="Where the records go.")] = Path("out/run"),
    machine: options.Machine = "nehalem",
    jobs: options.Jobs = None,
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
    server: options.Server = None,
    client: options.Client = None,
    server_address: options.Address = None,
    ssh_config: options.SshConfig = None,
    offline_cores: Annotated[
        bool, Option("--offline-cores", help="Switch the server's spare cores off meanwhile.")
    ] = False,
) -> None:
    """Measure. Running the same command again resumes it."""
    from flexlab.run import catalogue, machines, runner, schedule, session

    asked, modelled = backends.check_name(backend), machines.load(machine)
    has_client = bool(client) or backends.kind_of(asked).abilities.uses_host
    experiments = catalogue.expanded(experiments, asked, has_client)
    # The options that change what is measured, for the command that the report suggests.
    again = ["--profile", profile] * (profile != "quick") + ["--label", label or ""] * bool(label)
    again += ["--machine", machine] * (machine != hardware.DEFAULT)
    again += ["--flavour", flavour] * (flavour != "release") + ["--functions"] * functions
    again += ["--limit", f"{limit:g}"] * (limit != SIMULATED_LIMIT_S)
    again += ["--server", "SERVER"] * bool(server) + ["--client", "CLIENT"] * bool(client)
    again += ["--offline-cores"] * offline_cores

    cluster = schedule.Slurm(slurm, slurm_minutes) if slurm else None
    found = catalogue.resolve(experiments)
    plan = runner.Plan(found, profile.lower(), out, modelled, jobs, cluster, label, tuple(again))
    hosts = Hosts(server, client, server_address, ssh_config, offline_cores)
    invalid = session.run(plan, session.Machinery(asked, flavour, limit, functions, hosts))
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
    """Returns the sections that DIRECTORY or DIRECTORY@LABEL names."""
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
