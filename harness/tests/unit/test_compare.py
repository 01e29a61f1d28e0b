"""`flexlab compare`, on made-up samples."""

from collections import Counter

import pytest
from made_up import POINT, comparison, simulated, store

from flexlab.analysis.gathering import gather
from flexlab.errors import FlexlabError
from flexlab.model import profiles
from flexlab.report import changes


def compare(a, b):
    return changes.comparison(gather([a])[0], gather([b])[0], 10)


def profiled(directory, ops, **cycles):
    one = simulated("flexsc", sum(cycles.values()), profile="profile.csv")
    one["metrics"]["ops"] = ops
    store(directory, [one, simulated("epoll", 5, params=POINT | {"concurrency": ops})])
    table = {name: Counter(cycles=count * ops) for name, count in cycles.items()}
    (directory / "profile.csv").write_text(profiles.as_csv(table))
    return directory


def test_it_gives_each_shared_point_and_the_functions_that_moved(flexlab, tmp_path):
    a = profiled(tmp_path / "a", 10, same=500, slower=100, gone=400)
    b = profiled(tmp_path / "b", 30, same=500, slower=250, new=50)
    lines = [line.split() for line in flexlab("compare", a, b).stdout.splitlines()]
    assert lines[2][-6:] == ["1,000", "800", "0.800", "[0.778,", "0.823]", "better"]
    assert not lines[3]
    assert [(line[0], line[-1]) for line in lines[6:]] == [
        ("gone", "-400"),
        ("slower", "+150"),
        ("new", "+50.0"),
    ]


def test_a_profile_of_more_windows_than_were_kept_is_still_for_each_operation(tmp_path):
    def of(windows, cycles):
        one = simulated("flexsc", cycles, profile="profile.csv")
        one["metrics"] |= {"ops": 10, "user_instructions": 30, "kernel_instructions": 70}
        directory = store(tmp_path / str(windows), [one])
        row = Counter(cycles=windows * 10 * cycles, instructions=windows * 100)
        (directory / "profile.csv").write_text(profiles.as_csv({"only": row}))
        return directory

    assert compare(of(1, 200), of(3, 300)).split()[-4:] == ["only", "200", "300", "+100"]


@pytest.mark.parametrize(
    ("gain", "fields", "outcome"),
    [(1.301, {}, "no clear difference"), (1, {}, "worse"), (2, {"backend": "tcg"}, "no verdict")],
)
def test_only_a_clear_change_in_time_that_counts_is_called_one(tmp_path, gain, fields, outcome):
    a = store(tmp_path / "a", comparison(1.3, **fields), host="one")
    b = store(tmp_path / "b", comparison(gain, **fields), host="two")
    assert compare(a, b).endswith(outcome)
    assert "differ in their hosts" in compare(a, b)


@pytest.mark.parametrize("doubtful", "ab")
def test_a_caveat_of_either_build_stands_beside_the_change(tmp_path, doubtful):
    caveats = {doubtful: [{"code": "busy_host", "text": "the host was busy"}]}
    a, b = (
        store(tmp_path / name, [simulated("flexsc", cycles, caveats=caveats.get(name, []))])
        for name, cycles in (("a", 1000), ("b", 500))
    )
    assert compare(a, b).endswith("better; the host was busy")


@pytest.mark.parametrize(("cycles", "outcome"), [(995, "no clear difference"), (960, "better")])
def test_what_layout_alone_could_do_is_no_change(tmp_path, cycles, outcome):
    def steady(mean):
        windows = [{"cycles_per_op": mean + step} for step in (-0.1, 0, 0.1)]
        return store(tmp_path / str(mean), [simulated("flexsc", mean) | {"windows": windows}])

    assert compare(steady(1000), steady(cycles)).endswith(outcome)


def test_a_server_that_waits_is_compared_in_busy_cycles(tmp_path):
    a = store(tmp_path / "a", [simulated("flexsc", 1000, busy=0.1)])
    b = store(tmp_path / "b", [simulated("flexsc", 1000, busy=0.2)])
    assert "Busy cycles for each operation  100  200" in compare(a, b)


def test_directories_with_nothing_in_common_are_an_error(flexlab, tmp_path):
    a = store(tmp_path / "a", comparison(1.3, label="old"))
    b = store(tmp_path / "b", comparison(1.3, backend="tcg"))
    with pytest.raises(FlexlabError, match="A has atc11-fig5 on kvm, and B has atc11-fig5 on tcg"):
        compare(a, b)
    assert "Did you mean 'old'?" in flexlab("compare", "a@odl", b).stderr


def test_the_earliest_build_is_a_however_the_sections_come(tmp_path):
    for label, day in [("new", 2), ("old", 1)]:
        store(tmp_path / label, [simulated("flexsc", 9, label=label)], started=f"2026-01-0{day}")
    _, (_, a, b, *_) = changes.builds(gather([tmp_path])[0])
    assert (a, b) == ("gem5, old", "gem5, new")
