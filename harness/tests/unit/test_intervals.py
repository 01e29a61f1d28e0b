"""An interval holds on a rerun. The samples are drawn from known spreads."""

import random

import pytest
from made_up import POINT, sample, simulated, store, store_modelled

from flexlab.analysis import labels, stats
from flexlab.analysis.comparison import compare
from flexlab.analysis.gathering import gather

TRIES = 200


def outcomes(directory, keep, draw):
    """Of a program against itself, at many points."""
    samples = [
        one | {"params": POINT | {"concurrency": n}}
        for n in range(TRIES)
        for one in draw(random.Random(n))
    ]
    (section,), _ = gather([keep(directory, samples)])
    return [compare(section, "flexsc", point).outcome for point in section.points]


def fresh_starts(between_starts, repeats, repeatable):
    """The windows of one start agree closely, as they do on a simulator."""

    def draw(dice):
        for variant in ("epoll", "flexsc"):
            for repeat in range(repeats):
                windows = [dice.gauss(1, 0.002) for _ in range(3)]
                cycles = 1000 * dice.gauss(1, between_starts)
                yield simulated(
                    variant, cycles, windows=windows, repeat=repeat, repeatable=repeatable
                )

    return draw


def drifting(dice):
    """A shared machine slows down and speeds up by far more than the two differ."""
    for repeat in range(7):
        pace = dice.gauss(1000, 200)
        for variant in ("epoll", "flexsc"):
            yield sample(variant, pace * dice.gauss(1, 0.02), repeat=repeat)


@pytest.mark.parametrize(
    ("keep", "draw"),
    [
        (store_modelled, fresh_starts(stats.RUN_TO_RUN / 2, 1, repeatable=True)),
        (store_modelled, fresh_starts(0.1, 3, repeatable=False)),
        (store, drifting),
    ],
    ids=["known to repeat", "not known to", "in real time"],
)
def test_a_program_seldom_differs_from_itself(tmp_path, keep, draw):
    found = outcomes(tmp_path, keep, draw)
    assert set(found) <= {"gain", "loss", "no clear difference"}
    # One in twenty is ten of these, and chance can add half as many again.
    assert found.count("no clear difference") >= TRIES - 15


def test_one_start_of_an_unknown_server_gives_no_interval(tmp_path):
    assert set(outcomes(tmp_path, store_modelled, fresh_starts(0.01, 1, False))) == {"unclear"}


def ratio(directory, samples):
    (section,), _ = gather([directory(samples)])
    return compare(section, "flexsc", POINT).speed_up


def test_a_window_that_is_slow_on_both_sides_does_not_widen_the_interval(tmp_path):
    samples = [simulated(v, n, windows=(1, 1.3, 1)) for v, n in (("epoll", 1200), ("flexsc", 1000))]
    found = ratio(lambda given: store_modelled(tmp_path, given), samples)
    assert 1.15 < found.interval[0] < 1.18 < 1.22 < found.interval[1] < 1.25


def test_turns_in_real_time_are_paired(tmp_path):
    paces = enumerate([500, 1000, 700, 1400])
    samples = [
        sample(v, p * g, repeat=n) for n, p in paces for v, g in (("epoll", 1), ("flexsc", 1.1))
    ]
    assert ratio(lambda given: store(tmp_path, given), samples).interval == pytest.approx(
        (1.1, 1.1)
    )


def test_a_ratio_that_could_be_anything_is_not_shown(tmp_path):
    samples = [
        simulated("epoll", 1000, windows=(1, 1.01)),
        simulated("flexsc", 900, windows=(1, 9)),
    ]
    found = ratio(lambda given: store_modelled(tmp_path, given), samples)
    assert labels.estimate(found) == "too unsteady for a figure"


@pytest.mark.parametrize(
    ("cores", "clients", "outcome"),
    [(1, 1, "loss"), (2, 256, "loss"), (2, 1, "no clear difference")],
)
def test_where_a_lone_thread_happens_to_run_is_no_loss(tmp_path, cores, clients, outcome):
    point = POINT | {"cores": cores, "concurrency": clients}
    samples = [
        simulated(variant, cycles, params=point, repeatable=True)
        for variant, cycles in (("epoll", 64_000), ("flexsc", 69_000))
    ]
    (section,), _ = gather([store_modelled(tmp_path, samples)])
    assert compare(section, "flexsc", point).outcome == outcome
