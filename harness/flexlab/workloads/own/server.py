"""Any server under any load generator, as an experiment file gives them."""

import re
from collections.abc import Set
from dataclasses import dataclass
from typing import Annotated, Any

from pydantic import Field, StrictInt, field_validator

from flexlab.backends import transfer
from flexlab.backends.base import CUT, Machine
from flexlab.errors import FlexlabError, unknown
from flexlab.model.experiment import OF_MACHINE, Name, Params
from flexlab.model.records import Metrics
from flexlab.variants import SOCKETS
from flexlab.workloads.base import THREADED_VARIANTS, InvalidRunError, Trial, threads_launcher
from flexlab.workloads.loads import failures
from flexlab.workloads.loads.base import Load
from flexlab.workloads.own.base import CommandLine, Own, OwnSettings, Words, fill, names_in
from flexlab.workloads.server import START_LIMIT_S, Server

FIXED_NAMES = {"address", "port", "seconds", "last_cpu"}
# The connections that size a window, if the concurrency is not swept.
USUAL_CONNECTIONS = 64
SHOWN_CHARACTERS = 300


class ServerSettings(OwnSettings):
    port: Annotated[StrictInt, Field(ge=1, le=65535)]
    udp: bool = False
    command: CommandLine
    # Commands by variant, which replace `command`.
    commands: dict[Name, CommandLine] = {}
    load: CommandLine
    # A pattern whose group is the number of operations in the load's output. Without it, each of
    # the load's writes is one.
    ops: str | None = None
    # Runs on the server's machine, before each start.
    prepare: Words = []
    # Both run on the client: `ready` before the load until it succeeds, and `check` once after.
    ready: Words = []
    check: Words = []
    # The load's writes before any window, for a server that takes long to warm up.
    skip: Annotated[StrictInt, Field(ge=0)] = 0
    # If false, the variants may give replies of different sizes, as two different servers do.
    same_replies: bool = True
    memory_mb: Annotated[StrictInt, Field(ge=128)] = 1024

    @field_validator("ops")
    @classmethod
    def _check_pattern(cls, pattern: str | None) -> str | None:
        try:
            if pattern is not None and re.compile(pattern).groups != 1:
                raise ValueError("the pattern needs one group, in parentheses, around the number")
        except re.error as error:
            raise ValueError(f"the pattern is malformed: {error}") from None
        return pattern

    def filled(self, words: list[str], trial: Trial) -> list[str]:
        fixed = {"address": trial.server.address, "port": self.port}
        fixed["last_cpu"] = trial.server.cpus[-1]
        return fill(words, {**trial.params, **fixed, "seconds": f"{trial.seconds:g}"})


@dataclass
class OwnLoad(Load):
    """The user's load command. It runs as given, so its length can be neither set nor known."""

    settings: ServerSettings

    def connections(self, point: Params) -> int:
        return int(point.get("concurrency", USUAL_CONNECTIONS))

    def writes_to_skip(self, point: Params) -> int:
        return self.settings.skip

    def limit_s(self, trial: Trial) -> float:
        return trial.seconds + self.settings.timeout_s

    def timed_command(self, trial: Trial, seconds: float) -> list[str]:
        return self.settings.filled(self.settings.load, trial)

    def checks_replies(self, output: str) -> bool:
        return not self.settings.same_replies or bool(failures.KNOWN.search(output))

    def read(self, trial: Trial, output: str) -> Metrics:
        """Sums every match of `ops`, since a load that has several parts reports each."""
        if CUT in output:
            raise InvalidRunError("the load printed more than is kept. Make it print less")
        failures.check(output)
        if (pattern := self.settings.ops) is None:
            return {}
        found = re.findall(pattern, output, re.MULTILINE)
        if not found or not all(re.fullmatch(r"\d+(,\d{3})*", each) for each in found):
            problem = f"found {found[0]!r}, which is no count," if found else "matches nothing"
            end = " ".join(output.split())[-SHOWN_CHARACTERS:]
            raise InvalidRunError(f"settings.ops {problem} in the load's output, which ends: {end}")
        return {"ops": sum(int(each.replace(",", "")) for each in found)}


class AnyServer(Own, Server):
    variants = (*THREADED_VARIANTS, SOCKETS)
    takes_own_names = True
    settings: ServerSettings

    def __init__(self, settings: dict[str, Any]) -> None:
        super().__init__(settings)
        given = self.settings
        self.port, self.memory_mb = given.port, given.memory_mb
        self.protocol = "udp" if given.udp else "tcp"
        lines = {n: getattr(given, n) for n in ("command", "load", "prepare", "ready", "check")}
        lines |= {f"commands.{name}": words for name, words in given.commands.items()}
        self._names = {place: names_in(words) for place, words in lines.items()}

    @property
    def load(self) -> OwnLoad:
        return OwnLoad(self.settings)

    def check_point(self, variant: str, point: Params) -> None:
        if variant not in (variants := {*self.variants, *self.settings.commands}):
            raise FlexlabError(
                f"{unknown('variant', variant, variants)}. settings.commands adds one"
            )
        for place, names in self._names.items():
            if strange := names - (known := FIXED_NAMES | set(point)):
                raise FlexlabError(
                    f"settings.{place}: {unknown('name in braces', min(strange), known)}"
                )
        if taken := FIXED_NAMES & set(point):
            raise FlexlabError(f"{min(taken)} cannot be swept, since {{{min(taken)}}} is taken")
        # The concurrency need not be in a command, since it also sizes a simulator's windows.
        known = set().union({"concurrency", "pages"}, *self._names.values())
        if unused := [name for name in point if name not in known and not OF_MACHINE.match(name)]:
            raise FlexlabError(f"{unused[0]} is swept, but no command has {{{unused[0]}}}")

    def without_effect(self, names: Set[str], swept: Set[str]) -> set[str]:
        keys = {f"settings.commands.{name}" for name in self.settings.commands.keys() - names}
        keys |= {
            f"sweeps.{name}" for name in {"concurrency"}.difference(*self._names.values()) & swept
        }
        return keys | super().without_effect(names, swept)

    def _run(self, trial: Trial, machine: Machine, words: list[str]) -> None:
        if words:
            trial.run_within(machine, self.settings.filled(words, trial), self.settings.timeout_s)

    def prepare(self, trial: Trial) -> None:
        for machine in (trial.server, trial.client):
            transfer.put(machine, self.files)
        self._run(trial, trial.server, self.settings.prepare)

    def server_command(self, trial: Trial) -> list[str]:
        words = self.settings.commands.get(trial.variant, self.settings.command)
        return [*threads_launcher(trial), *self.settings.filled(words, trial)]

    def is_ready(self, trial: Trial) -> bool:
        argv = self.settings.filled(self.settings.ready, trial)
        return not argv or not trial.client.run(*argv, timeout=START_LIMIT_S, check=False).status

    def check_server(self, trial: Trial) -> None:
        self._run(trial, trial.client, self.settings.check)

    def least_served(self, ops: int) -> None:
        return None
