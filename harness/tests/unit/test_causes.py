"""What each cause accounts for, where a published gain does not come back."""

from made_up import POINT, as_dicts, simulated, store, store_modelled

from flexlab.analysis.gathering import gather
from flexlab.model import hardware
from flexlab.model.experiment import load, shipped
from flexlab.model.records import Records
from flexlab.report import causes


def pair(experiment, baseline, cycles, gain, **params):
    where = {"experiment": experiment, "params": POINT | params}
    return [simulated(baseline, cycles, **where), simulated("flexsc-paper", cycles / gain, **where)]


def test_the_causes_and_the_rest_multiply_to_the_shortfall(tmp_path):
    samples = pair("atc11-fig7", "epoll", 1000, 0.85)
    samples += pair("gap-nginx", "epoll", 1250, 5, tuning="plain")
    # Another number of cores explains nothing here.
    samples += pair("gap-nginx", "epoll", 700, 9, tuning="plain", cores=2)
    store_modelled(tmp_path / "fast", samples)
    likeness = hardware.load(hardware.GEM5S).model_dump()
    store(tmp_path / "detailed", pair("atc11-fig7", "epoll", 2000, 0.85 * 1.04), machine=likeness)

    (row,) = as_dicts(causes.table(gather([tmp_path])[0]))
    assert (row["Published"], row["Short by"]) == ("1.70", "2.00")
    assert [row[cause] for cause in causes.CAUSES] == ["1.25", "1.04", "1.54"]


def test_a_gain_that_comes_back_has_no_causes(tmp_path):
    samples = pair("atc11-fig5", "epoll", 1000, 1.25) + pair("atc11-fig7", "epoll", 1000, 1.36)
    (row,) = as_dicts(causes.table(gather([store_modelled(tmp_path, samples)])[0]))
    assert row["Work"].startswith("nginx")
    assert row["The rest"] == row["Short by"] == "1.25"
    assert "The model" not in row


def test_an_old_run_without_keep_alive_is_not_set_beside_the_papers_figure(tmp_path):
    store_modelled(tmp_path, pair("osdi10-fig11", "sync", 1000, 0.74))
    assert causes.table(gather([tmp_path])[0])
    today = load(shipped()["osdi10-fig11"])
    Records(tmp_path).store_experiment(today.model_copy(update={"settings": {"keep_alive": False}}))
    assert not causes.table(gather([tmp_path])[0])
