"""The rules by which claims are judged, on made-up samples."""

import pytest
from made_up import (
    POINT,
    as_dicts,
    comparison,
    sample,
    simulated,
    store,
    store_modelled,
)

from flexlab.abilities import RELEASED
from flexlab.analysis import findings, ranges, verdicts
from flexlab.analysis.gathering import gather
from flexlab.model import experiment, hardware
from flexlab.model.experiment import Claim
from flexlab.model.records import Records
from flexlab.report import headlines, tables
from flexlab.report import verdicts as verdict_tables

PAPER = "flexsc-paper"
GAIN = {"low": 1.25, "high": 1.35}
LEADS = {"take": "lowest", "low": 1, "tolerance": 0}


def own(directory, claim, sweeps=None, **keys):
    """Stores an experiment with one claim. It takes the place of the shipped one."""
    stated = {"text": "So.", "metric": "ops_per_s", "variants": [PAPER, "flexsc"]} | claim
    data = {"workload": "memcached", "variants": ["epoll", "flexsc", PAPER], "claims": [stated]}
    data |= {"sweeps": sweeps or {"concurrency": 256}} | keys
    Records(directory).store_experiment(experiment.parse(data, directory / "atc11-fig5.toml"))
    return directory


def finding(directory):
    (found,) = (
        f for f in findings.collect(gather([directory])[0], RELEASED) if f.verdict.claim == "So."
    )
    return found


def judged(directory, samples, claim, sweeps=None, **keys):
    return finding(own(store(directory, samples), claim, sweeps, **keys)).verdict


def paper(gain, **fields):
    return comparison(gain, PAPER, **fields)


def along(gains, name="concurrency", **fields):
    return [
        s for at, gain in gains.items() for s in paper(gain, params=POINT | {name: at}, **fields)
    ]


def pair(gain, **fields):
    return [simulated("epoll", 20000, **fields), simulated(PAPER, 20000 / gain, **fields)]


@pytest.mark.parametrize(
    ("interval", "verdict"),
    [
        ((1.23, 1.38), "agrees"),
        ((1.2, 1.22), "direction only"),
        ((1.01, 1.05), "direction only"),
        ((2, 3), "direction only"),
        ((0.7, 0.9), "disagrees"),
        ((0.5, 3), "inconclusive"),
    ],
)
def test_an_interval_decides_the_verdict(interval, verdict):
    claim = Claim(text="", metric="ops_per_s", variants=["flexsc"], **GAIN)
    assert ranges.compare(claim, interval) == verdict


@pytest.mark.parametrize(
    ("keys", "accepted"),
    [
        (GAIN, (1.225, 1.385)),
        ({"low": 0.5, "high": 0.6}, (0.45, 0.64)),
        ({"low": 100, "high": 200, "relative": False}, (90, 220)),
    ],
)
def test_the_tolerance_widens_the_gain(keys, accepted):
    claim = Claim(text="", metric="ops_per_s", variants=["flexsc"], **keys)
    assert ranges.accepted(claim) == pytest.approx(accepted)


@pytest.mark.parametrize(
    ("samples", "verdict", "reason"),
    [
        (paper(1.3), "agrees", ""),
        (pair(1.21), "direction only", ""),
        (paper(1.24, noise=0.001), "agrees", "Within the tolerance of 10% of the gain."),
        (paper(0.8), "disagrees", ""),
        (paper(1.3, backend="tcg"), "not run", "flexlab run atc11-fig5 --backend gem5"),
        (paper(1.3, idle=0.2), "inconclusive", "baseline not saturated"),
        (paper(1.3, flags=["client saturated"]), "inconclusive", "client saturated"),
        (paper(1.3)[::3], "inconclusive", "One repeat"),
        (paper(1.3, valid=False), "not run", "No valid run"),
        (paper(1.3, params={"mitigations": "on"}), "not run", "No valid run"),
        ([*paper(1.3), sample(PAPER, 1, valid=False)], "agrees", ""),
        ([*paper(0.5, setup="old"), *paper(1.3, setup="new")], "agrees", ""),
    ],
)
def test_only_fair_real_runs_earn_a_verdict(tmp_path, samples, verdict, reason):
    result = judged(tmp_path, samples, GAIN)
    assert result.verdict == verdict
    assert reason in result.reason


