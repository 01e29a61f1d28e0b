"""Reports. They read records only, so anyone can redraw one without a guest."""

import base64
import os
import re
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from itertools import repeat
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined, select_autoescape

from flexlab.paths import write_atomically
from flexlab.report import corrections, figures, goals, labels, overview, tables, verdicts
from flexlab.report.sections import Section, gather


@dataclass(frozen=True)
class Chapter:
    """What the templates show of a section."""

    stem: str
    heading: str
    paragraphs: list[str]
    notes: list[str]
    svg_base64: str
    tables: dict[str, tables.Rows]


def _paragraphs(section: Section) -> list[str]:
    source = f"{section.experiment.source}. " if section.experiment.source else ""
    paragraphs = [f"{source}Measured on the {section.setting}."]
    if section.backend == "cachesim":
        paragraphs.append(
            "These are a model's counts. It has no prefetching and no speculation, which the "
            "hardware counters behind the published figures took in. TLB misses are page walks."
        )
    if section.backend == "gem5":
        paragraphs.append(
            "These are a model's cycles, from one short deterministic run for each point. It has "
            "one level of TLB, and more micro-operations for an instruction than Nehalem."
        )
    if labels.has_emulated_time(section.backend):
        paragraphs.append(
            "Counts of calls and traps are real. Times are not those of any hardware."
        )
        if any("server_idle" in sample.metrics for sample in section.samples):
            paragraphs.append(
                "Every server but MariaDB is slowed on purpose, so that the client can saturate it."
            )
        if any(point.get("mitigations") == "on" for point in section.points):
            paragraphs.append(
                "With mitigations on, the emulator flushes its own TLB at each trap. That flatters "
                "any batching many times over, so it must not be quoted as a gain."
            )
    if not section.points:
        paragraphs.append("No run was valid, so there is no figure.")
    notes = dict.fromkeys(note for sample in section.samples for note in sample.counters or [])
    paragraphs += [f"Hardware counters {note}." for note in notes]
    if section.superseded:
        paragraphs.append(
            f"{section.superseded} samples from an earlier build or profile are left out. "
            "They remain in samples.csv."
        )
    return paragraphs


def _chapter(section: Section, sections: Sequence[Section], stem: str, out: Path) -> Chapter:
    correction, corrected = corrections.explain(section, sections)
    svg = b""
    if section.points:
        figures.draw(section, out / "figures", stem)
        svg = (out / "figures" / f"{stem}.svg").read_bytes()
    all_tables = {
        "Verdicts": verdicts.table(section, sections),
        "Measurements": tables.measurements(section),
        "Corrected for the model's traps": corrected,
        "Published": tables.published(section),
        "Invalid runs": tables.invalid_runs(section),
        "Provenance": tables.provenance(section),
    }
    title = f"{section.name}: {section.experiment.title}".removesuffix(": ")
    return Chapter(
        stem,
        f"{title} ({section.backend})",
        [*_paragraphs(section), *filter(None, [correction])],
        section.experiment.notes,
        base64.b64encode(svg).decode(),
        {name: rows for name, rows in all_tables.items() if rows},
    )


def _stems(sections: Sequence[Section]) -> list[str]:
    stems: list[str] = []
    for section in sections:
        stem = re.sub(r"[^\w-]+", "_", f"{section.name[:100]}-{section.backend[:20]}")
        stems.append(stem if stem not in stems else f"{stem}-{len(stems) + 1}")
    return stems


def _escape_markdown(text: str) -> str:
    return re.sub(r"([\\`*|<>&]|\](?=\())", r"\\\1", " ".join(text.split()))


def write_report(directories: Sequence[Path], out: Path) -> Path:
    """Returns the path of report.html."""
    sections, samples = gather(directories)
    sections.sort(key=lambda section: labels.natural_order(section.name))
    # A figure takes about a second to draw.
    with ProcessPoolExecutor(min(len(sections), os.cpu_count() or 1)) as pool:
        stems = _stems(sections)
        chapters = list(pool.map(_chapter, sections, repeat(sections), stems, repeat(out)))
    write_atomically(out / "samples.csv", tables.as_csv(samples).encode())

    opening = {
        "Summary": ("", overview.summary(sections)),
        "Speed goals": (goals.METHOD, goals.table(sections)),
        "Where the missed goals' cycles go": (goals.MISSES, goals.misses(sections)),
        "Hardware, gem5 and the papers": ("", overview.side_by_side(sections)),
    }
    templates = Environment(
        loader=PackageLoader(__name__),
        autoescape=select_autoescape(),
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters["md"] = _escape_markdown
    for name in ("report.md", "report.html"):
        text = templates.get_template(name).render(overview=opening, chapters=chapters)
        write_atomically(out / name, text.encode())
    return out / "report.html"
