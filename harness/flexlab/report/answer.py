"""The one screen of `flexlab try`."""

import textwrap
from collections.abc import Iterator, Sequence

from flexlab import ui
from flexlab.analysis import labels, launchers, model_error
from flexlab.analysis.launchers import Launch
from flexlab.analysis.sections import Section
from flexlab.model.experiment import Params
from flexlab.report.tables import without_empty_columns

WIDTH = 100
CALLS_SHOWN = 8
RARE = 0.005
TIME = {
    "modelled": "in modelled cycles",
    "simulated": "in simulated cycles",
    "real": "in real time",
    "emulated": "in emulated time, which says nothing of speed",
    "none": "which keeps no time",
}


def speed_up(launch: Launch) -> str:
    return labels.estimate(launch.comparison.speed_up) if launch.comparison else ""


def _table(found: Sequence[Launch]) -> str:
    rows = [["", "Operations/s", "Speed-up [95%]", "Traps", "CPU ns", "L1i misses", "L1d misses"]]
    for each in (each for each in found if each.samples):
        counts = [each.mean("ops_per_s"), each.mean("traps_per_op"), each.mean("cpu_ns_per_op")]
        counts += [each.per_op(f"{cache}_misses") for cache in ("l1i", "l1d")]
        rate, *others = (labels.number(count) if count else "" for count in counts)
        rows.append([each.name, rate, speed_up(each), *others])
    in_busy_time = any(each.comparison and each.comparison.in_busy_time for each in found)
    measure = " The speed-up is in the server's busy time." * in_busy_time
    table = ui.as_table(without_empty_columns(rows))
    return f"{table}\nThe counts are for each operation.{measure}"


def _verdict(found: Sequence[Launch]) -> Iterator[str]:
    plain, best = found[0], max(found, key=lambda each: each.gain)
    savings = {"traps": (best.mean("traps_per_op"), plain.mean("traps_per_op"))}
    savings["L1i misses"] = best.per_op("l1i_misses"), plain.per_op("l1i_misses")
    fewer = [
        f"{1 - a / b:.0%} fewer {what}" for what, (a, b) in savings.items() if a and b and a < b
    ]
    yield f"Fastest: {best.name}" + (f", with {' and '.join(fewer)}." if fewer else ".")
    for each in (each for each in found[1:] if not each.gain):
        yield f"{each.name} {'failed' if each.failure else 'does not help'}: {each.why_no_gain}."

    if calls := [(name, n) for name, n in (best.samples[-1].trapped or {}).items() if n >= RARE]:
        listed = ", ".join(f"{name} {n:,.2f}" for name, n in calls[:CALLS_SHOWN])
        yield f"Calls that still trap, for each operation: {listed}."
    if ceiling := plain.ceiling():
        most, what = ceiling
        yield f"A port to libflexsc could reach {most:.2f} at the very most, with no {what}."


def answer(section: Section, point: Params) -> str:
    plain, *others = found = launchers.of(section, point)
    able, title = section.abilities, section.experiment.title
    if plain.failure:
        return f"{title} failed without FlexSC: {plain.failure}"
    lines = list(_verdict(found)) if able.judges_time else []
    told = (each for each in others if (each.failure or each.unused) and not able.judges_time)
    lines += [f"{each.name}: {each.why_no_gain}." for each in told]
    lines += [f"Note: {caveat.text}." for caveat in section.caveats(plain.variant, point)]
    model_error.attach([section])
    if section.error:
        lines.append(f"The model is of {section.machine['title']}: {section.error}.")
    machine = f"{point['cores']} core{'s' * (point['cores'] != 1)} of {section.backend}"
    verdict = "\n".join(textwrap.fill(line, WIDTH, subsequent_indent="  ") for line in lines)
    parts = [f"{title} on {machine}, {TIME[able.time]}", _table(found), verdict]
    return "\n\n".join(filter(None, parts))
