"""A new backend is a module and a line of the registry, and a new metric one declaration."""

import csv
from contextlib import nullcontext

import pytest
from store import store
from typer.testing import CliRunner

from flexlab import backends, cli, metrics, workloads
from flexlab.abilities import Abilities
from flexlab.analysis.gathering import gather
from flexlab.backends.base import Backend, Machine
from flexlab.errors import FlexlabError, GuestError
from flexlab.model.caveats import Caveat
from flexlab.model.records import Records
from flexlab.model.tomlfile import Table
from flexlab.workloads.base import Measurement, Workload


class Abacus(Machine):
    description = "beads"
    start = read = None

    def __init__(self, spec):
        self.spec = spec

    def check_kernel_log(self):
        pass


class Toy(Backend):
    name = "toy"
    abilities = Abilities(
        "modelled", counts_cycles=True, simulates=True, runs_once=True, caveat="It counts beads."
    )
    boot_pair = None
    setup = ""

    @classmethod
    def create(cls, options):
        toy = cls()
        toy.setup = options.hardware.title
        return toy

    def boot(self, spec):
        return nullcontext(Abacus(spec))


class Settings(Table):
    cost: int = 100


class Beads(Workload):
    variants = ("sync", "flexsc")
    optional_params = frozenset({"tuning"})
    is_known = True
    settings: Settings

    def estimate_s(self, seconds):
        return 1

    def measure(self, trial):
        cost = self.settings.cost * (1 if trial.uses_flexsc else 2)
        cost += trial.hardware.l2.cycles * ("machine.l2.cycles" in trial.params)
        windows = [{"beads": cost + n % 2} for n in range(trial.windows_wanted or 3)]
        caveats = [Caveat("rattle", "the beads rattle")] * (trial.params.get("tuning") == "loose")
        return Measurement({"cycles_per_op": cost, "beads": cost}, windows, caveats)


EXPERIMENT = """
workload = "beads"
variants = ["sync", "flexsc"]
claims = [{ text = "Fewer.", metric = "beads", variants = ["flexsc"], high = 0.6 }]
on.cycles.figure = { metrics = ["beads"] }
"""


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.setitem(backends.BACKENDS, Toy.name, Toy)
    monkeypatch.setitem(workloads.WORKLOADS, "beads", Beads)
    monkeypatch.setitem(metrics.METRICS, "beads", metrics.Metric("Beads moved", better="lower"))
    monkeypatch.chdir(tmp_path)

    def run(text, *options):
        (tmp_path / "e.toml").write_text(EXPERIMENT + text)
        words = ["run", "e.toml", "--backend", "toy", "--out", "o", *options]
        monkeypatch.setattr("sys.argv", ["flexlab", *words])
        result = invoke(*words)
        assert "Warning" not in result.output
        return gather([tmp_path / "o"])[0]

    return run


