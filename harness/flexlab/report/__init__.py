"""Reports. They read records only, so anyone can redraw one without a guest."""

import base64
import ctypes
import multiprocessing
import os
import re
import signal
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, field
from itertools import repeat
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined, select_autoescape

from flexlab.analysis import findings, labels, model_error
from flexlab.analysis.gathering import gather
from flexlab.analysis.sections import Section
from flexlab.analysis.verdicts import Offered
from flexlab.model import profiles
from flexlab.model.caveats import COUNTERS
from flexlab.paths import write_atomically
from flexlab.report import (
    causes,
    changes,
    figures,
    goals,
    grid,
    headlines,
    opening,
    overview,
    sheets,
    tables,
    verdicts,
)
from flexlab.report.tables import Rows

PR_SET_PDEATHSIG = 1
INPUTS = "A model was given these figures, so they confirm nothing and count as no verdict."
TOO_WIDE = f"A figure would need over {figures.MAX_PANELS} panels. The table has the points."
# What Markdown would take for markup. An underscore between two letters or digits is none.
MARKUP = re.compile(
    r"""[\\`*|<>&$~] | \](?=[(:]) | (?<![^\W_])_ | _(?![^\W_])
    | ^\# | \#$ | ^[-+](?=[ -]) | (?:(?<=^\d)|(?<=^\d\d))[.)](?=[ ])""",
    re.VERBOSE,
)


@dataclass(frozen=True)
class Part:
    """A part of the report's opening, which comes before the experiments."""

    heading: str
    text: str
    rows: Rows
    # Other ids for an experiment's measurement.
    aliases: dict[str, list[str]] = field(default_factory=dict)
    figure: Path | None = None
    # A paragraph below the table.
    after: str = ""


@dataclass(frozen=True)
class Chapter:
    """What the templates show of a section."""

    stem: str
    heading: str
    paragraphs: list[str]
    notes: list[str]
    figure: Path | None
    tables: dict[str, tables.Rows]
    commands: list[str]


def _paragraphs(section: Section) -> list[str]:
    source = f"{section.experiment.source}. " if section.experiment.source else ""
    paragraphs = [f"{source}Measured on the {section.setting}."]
    if not section.points:
        paragraphs.append("No run was valid, so there is no figure.")
    notes = dict.fromkeys(note for sample in section.samples for note in sample.caveats or [])
    paragraphs += [f"Hardware counters {note.text}." for note in notes if note.code == COUNTERS]
    if section.superseded:
        paragraphs.append(
            f"{section.superseded} samples from another build, profile or form of the file are "
            "left out. They remain in samples.csv."
        )
    return paragraphs


def _place(section: Section, sections: Sequence[Section]) -> str:
    """Names a section's backend, with whatever tells it from the experiment's other sections."""
    alike = [s for s in sections if (s.name, s.backend) == (section.name, section.backend)]
    words = [section.backend, section.label]
    if sum(other.label == section.label for other in alike) > 1:
        hosts = (facts.host_cpu for facts in section.provenance)
        words.append(section.machine.get("title") or next(hosts, None))
        if sum(other.place == section.place for other in alike) > 1:
            words.append(section.started)
    return ", ".join(filter(None, words))


def _file_name(text: str) -> str:
    return re.sub(r"[^\w-]+", "_", text)


def _write_stacks(section: Section, directory: Path) -> bool:
    """Writes each run's functions as folded stacks. Returns whether any run had them."""
    written = 0
    for sample in (sample for sample in section.samples if sample.valid):
        profile = section.functions(sample)
        column = next((c for c in profiles.COLUMNS if any(c in r for r in profile.values())), "")
        if column:
            written += 1
            name = _file_name(f"{written}-{sample.variant}-{labels.point(sample.params)}")[:150]
            folded = profiles.as_folded(profile, column)
            write_atomically(directory / f"{name}.folded", folded.encode())
    return bool(written)


def _chapter(
    section: Section, sections: Sequence[Section], stem: str, out: Path, offered: Offered
) -> Chapter:
    stacks = ""
    if _write_stacks(section, out / "stacks" / stem):
        stacks = f"The report writes each run's functions to stacks/{stem}, as folded stacks."
    svg, undrawn = None, ""
    if grid.has(section):
        undrawn = "The grid's figure shows these points."
    elif drawable := figures.fitted(section):
        svg = figures.draw(drawable, out / "figures", stem)
    elif section.points:
        undrawn = TOO_WIDE
    first = next(other for other in sections if other.name == section.name)
    all_tables = {
        "Verdicts": verdicts.table(section, offered, whole=section is first),
        "Measurements": tables.measurements(section),
        "Caveats": tables.caveats(section),
        "Published": tables.published(section),
        "Invalid runs": tables.invalid_runs(section),
        "Provenance": tables.provenance(section),
    }
    title = f"{section.name}: {section.experiment.title}".removesuffix(": ")
    return Chapter(
        stem,
        f"{title} ({_place(section, sections)})",
        [*_paragraphs(section), *filter(None, [undrawn, stacks])],
        section.experiment.notes,
        svg,
        {name: rows for name, rows in all_tables.items() if rows},
        tables.commands(section),
    )