@pytest.mark.parametrize(
    ("claim", "gains", "verdict"),
    [
        (LEADS, {256: 1.2}, "inconclusive"),
        (LEADS, {64: 1.1, 256: 1.2, 1024: 1.2}, "agrees"),
        (LEADS, {64: 0.9, 256: 1.2, 1024: 1.2}, "disagrees"),
        # No other point could undo a loss.
        (LEADS, {256: 0.9}, "disagrees"),
        (LEADS | {"where": {"concurrency": [32, 64]}}, {64: 1.2}, "inconclusive"),
        # "Up to".
        (GAIN, {256: 1.3}, "inconclusive"),
        (GAIN, {256: 1.1}, "inconclusive"),
        (GAIN, {64: 1.1, 256: 1.3, 1024: 1.2}, "agrees"),
        (GAIN | {"take": "every"}, {256: 1.3}, "inconclusive"),
        (GAIN | {"take": "every"}, {64: 1.1, 256: 1.3, 1024: 1.3}, "direction only"),
        (GAIN | {"take": "every"}, {64: 1.3, 256: 1.3, 1024: 1.3}, "agrees"),
        (GAIN | {"each": "concurrency"}, {64: 0.9, 256: 1.3}, "disagrees"),
    ],
)
def test_a_claim_about_a_range_needs_points_that_cover_it(tmp_path, claim, gains, verdict):
    result = judged(tmp_path, along(gains), claim, {"concurrency": [64, 256, 1024]})
    assert result.verdict == verdict
    assert ("lacks a fair run at concurrency" in result.reason) == (verdict == "inconclusive")


@pytest.mark.parametrize(("claim", "verdict"), [(GAIN, "agrees"), (LEADS, "inconclusive")])
def test_an_idle_point_cannot_be_the_best_and_cannot_show_a_lead(tmp_path, claim, verdict):
    samples = along({1: 0.9}, idle=0.5) + along({256: 1.3})
    assert judged(tmp_path, samples, claim, {"concurrency": [1, 256]}).verdict == verdict


def test_the_published_design_decides_and_ours_stands_beside_it(tmp_path):
    own(store(tmp_path, paper(0.8) + comparison(1.3)), GAIN)
    rows = as_dicts(verdict_tables.claims(findings.collect(gather([tmp_path])[0], RELEASED)))
    (row,) = (row for row in rows if row["Published"] == "So.")
    assert (row["Variant"], row["Verdict"]) == (PAPER, "disagrees")
    assert row["Our own design, flexsc"].startswith("1.30")
    assert findings.counts([finding(tmp_path)]) == ({"disagrees": 1}, {"agrees": 1})

    store(tmp_path, comparison(1.3))
    assert finding(tmp_path).verdict.verdict == "not run"
    own(tmp_path, GAIN | {"variants": ["flexsc"]})
    assert finding(tmp_path).verdict.verdict == "agrees"


def test_no_shipped_claim_is_decided_by_our_design():
    for path in experiment.shipped().values():
        for claim in experiment.load(path).for_backend("gem5", RELEASED["gem5"]).claims:
            assert "flexsc" not in claim.variants or verdicts.is_beside(claim, "flexsc"), path