def invoke(*arguments):
    result = CliRunner().invoke(cli.app, arguments, catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result


def test_it_runs_and_is_reported_without_its_module(run, flexlab, tmp_path):
    (section,) = run("")
    assert [len(sample.windows) for sample in section.samples] == [3, 3]
    invoke("report", "o")
    assert "| Beads moved |" in (tmp_path / "o/report.md").read_text()

    assert flexlab("report", "o").returncode == 0
    report = (tmp_path / "o/report.md").read_text()
    assert "It counts beads." in report
    assert "modelled time | agrees (modelled) |" in report
    assert report.count("no error was measured for this machine") == 1


def test_a_stored_run_gives_the_same_comparisons_and_can_be_resumed(run, tmp_path):
    # These are replaced, so the copy leaves them out.
    run("settings.cost = 400")
    run("sweeps.cores = [1, 2]")
    invoke("report", "o")
    (tmp_path / "o").rename(tmp_path / "whole")
    store(Records(tmp_path / "whole"), Records(tmp_path / "o"))
    run("sweeps.cores = [1, 2]")
    assert len(Records(tmp_path / "o").samples()) == 4
    invoke("report", "o")
    assert (tmp_path / "o/results.csv").read_text() == (tmp_path / "whole/results.csv").read_text()
    with pytest.raises(FlexlabError, match="exists"):
        store(Records(tmp_path / "whole"), Records(tmp_path / "o"))


def test_the_report_is_of_the_file_as_it_now_stands(run, tmp_path):
    for cost in (10, 400, 10, 400, 10):
        (section,) = run(f"title = '{cost}'\nsettings.cost = {cost}")
        assert section.experiment.title == str(cost)
        assert section.mean("flexsc", section.points[0], "beads") == cost
    assert len(Records(tmp_path / "o").samples()) == 4

    run("sweeps.cores = [1, 2]")
    (section,) = run("sweeps.cores = 2")
    assert [point["cores"] for point in section.points] == [2]


def test_experiments_that_ask_for_the_same_simulation_share_it(run, tmp_path, monkeypatch):
    made, measure = [], Beads.measure
    monkeypatch.setattr(Beads, "measure", lambda *given: made.append(1) or measure(*given))
    others = {"twin": "sweeps.cores = [1, 2]", "costlier": "settings.cost = 7", "late": ""}
    for name, text in others.items():
        (tmp_path / f"{name}.toml").write_text(EXPERIMENT + text)
    run("", "twin.toml", "costlier.toml")
    sections = {section.name: section for section in run("", "twin.toml", "late.toml")}
    assert len(made) == 6
    sources = {name: [s.shared_from for s in each.samples] for name, each in sections.items()}
    assert sources == {
        "e": [None] * 2,
        "twin": [None, None, "e", "e"],
        "costlier": [None] * 2,
        "late": ["e"] * 2,
    }
    assert set(sections["late"].files) == set(sections["e"].files)


def test_the_number_of_windows_is_part_of_the_set_up(run):
    run("")
    (section,) = run("on.toy.profiles.quick.windows = 5")
    assert ([len(sample.windows) for sample in section.samples], section.superseded) == ([5, 5], 2)


def test_two_labels_share_a_report_and_can_be_compared(run, tmp_path):
    run("title = 'old'", "--label", "before")
    sections = run("title = 'new'\nsettings.cost = 50", "--label", "after")
    assert [(s.label, s.experiment.title) for s in sections] == [
        ("before", "old"),
        ("after", "new"),
    ]
    invoke("report", "o")
    assert "| 100 | 50.0 | 0.500 | better |" in (tmp_path / "o/report.md").read_text()
    compared = invoke("compare", "o@after", "o@before").output
    assert "2.00" in compared
    assert "worse" in compared
    assert "differ in their settings" in compared


def test_a_figure_can_lie_along_names(run, tmp_path):
    along = "{ x = 'tuning', best_of = 'tuning', metrics = ['beads'] }"
    (section,) = run(f"sweeps.tuning = ['tight', 'loose']\non.toy.figure = {along}")
    assert {flag for sample in section.samples for flag in sample.flags} == {"the beads rattle"}
    invoke("report", "o")
    drawing = (tmp_path / "o/figures/e-toy.svg").read_text()
    assert drawing.index(">tight<") < drawing.index(">loose<")


def test_the_machine_can_lie_along_a_figure(run, tmp_path):
    along = "{ x = 'machine.l2.cycles', metrics = ['beads'] }"
    (section,) = run(f"sweeps.machine.l2.cycles = [10, 30]\non.toy.figure = {along}")
    assert [section.mean("flexsc", point, "beads") for point in section.points] == [110, 130]
    assert {sample.machine["l2"]["cycles"] for sample in section.samples} == {10, 30}
    invoke("report", "o")
    assert ">machine.l2.cycles<" in (tmp_path / "o/figures/e-toy.svg").read_text()


def test_a_machine_that_fails_to_boot_costs_only_its_own_runs(run, tmp_path, monkeypatch):
    def boot(self, spec):
        if spec.cores == 1:
            raise GuestError("the guest did not boot", "")
        return nullcontext(Abacus(spec))

    monkeypatch.setattr(Toy, "boot", boot)
    (tmp_path / "e.toml").write_text(EXPERIMENT + "sweeps.cores = [1, 2]")
    assert CliRunner().invoke(cli.app, ["run", "e.toml", "--backend", "toy"]).exit_code == 1
    reasons = {(s.params["cores"], s.reason) for s in Records(tmp_path / "out/run").samples()}
    assert reasons == {(1, "the guest did not boot"), (2, None)}


def test_a_workload_may_just_record_its_metrics(run, monkeypatch):
    def measure(self, trial):
        trial.metrics |= {"beads": 7}

    monkeypatch.setattr(Beads, "measure", measure)
    assert [sample.metrics for sample in run("")[0].samples] == [{"beads": 7}] * 2


def test_two_machines_share_a_directory_and_are_told_apart(run, tmp_path):
    for name, cycles in (("cheap trap", 150), ("costly", 2000)):
        (tmp_path / f"{name}.toml").write_text(f'like = "nehalem"\ntrap_cycles = {cycles}')
        sections = run("id = 'other'", "--machine", f"{name}.toml")
    assert [section.machine["title"] for section in sections] == ["cheap trap", "costly"]
    invoke("report", "o")
    report = (tmp_path / "o/report.md").read_text()
    assert "mitigations off | sync | toy, cheap trap, modelled time | 2.00 |" in report
    assert "    flexlab run e.toml --backend toy --machine 'cheap trap.toml'\n" in report

    def rows(name, *columns):
        with (tmp_path / "o" / name).open() as file:
            return sorted({tuple(map(row.get, columns)) for row in csv.DictReader(file)})

    assert rows("samples.csv", "machine") == [("cheap trap",), ("costly",)]
    assert rows("results.csv", "machine", "cores", "against", "measure", "speed_up") == [
        (machine, "1", "sync", "cycles_per_op", "2.0") for machine in ("cheap trap", "costly")
    ]
