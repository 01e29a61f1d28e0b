"""`flexlab.analysis.labels`, and what is known of a released backend from its name alone."""

from flexlab import abilities, metrics
from flexlab.analysis.labels import PARAMETERS, estimate, name, natural_order, number, point, unit
from flexlab.analysis.labels import time as _time
from flexlab.metrics import LEVELS, METRICS

__all__ = ["LEVELS", "estimate", "name", "natural_order", "number", "point", "unit"]

NAMES = PARAMETERS | {key: metric.label for key, metric in METRICS.items()}
SHARES = {key for key, metric in METRICS.items() if metric.unit == metrics.SHARE}
COUNTS = {key for key, metric in METRICS.items() if metric.needs == "nothing"}


def is_exact(backend: str, metric: str) -> bool:
    return metrics.get(metric).decided_by(abilities.of(backend))


def has_real_time(backend: str) -> bool:
    return abilities.of(backend).judges_time


def is_deterministic(backend: str) -> bool:
    return abilities.of(backend).deterministic


def has_emulated_time(backend: str) -> bool:
    return abilities.of(backend).time == "emulated"


def backend(key: str) -> str:
    return f"{key} backend{_time(abilities.of(key))}"