def _end_with_parent() -> None:
    """Makes a worker die with its parent. After a kill -9 it would otherwise wait for ever."""
    ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, signal.SIGKILL)


def _chapters(
    sections: Sequence[Section], stems: list[str], out: Path, offered: Offered
) -> list[Chapter]:
    """Makes the chapters in several processes, since a figure takes about a second to draw."""
    jobs = min(len(sections), os.cpu_count() or 1)
    with ProcessPoolExecutor(jobs, initializer=_end_with_parent) as pool:
        try:
            alike = repeat(sections), stems, repeat(out), repeat(offered)
            return list(pool.map(_chapter, sections, *alike))
        except BaseException:
            # Leaving the pool would wait for every figure, even after a signal.
            for worker in multiprocessing.active_children():
                worker.kill()
            raise


def _stems(sections: Sequence[Section]) -> list[str]:
    stems: list[str] = []
    for section in sections:
        build = f"-{section.label[:40]}" if section.label else ""
        stem = _file_name(f"{section.name[:100]}-{section.backend[:20]}{build}")
        stems.append(stem if stem not in stems else f"{stem}-{len(stems) + 1}")
    return stems


def escape_markdown(text: str) -> str:
    return MARKUP.sub(r"\\\g<0>", " ".join(text.split()))


def _opening(sections: Sequence[Section], out: Path, offered: Offered) -> list[Part]:
    found, errors = findings.collect(sections, offered), model_error.measure(sections)
    meaning, rows = headlines.summary(sections)
    parts = [Part("In short", opening.text(sections, found), rows, after=meaning)]
    drawn = grid.draw(sections, out / "figures")
    parts += [Part("The grid", grid.MEANING, grid.table(sections), figure=drawn)]
    parts += [Part("Why published gains do not come back", causes.MEANING, causes.table(sections))]
    parts += [Part("What to know of each backend", "", overview.caveats(sections))]
    parts += [Part("In real time, on a stock kernel", *headlines.table(sections, real=True))]
    parts += [Part("Headlines", *headlines.table(sections)), Part("", "", verdicts.counts(found))]
    for paper, own in verdicts.by_paper(found).items():
        aliases = {f.experiment.id: f.experiment.covers for f in own if f.experiment.covers}
        parts.append(Part(paper, "", verdicts.claims(own), aliases))
    parts += [
        Part("Inputs of the models", INPUTS, verdicts.inputs(found)),
        Part("Builds side by side", "", changes.builds(sections)),
        Part("Speed goals", goals.METHOD, goals.table(sections)),
        Part("Where the missed goals' cycles go", goals.MISSES, goals.misses(sections)),
        Part("The model's error", *overview.model_errors(errors)),
        Part("Hardware, simulators and the papers", "", overview.side_by_side(sections)),
    ]
    return [part for part in parts if part.rows]


def write_report(directories: Sequence[Path], out: Path, offered: Offered) -> Path:
    """Writes a report, and returns report.html. It suggests `offered` backends for missing runs."""
    sections, samples = gather(directories)
    sections.sort(key=lambda section: section.rank, reverse=True)
    sections.sort(key=lambda section: labels.natural_order(section.name))
    model_error.attach(sections)
    stems = _stems(sections)
    chapters = _chapters(sections, stems, out, offered)
    write_atomically(out / "samples.csv", sheets.samples(samples).encode())
    write_atomically(out / "results.csv", sheets.results(sections).encode())

    templates = Environment(
        loader=PackageLoader(__name__),
        autoescape=select_autoescape(),
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters["md"] = escape_markdown
    templates.filters["base64"] = lambda path: base64.b64encode(path.read_bytes()).decode()
    # An id in a table links to the section of its row's backend, or else to the highest-ranked.
    by_rank = list(zip(sections, stems, strict=True))[::-1]
    anchors = {s.name: stem for s, stem in by_rank}
    placed = {(s.name, s.place): stem for s, stem in by_rank}
    templates.globals["anchor"] = lambda name, *others: next(
        (placed[name, cell] for cell in others if (name, cell) in placed), anchors.get(name)
    )
    parts = _opening(sections, out, offered)
    for name in ("report.md", "report.html"):
        text = templates.get_template(name).render(parts=parts, chapters=chapters)
        write_atomically(out / name, text.encode())
    return out / "report.html"
