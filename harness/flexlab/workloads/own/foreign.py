"""Workloads that are not ours: a Python file beside the experiment, or another package's."""

import functools
import importlib.metadata
import importlib.util
import inspect
import sys
from pathlib import Path

from flexlab.build import cache
from flexlab.errors import FlexlabError
from flexlab.workloads.base import BaseWorkload, Workload
from flexlab.workloads.server import Server

GROUP = "flexlab.workloads"


def installed() -> set[str]:
    return importlib.metadata.entry_points(group=GROUP).names


def _is_workload(value: object) -> bool:
    kinds = Workload, Server
    return inspect.isclass(value) and issubclass(value, kinds) and not inspect.isabstract(value)


@functools.cache
def _from_file(path: Path) -> type[BaseWorkload]:
    # The module is named by a hash of its text, so an edit makes new runs, and not repeats.
    spec = importlib.util.spec_from_file_location(f"flexlab_workload_{cache.key(path)}", path)
    assert spec
    assert spec.loader
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    try:
        spec.loader.exec_module(module)
    except Exception as error:
        raise FlexlabError(f"{path} cannot be loaded: {error!r}") from None
    kinds = [v for v in vars(module).values() if _is_workload(v) and v.__module__ == spec.name]
    if len(kinds) != 1:
        raise FlexlabError(f"{path} must define one complete Workload, and has {len(kinds)}")
    kind: type[BaseWorkload] = kinds[0]
    return kind


def find(name: str, directory: Path) -> type[BaseWorkload] | None:
    if (path := directory / f"{name}.py").is_file():
        return _from_file(path)
    for entry in importlib.metadata.entry_points(group=GROUP, name=name):
        try:
            kind: type[BaseWorkload] = entry.load()
        except Exception as error:
            raise FlexlabError(f"the workload {entry.value} cannot be loaded: {error!r}") from None
        if not _is_workload(kind):
            raise FlexlabError(f"{entry.value} is no complete Workload")
        return kind
    return None
