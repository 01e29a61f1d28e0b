"""What the workloads for a user's own programs share: words, packages and files."""

import re
import shlex
from collections.abc import Iterable, Mapping, Set
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, model_validator

from flexlab.backends import transfer
from flexlab.build import cache
from flexlab.errors import FlexlabError
from flexlab.model.tomlfile import Table, as_list
from flexlab.workloads.base import BaseWorkload

QUOTED = re.compile(r"""\\.|'[^']*'|"(?:\\.|[^"\\])*["]""", re.DOTALL)
# Two things are safe to pass on as they are: the & in a URL's query, and a line of more options.
NEEDS_SHELL = re.compile(r"[;|<>`]|\$\(|(?<=\s)[&#]|&(?![\w.-]+=)|\n(?!\s*-)")
# Other braces stay as they are, so JSON and a shell's ${NAME} need no escaping. {{name}} is {name}.
BRACES = re.compile(r"\{(\{[A-Za-z]\w*\})\}|(?<!\$)\{([A-Za-z]\w*)\}")


def split(command: object) -> object:
    """A string is split as a shell would split it, but no shell runs it."""
    if isinstance(command, list):
        return [str(word) if type(word) is int else word for word in command]
    if not isinstance(command, str):
        return command
    # As in a shell, a backslash at the end of a line joins the next one to it.
    command = QUOTED.sub(lambda part: "" if part[0] == "\\\n" else part[0], command.strip())
    words = shlex.split(command)
    if found := NEEDS_SHELL.search(QUOTED.sub("_", command)):
        if found[0] == "\n":
            raise ValueError(
                "two lines need a shell. Ask for one: sh -c '...'. If they are one command, "
                "end the first with a backslash"
            )
        raise ValueError(f"'{found[0]}' needs a shell. Ask for one: sh -c '...'. Or quote it")
    return words


Words = Annotated[list[Annotated[str, Field(pattern=r"^[^\x00]*$")]], BeforeValidator(split)]
CommandLine = Annotated[Words, Field(min_length=1)]
Texts = Annotated[list[str], BeforeValidator(as_list)]


def names_in(words: Iterable[str]) -> set[str]:
    return {name.lower() for word in words for _, name in BRACES.findall(word) if name}


def fill(words: Iterable[str], values: Mapping[str, object]) -> list[str]:
    return [BRACES.sub(lambda m: m[1] or str(values[m[2].lower()]), word) for word in words]


class OwnSettings(Table):
    # Debian packages to install on every machine.
    packages: Texts = []
    # Files to copy into the working directory. Relative paths start at the experiment's file.
    files: Texts = []
    timeout_s: Annotated[float, Field(gt=0)] = 600
    # Whether the host backend runs the program among this machine's own files and programs.
    host_files: bool = False

    @model_validator(mode="after")
    def _check_root(self) -> Self:
        if self.packages and self.host_files:
            raise ValueError("packages go into a Debian root, so host_files excludes them")
        return self


class Own(BaseWorkload):
    is_known = False
    settings: OwnSettings
    files: tuple[Path, ...] = ()

    def __init__(self, settings: dict[str, Any]) -> None:
        super().__init__(settings)
        self.packages, self.host_files = tuple(self.settings.packages), self.settings.host_files

    def find_files(self, directory: Path) -> None:
        self.files = tuple(directory / Path(name).expanduser() for name in self.settings.files)
        if missing := [path for path in self.files if not path.exists()]:
            raise FlexlabError(f"settings.files: there is no file {missing[0]}")
        transfer.check(self.files, "settings.files")

    def setup(self, swept: Set[str]) -> str:
        return super().setup(swept) + cache.key(*self.files)
