"""A model's error against gem5 and a real machine, on made-up samples."""

from dataclasses import asdict

import publish
import pytest
from made_up import POINT, as_dicts, comparison, simulated, store, store_modelled

from flexlab.abilities import Abilities
from flexlab.analysis import model_error
from flexlab.analysis.gathering import gather
from flexlab.analysis.model_error import Fitted
from flexlab.model import hardware
from flexlab.report import overview, verdicts

ALONE = {"params": POINT | {"concurrency": 1}}


@pytest.fixture
def results(tmp_path):
    reference = [simulated("epoll", 1000), simulated("flexsc", 800)]
    model = [simulated("epoll", 1100), simulated("flexsc", 800 * 1.05)]
    store(tmp_path / "gem5", [*reference, simulated("flexsc", 9000, busy=0.1, **ALONE)])
    store_modelled(tmp_path / "model", [*model, simulated("flexsc", 9000, busy=0.12, **ALONE)])
    return tmp_path


def errors(directory, *fitted):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(model_error, "load_fitted", lambda: fitted)
        return model_error.measure(gather([directory])[0])


def test_each_point_has_its_errors_and_only_unseen_ones_count(results):
    found = errors(results, Fitted(experiment="atc11-fig5", variants=["epoll"]))
    alone, baseline, loaded = found
    _, rows = overview.model_errors(found)
    assert [row["Use"] for row in as_dicts(rows)] == ["unseen", "fitted", "unseen"]
    assert (alone.cycles.error, baseline.cycles.error) == pytest.approx((0.2, 0.1))
    assert not baseline.speed_up
    assert loaded.speed_up.error == pytest.approx(1.1 / 1.05 - 1)

    (summary,) = model_error.summarise(found).values()
    assert summary.cycles.model_dump() == {"points": 2, "mean": 0.125, "worst": 0.2}
    assert summary.speed_ups.points == 1
    assert not model_error.summarise(errors(results, Fitted(experiment="atc11-fig5")))


@pytest.mark.parametrize(
    ("fields", "facts"),
    [
        ({"windows": None}, {}),
        ({"label": "distro"}, {}),
        ({"machine": {"title": "swept"}}, {}),
        ({"experiment": "atc11-fig7"}, {}),
        ({}, {"machine": {"title": "other", "prefetch": False}}),
    ],
)
def test_only_a_steady_run_of_the_same_thing_is_a_reference(results, fields, facts):
    store(results / "gem5", [simulated("epoll", 1000, **fields)], **facts)
    assert not errors(results)


def test_a_microbenchmark_needs_no_windows(results):
    one = simulated("epoll", 1000, windows=None)
    del one["metrics"]["server_idle"]
    store(results / "gem5", [one])
    assert len(errors(results)) == 1


def test_a_model_of_this_machine_is_held_against_its_real_time(tmp_path):
    at = POINT | {"mitigations": "on"}
    real = comparison(1, backend="host", params=at | {"sharing": "client"})
    for each in real:
        each["metrics"]["cpu_ns_per_op"] = 1000 if each["variant"] == "epoll" else 800
    store(tmp_path / "real", real, abilities=asdict(Abilities("real", mitigations="on")), host="a")
    model = [simulated("epoll", 4400, params=at), simulated("flexsc", 3200, params=at)]
    zen4 = hardware.load("zen4").model_dump() | {"ghz": 4}
    measured = zen4 | {"title": f"Some CPU{hardware.MEASURED}"}
    for host, machine in [("b", measured), ("a", zen4)]:
        store_modelled(tmp_path / "model", model, host=host, machine=machine)
        assert not errors(tmp_path)
    store_modelled(tmp_path / "model", model, host="a", machine=measured)
    baseline, ours = errors(tmp_path)
    assert (baseline.cycles.error, ours.speed_up.error) == pytest.approx((0.1, 0.1))


@pytest.mark.parametrize(
    ("changes", "words"),
    [({}, "off gem5 by 4.8%"), ({"trap_cycles": 200}, "no error was measured")],
)
def test_a_machines_own_error_is_stated_for_its_figures(results, monkeypatch, changes, words):
    machine = hardware.load(hardware.GEM5S).model_dump()
    pair = [simulated("epoll", 1100), simulated("flexsc", 800 * 1.05)]
    store(results / "gem5", [simulated("epoll", 1000), simulated("flexsc", 800)], machine=machine)
    store_modelled(results / "model", pair, machine=machine)
    monkeypatch.setattr(model_error, "SUMMARY", results / "error.json")
    path, text = next(publish.pages(results))
    path.write_text(text)

    (section,), _ = gather([store_modelled(results / "new", pair, machine=machine | changes)])
    model_error.attach([section])
    given = [row["Verdict"] for row in as_dicts(verdicts.table(section, {}))]
    assert {"(modelled)" in word for word in given if word != "not run"} == {True}
    assert words in as_dicts(overview.caveats([section]))[0]["Caveats"]
