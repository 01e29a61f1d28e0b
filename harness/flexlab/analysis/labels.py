"""How metrics, parameters, backends and numbers are written."""

import math
import re

from flexlab import metrics
from flexlab.abilities import Abilities
from flexlab.analysis.stats import Estimate
from flexlab.model.experiment import Params

# An interval whose ends differ by more than this factor tells nothing of a ratio.
WIDEST = 10
UNSTEADY = "too unsteady for a figure"
PARAMETERS = {
    "batch": "Calls in a batch",
    "concurrency": "Concurrent connections",
    "cores": "Cores",
    "interval": "Intended instructions between calls",
    "machine.trap_cycles": "Cycles of a trap's round trip",
    "machine.l1i.kib": "L1i (KiB)",
    "pages": "Syscall pages for each core",
    "rate": "Offered requests a second",
    "threads": "Server threads",
    "tuning": "The server's setting",
}


def name(key: str) -> str:
    return PARAMETERS.get(key) or metrics.get(key).label


def unit(names: list[str]) -> str:
    """Returns the label of an axis that several metrics share."""
    units = {metrics.get(name).unit for name in names}
    if units == {metrics.IPC, metrics.MPKI}:
        return "IPC, CPI, or misses for 1,000 instructions"
    return (units.pop() if len(units) == 1 else "") or "As named below"


def time(able: Abilities) -> str:
    """Returns the note that follows a backend's name if its time is emulated or modelled."""
    return f", {able.time} time" if able.time in ("emulated", "modelled") else ""


def natural_order(name: str) -> str:
    """A key that puts fig9 before fig10."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(8), name)


def point(params: Params) -> str:
    return ", ".join(f"{key} {value}" for key, value in params.items())


def number(value: float, metric: str = "") -> str:
    if metrics.get(metric).unit == metrics.SHARE:
        return f"{value:z.0%}"
    if abs(value) >= 100 or not value:
        return f"{value:,.0f}"
    return f"{value:.{min(2 - math.floor(math.log10(abs(value))), 4)}f}"


def estimate(value: Estimate, metric: str = "") -> str:
    text = number(value.value, metric)
    if value.interval:
        if 0 < WIDEST * value.interval[0] < value.interval[1] and not metric:
            return UNSTEADY
        text += f" [{number(value.interval[0], metric)}, {number(value.interval[1], metric)}]"
    return text
