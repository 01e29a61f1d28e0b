"""Reading the TOML files that users write, with errors that name the key."""

import re
import tomllib
from collections.abc import Callable
from itertools import chain
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ConfigDict, ValidationError, model_validator

from flexlab.errors import FlexlabError, unknown

MAX_DEPTH = 32

Text = TypeVar("Text", str, bytes)
Model = TypeVar("Model", bound=BaseModel)


class Table(BaseModel):
    """A TOML table. Its keys ignore case, and an unknown one is an error."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _check_keys(cls, data: object) -> object:
        if not isinstance(data, dict):
            return data
        lowered = {key.lower(): value for key, value in data.items()}
        if len(lowered) < len(data):
            raise ValueError("two keys differ only in case")
        for key in lowered:
            if key not in cls.model_fields and cls.model_config.get("extra") != "allow":
                raise ValueError(unknown("key", key, cls.model_fields))
        return lowered


def as_list(value: object) -> list[Any]:
    """One value may stand for a list of one."""
    return value if isinstance(value, list) else [value]


def validated(model: type[Model], data: object, origin: object = "", within: str = "") -> Model:
    """Raises FlexlabError with pydantic's complaints, each with the key that it is about."""
    try:
        return model.model_validate(data)
    except ValidationError as error:
        lines = []
        for problem in error.errors():
            key = ".".join(str(part) for part in (within, *problem["loc"]) if part != "")
            message = problem["msg"].removeprefix("Value error, ")
            if problem["type"] not in ("value_error", "missing"):
                message += f", not {problem['input']!r:.60}"
            lines.append(f"{key}: {message}" if key else message)
        raise FlexlabError((f"{origin}: " if origin else "") + "; ".join(lines)) from None


def decode(loads: Callable[[Text], Any], text: Text) -> Any:
    """Parses text. Raises ValueError for damage, and for nesting that could overflow a stack."""
    too_deep = ValueError(f"it is nested more than {MAX_DEPTH} deep")
    try:
        level = [data := loads(text)]
    except RecursionError:
        raise too_deep from None
    for _ in range(MAX_DEPTH + 1):
        nested = (
            v.values() if isinstance(v, dict) else v for v in level if type(v) in (dict, list)
        )
        if not (level := list(chain.from_iterable(nested))):
            return data
    raise too_deep


def _line_of(error: ValueError, text: str) -> str:
    """Quotes the line that an error names, so that a character shows even if it looks blank."""
    place = re.search(r"at line (\d+)", str(error))
    lines = text.split("\n")
    return f", in {lines[int(place[1]) - 1]!r:.100}" if place else ""


def read_toml(path: Path) -> dict[str, Any]:
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise FlexlabError(f"{path} is not UTF-8 text") from None
    try:
        return dict(decode(tomllib.loads, text))
    except ValueError as error:
        raise FlexlabError(f"{path} is not valid TOML: {error}{_line_of(error, text)}") from None