@pytest.mark.parametrize(("backend", "inputs", "agreements"), [("gem5", 4, 0), ("ssh", 0, 4)])
def test_what_a_model_was_given_is_no_agreement(tmp_path, backend, inputs, agreements):
    latencies = {"l1d_cycles": 4, "l2_cycles": 11, "l3_cycles": 38, "memory_cycles": 250}
    fields = {"experiment": "gem5-calibration", "params": {"cores": 1, "mitigations": "off"}}
    samples = [sample("sync", 0, backend, metrics=latencies, repeat=n, **fields) for n in range(2)]
    found = findings.collect(gather([store(tmp_path, samples)])[0], RELEASED)
    assert findings.counts(found)[0]["agrees"] == agreements
    assert len(verdict_tables.inputs(found)[1:]) == inputs
    assert any("The L2 takes" in row[1] for row in verdict_tables.claims(found)) == (not inputs)


def test_a_spinning_core_excuses_no_loss(tmp_path):
    samples = pair(0.84)
    samples[1]["metrics"]["spin_share"] = 0.1
    assert judged(tmp_path, samples, LEADS).verdict == "disagrees"
    (section,), _ = gather([tmp_path])
    assert tables.caveats(section)[1:] == [["1", "a core spins, and counts as used"]]
    assert tables.measurements(section)[-1][-1] == "1"


@pytest.mark.parametrize(
    ("gain", "verdict"),
    [(1.3, "inconclusive"), (1, "inconclusive"), (0.9, "disagrees"), (2, "direction only")],
)
def test_one_window_decides_only_from_far_away(tmp_path, gain, verdict):
    result = judged(tmp_path, pair(gain, windows=None), GAIN)
    assert result.verdict == verdict
    assert "One run can be 20% out" in result.reason


def test_windows_give_the_interval_and_the_whole_run_the_value(tmp_path):
    samples = [simulated("epoll", 13000), simulated(PAPER, 10000, windows=(0.8, 1, 1.3))]
    result = judged(tmp_path, samples, GAIN)
    assert result.measured.startswith("1.30 [0.7")
    assert result.reason == "The interval is too wide."


def test_a_ratio_that_is_too_unsteady_to_show_decides_nothing(tmp_path):
    samples = [simulated("epoll", 10**7), simulated(PAPER, 1000, windows=(0.5, 1, 2))]
    result = judged(tmp_path, samples, GAIN)
    assert result.measured.startswith("too unsteady for a figure, at")
    assert result.verdict == "inconclusive"


@pytest.mark.parametrize(
    ("name", "baseline", "flag"),
    [
        ("threads", {16: 1, 200: 0.9}, "epoll's best threads, 16, is at an end of its sweep"),
        ("threads", {4: 0.8, 16: 0.9, 200: 1}, "epoll's best threads, 200, is at an end"),
        ("threads", {16: 1}, "only one value of threads was run"),
        ("threads", {4: 0.8, 16: 1, 200: 0.9}, None),
        ("threads", {1: 1, 16: 0.9}, None),
        ("tuning", {"a": 1, "b": 0.9}, None),
    ],
)
def test_a_best_at_an_end_of_its_sweep_is_flagged(tmp_path, name, baseline, flag):
    ours = {4: 1, 16: 1.3, 200: 1.2} if name == "threads" else {"a": 1, "b": 1.3}
    samples = [s for s in along(baseline, name) if s["variant"] == PAPER]
    samples = [s | {"variant": "epoll"} for s in samples]
    samples += [s for s in along(ours, name) if s["variant"] == PAPER]
    sweeps = {"concurrency": 256, name: list(ours)}
    result = judged(tmp_path, samples, GAIN, sweeps, figure={"best_of": name})
    assert result.verdict == ("inconclusive" if flag else "agrees")
    assert (flag or "") in result.reason


def test_the_papers_own_trap_outranks_gem5s_and_that_another_processor(tmp_path):
    for keep, name in [
        (store_modelled, "zen4"),
        (store, "nehalem-gem5"),
        (store_modelled, "nehalem"),
    ]:
        machine = hardware.load(name)
        own(keep(tmp_path / name, pair(1.3), machine=machine.model_dump()), GAIN)
        assert finding(tmp_path).section.machine["title"] == machine.title


