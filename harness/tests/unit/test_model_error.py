"""A model's error against gem5, on made-up samples."""

import pytest
from made_up import POINT, as_dicts, simulated, store, store_modelled

from flexlab import publish
from flexlab.analysis import model_error
from flexlab.analysis.gathering import gather
from flexlab.analysis.model_error import Fitted
from flexlab.report import headlines, verdicts
from flexlab.report.model_error import table

ALONE = {"params": POINT | {"concurrency": 1}}


@pytest.fixture
def results(tmp_path):
    reference = [simulated("epoll", 1000), simulated("flexsc", 800)]
    model = [simulated("epoll", 1100), simulated("flexsc", 800 * 1.05)]
    store(tmp_path / "gem5", [*reference, simulated("flexsc", 9000, busy=0.1, **ALONE)])
    store_modelled(tmp_path / "model", [*model, simulated("flexsc", 9000, busy=0.12, **ALONE)])
    return tmp_path


def errors(directory, *fitted):
    return model_error.measure(gather([directory])[0], fitted)


def test_each_point_has_its_errors_and_only_unseen_ones_count(results):
    found = errors(results, Fitted(experiment="atc11-fig5", variants=["epoll"]))
    alone, baseline, loaded = found
    assert [row["Use"] for row in as_dicts(table(found)[1])] == ["unseen", "fitted", "unseen"]
    assert (alone.cycles.error, alone.busy.error) == pytest.approx((0, 0.2))
    assert (baseline.cycles.error, baseline.busy, baseline.speed_up) == (
        pytest.approx(0.1),
        None,
        None,
    )
    assert loaded.speed_up.error == pytest.approx(1.1 / 1.05 - 1)

    summary = model_error.summarise(found)["cyclesim"]
    assert summary.cycles.model_dump() == {"points": 2, "mean": 0.125, "worst": 0.2}
    assert summary.speed_ups.points == 1
    assert not model_error.summarise(errors(results, Fitted(experiment="atc11-fig5")))


@pytest.mark.parametrize(
    ("fields", "facts"),
    [
        ({"windows": None}, {}),
        ({"label": "distro"}, {}),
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


def test_the_shipped_error_stands_beside_each_modelled_verdict(results, monkeypatch):
    monkeypatch.setattr(model_error, "SUMMARY", results / "error.json")
    monkeypatch.setattr(model_error, "load_fitted", list)
    path, text = next(publish.pages(results))
    (section,), _ = gather([results / "model"])
    for content, words in [("{}", "unmeasured"), (text, "20.0%")]:
        path.write_text(content)
        given = [row["Verdict"] for row in as_dicts(verdicts.table(section, [], {}))]
        assert {words in word for word in given if word != "not run"} == {True}
        assert words in headlines.table([section])[0]
