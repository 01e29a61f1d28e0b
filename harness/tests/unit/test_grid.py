"""The grid's figure and table, from made-up samples."""

from made_up import POINT, as_dicts, simulated, store, store_modelled

from flexlab import backends
from flexlab.analysis import headlines
from flexlab.analysis.gathering import gather
from flexlab.report import grid, write_report


def cell(cores, clients, theirs, ours, busy=(1, 1), **more):
    fields = {"params": POINT | {"cores": cores, "concurrency": clients} | more}
    return [
        simulated(variant, cycles, busy=share, experiment="grid-memcached", **fields)
        for variant, cycles, share in zip(("epoll", "flexsc"), (theirs, ours), busy, strict=True)
    ]


def test_each_side_has_its_best_throttle_and_a_loss_is_shown(tmp_path):
    samples = cell(1, 256, 15000, 10000) + cell(4, 4, 8000, 10000)
    samples += cell(2, 64, 12000, 20000, throttle="on") + cell(2, 64, 16000, 10000, throttle="off")
    write_report([store(tmp_path, samples)], tmp_path, backends.offered())

    texts = (tmp_path / "figures/grid.svg").read_text().split("<text")
    drawn = {text.partition(">")[2].partition("<")[0]: "700" in text[:40] for text in texts}
    assert {name: drawn[name] for name in ("1.50", "1.20", "0.80")} == {
        "1.50": False,
        "1.20": False,
        "0.80": True,
    }
    assert "(figures/grid.svg)" in (tmp_path / "report.md").read_text()
    assert '<img alt="The grid"' in (tmp_path / "report.html").read_text()


def test_a_tuning_competes_with_the_throttle(tmp_path):
    samples = cell(1, 256, 15000, 10000) + cell(1, 256, 12000, 11000, tuning="defer_irqs")
    (row,) = as_dicts(grid.table(gather([store(tmp_path, samples)])[0]))
    assert row["One core, 256 clients"].startswith("1.20")


def test_a_gain_in_busy_time_does_not_hide_a_loss_of_throughput(tmp_path):
    samples = cell(1, 256, 11000, 10000) + cell(1, 64, 10000, 12500, busy=(0.9, 0.48))
    (row,) = as_dicts(grid.table(gather([store(tmp_path, samples)])[0]))
    assert row["Worst cell"].startswith("1.10")
    assert row["Worst in throughput alone"].startswith("0.800")
    assert row["Worst in throughput alone"].endswith("cores 1, clients 64")


def test_a_report_of_other_experiments_has_no_grid(tmp_path):
    samples = [simulated("epoll", 2000), simulated("flexsc", 1000)]
    write_report([store(tmp_path, samples)], tmp_path, backends.offered())
    assert "The grid" not in (tmp_path / "report.md").read_text()


def test_a_model_that_lacks_the_worst_cell_has_no_headline_for_it(tmp_path):
    usual, worst = cell(1, 256, 15000, 10000), cell(4, 4, 8000, 10000)

    def worst_cells(name, modelled):
        runs = store(tmp_path / "whole", usual + worst), store_modelled(tmp_path / name, modelled)
        lines = headlines.collect(gather(runs)[0])
        return [line.first.speed_up.value for line in lines if "worst cell" in line.work]

    assert worst_cells("alike", usual + worst) == [0.8, 0.8]
    assert worst_cells("fewer", usual) == [0.8]