def test_hardware_outranks_gem5_and_gem5_the_model(tmp_path):
    own(store(tmp_path / "emulated", paper(9, backend="tcg")), GAIN)
    own(store_modelled(tmp_path / "model", pair(1.3)), GAIN)
    assert finding(tmp_path).section.backend == "cyclesim"
    own(store(tmp_path / "gem5", pair(1.3, windows=None)), GAIN)
    assert finding(tmp_path).verdict.verdict == "inconclusive"
    mitigated = paper(2, backend="ssh", params=POINT | {"mitigations": "on"})
    own(store(tmp_path / "real", paper(1.3, backend="ssh") + mitigated), GAIN)
    found = finding(tmp_path)
    assert (found.section.backend, found.verdict.mitigated[:4]) == ("ssh", "2.00")


def test_the_model_decides_a_range_of_which_gem5_has_one_point(tmp_path):
    sweeps = {"concurrency": [64, 256]}
    own(store(tmp_path / "gem5", pair(1.3)), LEADS, sweeps)
    both = pair(1.3) + pair(0.9, params=POINT | {"concurrency": 64})
    own(store_modelled(tmp_path / "model", both), LEADS, sweeps)
    found = finding(tmp_path)
    assert (found.section.backend, found.verdict.verdict) == ("cyclesim", "disagrees")


def test_the_headlines_prefer_gem5_and_give_losses(tmp_path):
    alone = {"params": POINT | {"concurrency": 1}, "experiment": "grid-memcached"}
    waiting = [
        simulated("epoll", 1e5, busy=0.1, **alone),
        simulated("flexsc", 1e5, busy=0.2, **alone),
    ]
    store(tmp_path / "gem5", [simulated("epoll", 8000), simulated("flexsc", 10000)])
    store_modelled(tmp_path / "model", [*pair(1.1), simulated("flexsc", 10000), *waiting])
    store(tmp_path / "emulated", comparison(9, backend="tcg"))

    _, rows = headlines.table(gather([tmp_path])[0])
    on_gem5, modelled, idle = as_dicts(rows)
    columns = ("Ours", "The papers' design", "Published", "Outcome")
    figures = [[row[column][:4] for column in columns] for row in (on_gem5, modelled)]
    assert figures == [["0.80", "", "1.25", "loss"], ["2.00", "1.10", "1.25", "gain"]]
    assert [on_gem5["Backend"], modelled["Backend"]] == ["gem5", "cyclesim, modelled time"]
    assert idle["Ours"].startswith("0.500 [")
    assert idle["Outcome"] == "loss, in busy time"


def test_a_users_experiment_opens_with_its_worst_point_and_its_best(tmp_path):
    samples = [
        one
        for at, gain in {1: 0.5, 16: 1.1, 256: 2}.items()
        for one in comparison(gain, experiment="mine", params=POINT | {"concurrency": at})
    ]
    _, rows = headlines.table(gather([store(tmp_path, samples)])[0])
    assert [row["Outcome"] for row in as_dicts(rows)] == ["loss", "gain"]


def test_a_ratio_of_shares_is_no_percentage(tmp_path):
    idle = [sample(v, 0, metrics={"server_idle": x}) for v, x in [("epoll", 0.01), (PAPER, 0.04)]]
    claim = {"metric": "server_idle", "low": 0.62, "high": 0.62}
    assert judged(tmp_path, idle, claim).measured.startswith("4.00 times epoll")


def test_a_count_of_lines_is_not_taken_for_a_run_that_can_be_out(tmp_path):
    counted = simulated("epoll", 1e5) | {"metrics": {"lines_changed": 320}, "windows": None}
    claim = {"metric": "lines_changed", "variants": ["epoll"], "relative": False}
    assert judged(tmp_path, [counted], claim | {"low": 300, "high": 300}).verdict == "agrees"
