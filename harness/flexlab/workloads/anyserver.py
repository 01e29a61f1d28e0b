"""Any server under any load generator, as an experiment file gives them."""

import re
from collections import Counter
from typing import Annotated, Any

from pydantic import Field, StrictInt, field_validator

from flexlab import transfer
from flexlab.backends.base import Machine
from flexlab.errors import FlexlabError, unknown
from flexlab.experiment import Name, Params
from flexlab.variants import SOCKETS
from flexlab.workloads import counters, failures, own
from flexlab.workloads.base import THREADED_VARIANTS, InvalidRunError, Trial, launcher_for
from flexlab.workloads.own import CommandLine, Own, OwnSettings, Words
from flexlab.workloads.server import START_LIMIT_S, ServerWorkload

ALWAYS_KNOWN = {"address", "port", "seconds", "cores", "mitigations"}
SHOWN_CHARACTERS = 300


class ServerSettings(OwnSettings):
    port: Annotated[StrictInt, Field(ge=1, le=65535)]
    command: CommandLine
    # By variant, in place of `command`.
    commands: dict[Name, CommandLine] = {}
    load: CommandLine
    # Its group is the number of operations. Without it, each of the load's writes is one.
    ops: str | None = None
    # On the server's machine, before each start.
    prepare: Words = []
    # On the client's: until it succeeds before the load, and once after it.
    ready: Words = []
    check: Words = []
    # The load's writes before any window, for a server that takes long to warm up.
    skip: Annotated[StrictInt, Field(ge=0)] = 0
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


def _segments_sent(trial: Trial) -> int:
    """For a machine that does not count writes."""
    names, values = (row.split() for row in trial.client.read("/proc/net/netstat").splitlines()[:2])
    return int(values[names.index("TCPOrigDataSent")])


class AnyServer(Own, ServerWorkload):
    variants = (*THREADED_VARIANTS, SOCKETS)
    takes_own_names = True
    has_own_load = True
    settings: ServerSettings

    def __init__(self, settings: dict[str, Any]) -> None:
        self.settings = ServerSettings.model_validate(settings)
        self.port = self.settings.port

    @property
    def memory_mb(self) -> int:
        return self.settings.memory_mb

    @property
    def writes_to_skip(self) -> int:
        return self.settings.skip

    def check_point(self, variant: str, point: Params) -> None:
        given = self.settings
        if variant not in (variants := {*self.variants, *given.commands}):
            raise FlexlabError(
                f"{unknown('variant', variant, variants)}. settings.commands adds one"
            )
        lines = {
            name: getattr(given, name) for name in ("command", "load", "prepare", "ready", "check")
        }
        lines |= {f"commands.{name}": words for name, words in given.commands.items()}
        used = {place: own.names_in(words) for place, words in lines.items()}
        for place, names in used.items():
            if strange := names - (known := ALWAYS_KNOWN | set(point)):
                raise FlexlabError(
                    f"settings.{place}: {unknown('name in braces', min(strange), known)}"
                )
        if taken := {"address", "port", "seconds"} & set(point):
            raise FlexlabError(f"{min(taken)} cannot be swept, since {{{min(taken)}}} is taken")
        if (
            unused := set(point)
            - ALWAYS_KNOWN
            - {"concurrency", "pages"}
            - set().union(*used.values())
        ):
            raise FlexlabError(f"{min(unused)} is swept, but no command has {{{min(unused)}}}")

    def _fill(self, words: list[str], trial: Trial) -> list[str]:
        fixed = {
            "address": trial.server.address,
            "port": self.port,
            "seconds": f"{trial.seconds:g}",
        }
        return own.fill(words, {**trial.params, **fixed})

    def _run(self, trial: Trial, machine: Machine, words: list[str]) -> None:
        trial.run_within(machine, self._fill(words, trial), self.settings.timeout_s)

    def load_limit_s(self, trial: Trial) -> float:
        return trial.seconds + self.settings.timeout_s

    def prepare(self, trial: Trial) -> None:
        for machine in (trial.server, trial.client):
            transfer.put(machine, self.files)
        if self.settings.prepare:
            self._run(trial, trial.server, self.settings.prepare)

    def server_command(self, trial: Trial) -> list[str]:
        words = self.settings.commands.get(trial.variant, self.settings.command)
        return [*launcher_for(trial), *self._fill(words, trial)]

    def is_ready(self, trial: Trial) -> bool:
        if not self.settings.ready:
            return True
        argv = self._fill(self.settings.ready, trial)
        return not trial.client.run(*argv, timeout=START_LIMIT_S, check=False).status

    def warm_up(self, trial: Trial) -> None:
        super().warm_up(trial)
        trial.metrics["ops"] = -_segments_sent(trial)

    def load_command(self, trial: Trial, seconds: int) -> list[str]:
        return self._fill(self.settings.load, trial)

    def check_server(self, trial: Trial) -> None:
        if "ops" in trial.metrics:
            trial.metrics["ops"] += _segments_sent(trial)
        if self.settings.check:
            self._run(trial, trial.client, self.settings.check)

    def count_operations(self, output: str) -> float | None:
        """A load that has several parts reports each."""
        failures.check(output)
        if (pattern := self.settings.ops) is None:
            return None
        found = re.findall(pattern, output, re.MULTILINE)
        if not found or not all(re.fullmatch(r"\d+(,\d{3})*", each) for each in found):
            problem = f"found {found[0]!r}, which is no count," if found else "matches nothing"
            end = " ".join(output.split())[-SHOWN_CHARACTERS:]
            raise InvalidRunError(f"settings.ops {problem} in the load's output, which ends: {end}")
        if not (total := sum(int(each.replace(",", "")) for each in found)):
            raise InvalidRunError("no request was served")
        return total

    def read_load(self, trial: Trial, output: str) -> None:
        trial.metrics["ops"] = self.count_operations(output) or trial.metrics["ops"]

    def check_use(self, trial: Trial, counts: Counter[str], ops: int) -> None:
        counters.explain_use(trial, counts, ops)
