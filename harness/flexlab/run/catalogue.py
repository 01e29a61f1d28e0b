"""The experiments that ship with flexlab, and finding the ones that the user names."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from flexlab import abilities, ui, workloads
from flexlab.backends import AUTO, BACKENDS, kind_of
from flexlab.errors import FlexlabError, unknown
from flexlab.model import doubts, hardware
from flexlab.model.experiment import Experiment, id_from_name, load, shipped
from flexlab.run import machines, plan

ALL, PAPERS = GROUPS = "all", "papers"


def _find(name: str) -> Path:
    if name.lower() in shipped():
        return shipped()[name.lower()]
    if Path(name).is_file():
        return Path(name)
    if name.lower().endswith(".toml") or "/" in name:
        raise FlexlabError(f"there is no experiment file {name}")
    raise FlexlabError(unknown("experiment", name, shipped()))


def form_on(experiment: Experiment, backend: str) -> Experiment:
    return experiment.for_backend(backend, kind_of(backend).abilities)


def _forms(experiment: Experiment) -> list[Experiment]:
    """The experiment as it is written, and as each backend's table changes it."""
    for name in [*experiment.backends, *(experiment.on.keys() - abilities.KINDS)]:
        if name not in BACKENDS:
            raise FlexlabError(unknown("backend", name, BACKENDS))
    # The forms keep the file's mitigations, and do not get this machine's.
    abled = ((name, replace(kind.abilities, mitigations=None)) for name, kind in BACKENDS.items())
    forms = (experiment.for_backend(*each) for each in abled)
    return [experiment, *(form for form in forms if form is not experiment)]


def _told_apart(experiment: Experiment, path: Path) -> Experiment:
    """Renames an edited copy of a shipped experiment, so that it cannot pass for the original."""
    original = shipped().get(experiment.id)
    if not original or load(original).model_dump() == experiment.model_dump():
        return experiment
    name = id_from_name(path)
    name += "-edited" if name in shipped() else ""
    ui.say(f"{path} differs from the shipped {experiment.id}, so it is recorded as {name}")
    return experiment.model_copy(update={"id": name})


def resolve(names: Sequence[str]) -> list[Experiment]:
    """Loads the named experiments, and checks them all before any of them runs."""
    found: dict[str, Experiment] = {}
    usual = hardware.load()
    for path in map(_find, names):
        experiment = _told_apart(load(path), path)
        try:
            for form in (forms := _forms(experiment)):
                for profile in form.profiles:
                    workloads.create(form, profile)
                for point in form.all_points():
                    machines.at(point, usual, path.parent)
        except FlexlabError as error:
            raise FlexlabError(f"{path}: {error}") from None
        for doubt in doubts.about(forms):
            ui.say(f"Warning: {path}: {doubt}")
        if found.setdefault(experiment.id, experiment) != experiment:
            raise FlexlabError(f"{path}: another experiment also has the id '{experiment.id}'")
    return list(found.values())


def backend_for(experiment: Experiment, asked: str) -> str:
    """Returns the backend to use. `auto` stays, unless the experiment rules out tcg or kvm."""
    allowed = experiment.backends or list(BACKENDS)
    if asked == AUTO:
        return asked if {"tcg", "kvm"} <= set(allowed) else allowed[0]
    if asked not in allowed:
        raise FlexlabError(f"{experiment.id} runs on {' or '.join(allowed)}, not on {asked}")
    return asked


def all_for(backend: str, has_client: bool, published: bool = False) -> list[str]:
    """Returns the shipped experiments that the backend can run: the papers' if `published`."""
    name = kind_of(backend).name
    able = [each for each in resolve(list(shipped())) if name in (each.backends or BACKENDS)]
    able = [each for each in able if each.is_published or not published]
    loaded = [e.id for e in able if workloads.create(form_on(e, name), "quick").needs_client]
    if not has_client:
        ui.say(f"Leaving out {len(loaded)} experiments that need a second machine (--client)")
    return [each.id for each in able if has_client or each.id not in loaded]


def expanded(names: Sequence[str], backend: str, has_client: bool) -> list[str]:
    """Replaces `all` and `papers` by the ids that they stand for."""
    groups = {
        n: all_for(backend, has_client, n.lower() == PAPERS) for n in names if n.lower() in GROUPS
    }
    return [each for name in names for each in groups.get(name, [name])]


def listing() -> str:
    rows = [["Experiment", "Quick", "Full", "Title, and backends"]]
    for each in resolve(list(shipped())):
        backend = kind_of(backend_for(each, AUTO))
        runs = (plan.runs_of(each, name, backend) for name in ("quick", "full"))
        times = [ui.duration(plan.estimate_s(found)) for found in runs]
        rows.append([each.id, *times, f"{each.title}\n  {', '.join(each.backends or BACKENDS)}"])
    return ui.as_table(rows)
