"""The options that several commands have."""

from pathlib import Path
from typing import Annotated

from typer import Option

from flexlab import backends
from flexlab.backends.qemu import MAX_CORES

# What follows such a command's first argument is never an option of ours.
TAKES_A_COMMAND = {"allow_interspersed_args": False}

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
Machine = Annotated[str, Option(help="What a simulator models: a shipped machine or a TOML file.")]
Jobs = Annotated[
    int | None, Option(min=1, help="Simulations at a time. Default: one a core, or 1 on cachesim.")
]
