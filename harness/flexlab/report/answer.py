"""The one screen of `flexlab try`."""

import io
import textwrap
from collections.abc import Iterator, Sequence

from rich.console import Console
from rich.table import Table

from flexlab.abilities import Abilities
from flexlab.analysis import outcomes
from flexlab.analysis.outcomes import LITTLE_KERNEL_TIME, MUCH_IDLE_TIME, Outcome
from flexlab.experiment import Experiment
from flexlab.hardware import Hardware
from flexlab.records import Sample
from flexlab.variants import OURS, SOCKETS, TOO_LIGHT

NAMES = {"sync": "plain", OURS: "flexsc-threads", SOCKETS: "flexsc-sockets"}
TOO_FEW_AT_ONCE = {
    OURS: "too few of its threads have work at once, as in an event loop or under light load",
    SOCKETS: "each wait finds too few sockets ready to batch",
}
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


def speed_up(outcome: Outcome, plain: Outcome) -> str:
    if not (ratio := outcome.against(plain)):
        return ""
    return f"{ratio.value:.2f}" + (
        " ({:.2f} to {:.2f})".format(*ratio.interval) if ratio.interval else ""
    )


def _number(value: float | None, digits: int = 0) -> str:
    return "" if value is None else f"{value:,.{digits}f}"


def _table(found: Sequence[Outcome]) -> str:
    table = Table("", box=None, pad_edge=False)
    for heading in ("Operations/s", "Speed-up (95%)", "Traps", "L1i misses", "L1d misses"):
        table.add_column(heading, justify="right")
    for each in (each for each in found if each.samples):
        speed = each.mean("ops_per_s")
        table.add_row(
            NAMES[each.variant],
            _number(speed, 2 if speed and speed < 100 else 0),
            speed_up(each, found[0]) if speed and each is not found[0] else "",
            _number(each.mean("traps_per_op"), 2),
            *(_number(each.per_op(f"{cache}_misses")) for cache in ("l1i", "l1d")),
        )
    Console(file=(text := io.StringIO()), width=WIDTH, markup=False).print(table)
    return text.getvalue().rstrip() + "\nTraps and misses are for each operation."


def why_nothing(outcome: Outcome, plain: Outcome) -> str:
    """For a launcher that gained nothing."""
    # The launcher cannot tell a light load from a server that more load would not help.
    if outcome.why_not == TOO_LIGHT:
        return TOO_FEW_AT_ONCE[outcome.variant]
    if outcome.why_not:
        return outcome.why_not
    if (share := plain.kernel_share) is not None and share < LITTLE_KERNEL_TIME:
        return f"the program spends only {share:.0%} of its time in the kernel"
    if (idle := plain.mean("server_idle") or 0) > MUCH_IDLE_TIME:
        return f"the server idles for {idle:.0%} of the time, so the load sets the pace"
    if (ratio := outcome.against(plain)) and ratio.interval and ratio.interval[1] < 1:
        return "it was used, and cost more than it saved"
    return "it was used, but gave no gain beyond doubt"


def _verdict(found: Sequence[Outcome], hardware: Hardware) -> Iterator[str]:
    plain, best = found[0], outcomes.fastest(found)
    if best is plain:
        yield "Fastest: plain."
    else:
        savings = {"traps": (best.mean("traps_per_op"), plain.mean("traps_per_op"))}
        savings["L1i misses"] = best.per_op("l1i_misses"), plain.per_op("l1i_misses")
        fewer = [
            f"{1 - a / b:.0%} fewer {what}" for what, (a, b) in savings.items() if a and b and a < b
        ]
        yield f"Fastest: {NAMES[best.variant]}" + (
            f", with {' and '.join(fewer)}." if fewer else "."
        )
        if doubt := best.doubt(plain):
            yield f"Do not trust that gain: {doubt}. Warm up for longer, with --skip."
    for each in (each for each in found[1:] if not each.gains_on(plain)):
        fate = "does not help" if each.samples else "failed"
        yield f"{NAMES[each.variant]} {fate}: {why_nothing(each, plain)}."

    calls = [(name, n) for name, n in (best.samples[-1].trapped or {}).items() if n >= RARE]
    if calls:
        listed = ", ".join(f"{name} {n:,.2f}" for name, n in calls[:CALLS_SHOWN])
        yield f"Calls that still trap, for each operation since the load began: {listed}."
    if ceiling := outcomes.ceiling(plain, hardware):
        yield "A port to libflexsc could reach {:.2f} at the very most, with no {}.".format(
            *ceiling
        )


def answer(
    experiment: Experiment, samples: Sequence[Sample], able: Abilities, hardware: Hardware
) -> str:
    found = outcomes.of(experiment.variants, samples)
    if not found[0].samples:
        return f"{experiment.title} failed without FlexSC: {found[0].failure}"
    first = found[0].samples[0]
    lines = list(_verdict(found, hardware)) if able.judges_time else []
    lines += [
        f"{NAMES[e.variant]}: {e.why_not}." for e in found[1:] if e.why_not and not able.judges_time
    ]
    lines += [f"Note: {flag}." for flag in first.flags]
    cores = first.params["cores"]
    machine = f"{cores} core{'s' * (cores != 1)} of {first.backend}"
    heading = f"{experiment.title} on {machine}, {TIME[able.time]}"
    verdict = "\n".join(textwrap.fill(line, WIDTH, subsequent_indent="  ") for line in lines)
    return "\n\n".join(filter(None, [heading, _table(found), verdict]))
