"""Figures have their papers' shapes, with what was published in the right place."""

import pytest
from made_up import POINT, sample, simulated, store, store_modelled

from flexlab.analysis.gathering import gather
from flexlab.errors import FlexlabError
from flexlab.model import experiment
from flexlab.report import figures


def panels(directory):
    (section,), _ = gather([directory])
    return figures.compose(section).axes


def drawn(axes, marker):
    return [line.get_xydata().tolist() for line in axes.lines if line.get_marker() == marker]


def bars(axes):
    return [(round(bar.get_y(), 2), round(bar.get_height(), 2)) for bar in axes.patches]


def of(name, variant, point, **metrics):
    return sample(variant, 0, "gem5", experiment=name, params=POINT | point, metrics=metrics)


def test_a_curve_of_throughput_has_the_published_gain_where_it_was_stated(tmp_path):
    points = [{"cores": n, "concurrency": c} for n in (1, 2) for c in (1, 16, 64, 256, 512)]
    samples = [
        simulated(variant, cycles, experiment="atc11-fig7", params=POINT | point)
        for variant, cycles in [("epoll", 2300), ("flexsc-paper", 1150)]
        for point in [*points, {"mitigations": "on"}]
    ]
    one, two, lone, one_below, two_below, _ = panels(store_modelled(tmp_path, samples))
    assert [one.get_title(), two.get_title()] == [f"cores {n}, mitigations off" for n in (1, 2)]
    assert lone.get_title() == "cores 1, mitigations on"
    assert [one.get_ylabel(), one_below.get_ylabel()] == ["Operations a second", "Ratio to epoll"]
    assert drawn(one, "D")[0] == [[1, 2e6]]
    assert drawn(one_below, "D")[0] == [[1, pytest.approx(2)]]
    assert drawn(one_below, "X") == [[[256, 1.7]] * 2]
    assert drawn(two_below, "X") == [[[1, 2.2], [512, 2.2]]]


def test_misses_are_ratios_and_a_gain_in_ipc_is_a_fall_in_cpi(tmp_path):
    samples = [
        of("atc11-fig10", "epoll", {}, user_cpi=2),
        of("atc11-fig10", "flexsc-paper", {}, user_cpi=1.5),
    ]
    (axes,) = panels(store(tmp_path, samples))
    assert bars(axes) == [(0, 0.75)]
    assert drawn(axes, "X") == [[[0, 0.5]]]


def test_a_panel_of_ratios_says_when_it_has_no_baseline(tmp_path):
    runs = [("epoll", 1), ("flexsc-paper", 1), ("flexsc-paper", 2)]
    samples = [of("atc11-fig10", variant, {"cores": n}, user_cpi=2) for variant, n in runs]
    said = [[text.get_text() for text in axes.texts] for axes in panels(store(tmp_path, samples))]
    assert said == [[], ["epoll has no valid run here"]]


def test_one_stalled_run_leaves_the_axis_linear(tmp_path):
    samples = [of("atc11-fig7", "epoll", {}, ops_per_s=rate) for rate in (10, 1000, 1001)]
    assert panels(store(tmp_path, samples))[0].get_yscale() == "linear"


def test_ipc_is_drawn_as_a_loss(tmp_path):
    samples = [
        of("osdi10-fig2", variant, {"interval": interval}, user_ipc=ipc)
        for variant, ipc in [("undisturbed", 2), ("pwrite", 1.5)]
        for interval in (1000, 2000)
    ]
    (axes,) = panels(store(tmp_path, samples))
    assert drawn(axes, "v") == [[[1000, 25]], [[2000, 25]]]
    assert drawn(axes, "X") == [[[1000, 65], [2000, 65]]]


def test_time_is_stacked_and_latency_is_in_bars(tmp_path):
    shares = {"server_user": 0.2, "server_kernel": 0.5, "server_idle": 0.3}
    (stack,) = panels(store(tmp_path / "a", [of("osdi10-fig12", "sync", {}, **shares)]))
    assert bars(stack) == [(0, 0.2), (0.2, 0.5), (0.7, 0.3)]

    samples = [
        of("atc11-fig8", variant, {"cores": cores}, latency_mean_us=us / cores)
        for variant, us in [("epoll", 100), ("flexsc", 80)]
        for cores in (1, 2)
    ]
    latency, ratio = panels(store(tmp_path / "b", samples))
    assert bars(latency) == [(0, 100), (0, 80), (0, 50), (0, 40)]
    assert drawn(ratio, "X") == [[[0, 0.58]] * 2, [[1, 0.42]] * 2]


def test_the_published_recovery_is_marked_in_time(tmp_path):
    curve = {"user_ipc_at_0": 0.5, "user_ipc_at_20000": 0.8}
    (axes,) = panels(store(tmp_path, [of("osdi10-fig1", "pwrite", {}, **curve)]))
    assert drawn(axes, "X") == [[[14000, 0], [14000, 0.8]]]


def test_no_line_crosses_a_point_that_was_not_measured(tmp_path):
    runs = [("epoll", 1), ("epoll", 16), ("epoll", 256), ("io_uring", 1), ("io_uring", 256)]
    samples = [of("peers-http", v, {"concurrency": n}, cycles_per_op=9) for v, n in runs]
    joined = [
        line for line in panels(store(tmp_path, samples))[0].lines if len(line.get_xdata()) > 1
    ]
    assert [[y == 9 for y in line.get_ydata()] for line in joined] == [
        [True, True, True],
        [True, False, True],
    ]


def test_a_single_point_is_in_bars(tmp_path):
    samples = [of("peers-http", v, {}, cycles_per_op=n) for v, n in [("epoll", 9), ("flexsc", 7)]]
    assert bars(panels(store(tmp_path, samples))[0]) == [(0, 9), (0, 7)]


def test_the_best_of_one_value_is_drawn_once(tmp_path):
    def titles(*threads):
        samples = [of("osdi10-bind", "sync", {"threads": n}, ops_per_s=9) for n in threads]
        # Where cycles are counted, the experiment does not sweep the threads.
        samples = [each | {"backend": "kvm"} for each in samples]
        found = panels(store(tmp_path / str(len(threads)), samples))
        return [axes.get_title().split()[-1] for axes in found if axes.get_title()]

    assert titles(1) == ["best"]
    assert titles(1, 2) == ["1", "2", "best"]


def test_a_count_of_nothing_does_not_flatten_the_other_bars(tmp_path):
    counts = {"l1i_filled": 300, "l2_filled": 4, "l3_filled": 0}
    samples = [of("osdi10-tab1", "sync", {"call": "stat"}, **counts)]
    assert panels(store(tmp_path, samples))[0].get_yscale() == "log"


@pytest.mark.parametrize(
    ("figure", "complaint"),
    [
        ({"drawn": "ops_per_z"}, "ops_per_s"),
        ({"chart": "pie"}, "stack"),
        ({"chart": " Stack", "x": "cores"}, "no `x`"),
    ],
)
def test_a_figure_that_cannot_be_drawn_is_refused(tmp_path, figure, complaint):
    with pytest.raises(FlexlabError, match=complaint):
        experiment.parse({"workload": "http", "variants": "epoll", "figure": figure}, tmp_path)


def test_a_figure_of_ratios_alone_says_what_they_are_of(tmp_path):
    samples = [
        sample(v, 1, "host", experiment="stock-nginx", params=POINT, metrics={"cpu_ns_per_op": ns})
        for v, ns in (("epoll", 100), ("flexsc-user", 80))
    ]
    (axes,) = panels(store(tmp_path, samples))
    assert axes.get_ylabel().startswith("CPU time")
