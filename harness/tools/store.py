"""Copies a run into results/, cut down to what its report needs: `store.py RUN results/NAME`.

Whole records are about ten times the size. Samples that later ones have replaced are left out. A
run can be resumed from the copy.
"""

import json
import re
import sys
from pathlib import Path

from flexlab.analysis.gathering import gather
from flexlab.analysis.sections import abilities_of
from flexlab.errors import FlexlabError
from flexlab.model import profiles
from flexlab.model.experiment import Experiment
from flexlab.model.records import SAMPLES, Metrics, Records, Sample

DIGITS = 5
FUNCTIONS = 40
LINES_OF_A_FAILURE = 20
# These stay only where the experiment names them.
DETAIL = re.compile(
    r"_(evicts_\w+|fills|invalidations|mpki|cpi|micro_operations|(i|d|)tlb_misses|l2_misses)$"
)
# Whatever its experiment, a window keeps what a speed-up's interval comes from.
OF_SPEED = {"ops", "ops_per_s", "cycles_per_op", "busy_cycles_per_op", "server_idle"}
# The commands, the tuning and the load generators' totals.
TELLING = re.compile(
    r"\$ |# tuning|(Complete|Failed) requests|Run time|(Total|Errors): "
    r"|\s*(transactions:|Queries (completed|lost)|\d+ requests completed)"
)


def _named(experiment: Experiment) -> set[str]:
    published = (name for entry in experiment.published for name in entry.values)
    return {*experiment.figure.metrics, *(claim.metric for claim in experiment.claims), *published}


def _rounded(metrics: Metrics, kept: set[str]) -> Metrics:
    return {
        name: n if isinstance(n, int) else float(f"{n:.{DIGITS}g}")
        for name, n in metrics.items()
        if name in kept
    }


def _shortened(sample: Sample, named: set[str]) -> Sample:
    kept = named | {name for name in sample.metrics if not DETAIL.search(name)}
    windows = [_rounded(window, named | OF_SPEED) for window in sample.windows or []]
    changes = {"metrics": _rounded(sample.metrics, kept), "windows": windows or None}
    return sample.model_copy(update=changes | {"trapped": None})


def _copy_files(sample: Sample, source: Records, copy: Records) -> None:
    if sample.raw and (path := source.file(sample.raw)):
        lines = path.read_text().splitlines(keepends=True)
        kept = filter(TELLING.match, lines) if sample.valid else lines[-LINES_OF_A_FAILURE:]
        copy.store(sample.raw, "".join(kept))
    if sample.profile and (path := source.file(sample.profile)):
        costliest = [*profiles.from_csv(path.read_text()).items()][:FUNCTIONS]
        copy.store(sample.profile, profiles.as_csv(dict(costliest)))


def _current(source: Records) -> list[Sample]:
    """As they were stored, since a section's own are brought up to date as it reads them."""
    shown = {(s.experiment, s.raw) for each in gather([source.directory])[0] for s in each.samples}
    return [sample for sample in source.samples() if (sample.experiment, sample.raw) in shown]


def store(source: Records, copy: Records) -> None:
    samples, experiments = _current(source), source.experiments()
    if copy.directory.exists():
        raise FlexlabError(f"{copy.directory} exists. Remove it, if this run is to replace it.")
    # The machine files are left out, since the provenance has them too.
    for name in {n for s in samples for n in (s.provenance, f"experiments/{s.experiment}.json")}:
        if name and (path := source.file(name)):
            copy.store(name, json.dumps(json.loads(path.read_text()), separators=(",", ":")) + "\n")
    kept = {(s.experiment, s.backend, s.label, s.setup) for s in samples}
    for setup in (setup for setup in source.setups() if setup.key in kept):
        copy.store_setup(setup.model_copy(update={"after": 0}))
    lines = []
    for sample in samples:
        able = abilities_of(sample.backend, source.provenance(sample.provenance))
        named = _named(experiments[sample.experiment].for_backend(sample.backend, able))
        lines.append(_shortened(sample, named).model_dump_json(exclude_none=True) + "\n")
        _copy_files(sample, source, copy)
    copy.store(SAMPLES, "".join(lines))


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    try:
        store(*(Records(Path(name)) for name in sys.argv[1:3]))
    except FlexlabError as error:
        sys.exit(f"flexlab: {error}")
