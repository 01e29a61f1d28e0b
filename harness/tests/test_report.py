"""Statistics, verdicts and reports, from made-up samples. No guest is needed."""

import csv
import json
import math
import re

import pytest
from scipy.stats import ttest_ind

from flexlab import catalogue
from flexlab.errors import FlexlabError
from flexlab.experiment import Claim
from flexlab.records import Records
from flexlab.report import goals, overview, sections, stats, verdicts, write_report
from flexlab.workloads.memcached import percentile


def sample(variant, ops_per_s, backend="kvm", idle=0.0, **fields):
    return {
        "format": 1,
        "experiment": "atc11-fig5",
        "backend": backend,
        "variant": variant,
        "params": {"cores": 1, "concurrency": 256, "mitigations": "off"},
        "repeat": 0,
        "valid": True,
        "metrics": {"ops_per_s": ops_per_s, "server_idle": idle},
    } | fields


def comparison(gain, **fields):
    return [
        sample(variant, rate * noise, **fields)
        for variant, rate in [("epoll", 1000), ("flexsc", 1000 * gain)]
        for noise in (0.99, 1, 1.01)
    ]


def store(directory, samples):
    directory.mkdir(exist_ok=True)
    (directory / "samples.jsonl").write_text("".join(json.dumps(s) + "\n" for s in samples))
    return directory


def best_gain(tmp_path, samples):
    (section,), _ = sections.gather([store(tmp_path, samples)])
    return next(
        v for v in verdicts.judge(section, []) if "best" in v.claim and v.variant == "flexsc"
    )


def test_the_ratio_interval_is_welchs():
    a, b = [13.0, 14.5, 12.1, 15.2], [10.0, 9.1, 10.4]
    test = ttest_ind([*map(math.log, a)], [*map(math.log, b)], equal_var=False)
    assert stats.ratio(a, b).interval == pytest.approx([*map(math.exp, test.confidence_interval())])
    assert stats.ratio([2], [1]) == stats.Estimate(2, None)
    assert stats.ratio([0, 1], b) is None


def test_percentiles_come_from_the_total_histogram():
    output = "Total Statistics (100 events)\n   Log2 Dist:\n       8:   0  50  49\n      12:   1\n"
    assert percentile(output, 0.25) == 384
    assert percentile(output, 0.99) == 1024


@pytest.mark.parametrize(
    ("interval", "verdict"),
    [
        ((1.2, 1.4), "agrees"),
        ((1.01, 1.05), "direction only"),
        ((2, 3), "direction only"),
        ((0.7, 0.9), "disagrees"),
        ((0.5, 3), "inconclusive"),
    ],
)
def test_an_interval_decides_the_verdict(interval, verdict):
    claim = Claim(text="", metric="ops_per_s", variants=["flexsc"], low=1.25, high=1.35)
    assert verdicts.compare(claim, interval) == verdict


@pytest.mark.parametrize(
    ("samples", "verdict", "reason"),
    [
        (comparison(1.3), "agrees", ""),
        (comparison(0.8), "disagrees", ""),
        (comparison(1.3, backend="tcg"), "not run", "flexlab run atc11-fig5 --backend gem5"),
        (comparison(1.3, idle=0.2), "inconclusive", "baseline not saturated"),
        (comparison(1.3, flags=["client saturated"]), "inconclusive", "client saturated"),
        (comparison(1.3)[::3], "inconclusive", "One repeat"),
        (comparison(1.3, valid=False), "not run", "No valid run"),
        (comparison(1.3, params={"mitigations": "on"}), "not run", "No valid run"),
        ([*comparison(1.3), sample("flexsc", 1, valid=False)], "agrees", ""),
        ([*comparison(0.5, setup="old"), *comparison(1.3, setup="new")], "agrees", ""),
    ],
)
def test_only_fair_real_runs_earn_a_verdict(tmp_path, samples, verdict, reason):
    result = best_gain(tmp_path, samples)
    assert result.verdict == verdict
    assert reason in result.reason


def test_a_report_has_every_part(flexlab, tmp_path):
    first = store(tmp_path / "a", comparison(1.3, backend="tcg"))
    second = store(tmp_path / "b", [sample("sync", 5, experiment="own", params={}, future=1)])
    assert flexlab("report", first, second).returncode == 0

    for stem in ("atc11-fig5-tcg", "own-kvm"):
        assert {path.suffix for path in first.glob(f"figures/{stem}.*")} == {".svg", ".pdf", ".png"}
    assert "tcg backend, emulated time" in (first / "figures/atc11-fig5-tcg.svg").read_text()
    assert "1.30 [1.27, 1.33]" in (first / "report.md").read_text()
    assert len((first / "samples.csv").read_text().splitlines()) == 8
    links = re.findall(r'(?:src|href)="(.)', (first / "report.html").read_text())
    assert sorted(links) == ["#", "#", "d", "d"]


def test_text_from_records_stays_text(tmp_path):
    hostile = "=<script>|$\\x{$/../"
    samples = [sample(hostile, 1, experiment=hostile), sample("a", 1, valid=False, reason=hostile)]
    write_report([store(tmp_path, samples)], tmp_path)
    assert "<script>" not in (tmp_path / "report.html").read_text()
    assert "<script>" not in (tmp_path / "report.md").read_text()
    with (tmp_path / "samples.csv").open() as file:
        assert next(csv.DictReader(file))["variant"] == "'" + hostile


@pytest.mark.parametrize(
    ("line", "complaint"),
    [
        ("{", "line 2, is not JSON"),
        ('{"format": 2}', "has format 2"),
        ('{"format": 1}', "experiment"),
    ],
)
def test_damaged_records_are_refused_and_left_alone(tmp_path, line, complaint):
    text = f"{json.dumps(sample('epoll', 1))}\n{line}\n"
    (tmp_path / "samples.jsonl").write_text(text)
    with pytest.raises(FlexlabError, match=complaint):
        write_report([tmp_path], tmp_path)
    assert (tmp_path / "samples.jsonl").read_text() == text


def test_the_summary_takes_each_claim_from_the_best_backend(tmp_path):
    store(tmp_path / "emulated", comparison(9, backend="tcg"))
    on = {"params": {"cores": 1, "concurrency": 256, "mitigations": "on"}}
    store(tmp_path / "real", comparison(1.3, backend="ssh") + comparison(2, backend="ssh", **on))
    rows = overview.summary(sections.gather([tmp_path])[0])

    (row,) = (row for row in rows if "best gain" in row[1] and row[2] == "flexsc")
    assert [cell[:4] for cell in row[3:7]] == ["1.30", "2.00", "ssh", "agre"]
    assert {row[0] for row in rows[1:]} > {*catalogue.shipped(), "atc11-fig1"}


@pytest.mark.parametrize(
    ("name", "reason", "backend"),
    [
        ("osdi10-fig1", "of simulation.", "gem5"),
        ("osdi10-fig16", "of simulation.", "gem5"),
        ("osdi10-tab2", "is stored.", "cachesim"),
        ("atc11-tab2", "is stored.", "tcg"),
        ("atc11-fig8", "real machines.", "kvm"),
    ],
)
def test_the_summary_says_why_a_row_was_not_run(tmp_path, name, reason, backend):
    found, _ = sections.gather([store(tmp_path, comparison(9, backend="tcg"))])
    (row,) = (row for row in overview.summary(found) if row[0] == name)
    assert row[1]
    assert row[-1].endswith(f"{reason} Run: flexlab run {name} --backend {backend}")


def test_agreement_outside_the_published_range_says_so(tmp_path):
    samples = [simulated("epoll", 12000, 0), simulated("flexsc", 10000, 0)]
    found, _ = sections.gather([store(tmp_path, samples)])
    (row,) = (row for row in overview.summary(found) if "25% to 35%" in row[1])
    assert row[-2:] == ["agrees", "Within the tolerance of 10%."]


def test_each_section_has_the_experiment_that_it_was_run_with(tmp_path):
    (shipped,) = catalogue.resolve(["atc11-fig5"])
    for backend in ("kvm", "tcg"):
        directory = store(tmp_path / backend, comparison(1.3, backend=backend))
        Records(directory).store_experiment(shipped.model_copy(update={"title": backend}))
    found, _ = sections.gather([tmp_path])
    assert [(s.backend, s.experiment.title) for s in found] == [("kvm", "kvm"), ("tcg", "tcg")]


def test_hardware_and_gem5_stand_side_by_side(tmp_path):
    real = store(tmp_path / "real", [sample("epoll", 1000, backend="ssh")])
    model = store(tmp_path / "model", [sample("epoll", 800, backend="gem5")])
    write_report([real, model], tmp_path)
    assert "| Operations a second | 1,000 | 800 | -20% |" in (tmp_path / "report.md").read_text()
    assert "gem5&#39;s error" in (tmp_path / "report.html").read_text()


def simulated(variant, cycles, traps, profile=0):
    counts = {"user_cycles": 0.2 * cycles, "kernel_cycles": 0.8 * cycles, "elapsed_cycles": cycles}
    counts |= {"user_instructions": 4000, "kernel_instructions": 8000, "traps": traps}
    counts["profile_flexsc_cycles"] = profile
    metrics = {name: 10 * count for name, count in counts.items()}
    metrics |= {"ops": 10, "cycles_per_op": cycles, "ops_per_s": 2.3e9 / cycles}
    return sample(variant, 0, backend="gem5") | {"metrics": metrics}


def dear_traps():
    costs = {"trap_cycles": 650, "tls_trap_cycles": 800}
    return sample("sync", 0, backend="gem5", experiment="gem5-calibration") | {"metrics": costs}


@pytest.mark.parametrize(("traps", "verdict"), [(1, "agrees"), (8, "inconclusive")])
def test_a_verdict_does_not_rest_on_the_models_traps(tmp_path, traps, verdict):
    samples = [dear_traps(), simulated("epoll", 20000, traps), simulated("flexsc", 15000, 0)]
    found, _ = sections.gather([store(tmp_path, samples)])
    (row,) = (r for r in overview.summary(found) if "25% to 35%" in r[1] and r[2] == "flexsc")
    assert row[-2] == verdict
    assert row[-1].endswith("Nehalem's give 1.07.") == (verdict == "inconclusive")


@pytest.mark.parametrize(
    ("cycles", "speeds", "outcome"),
    [
        (10000, ["2.00", "1.80"], "met"),
        (16000, ["1.25", "1.12"], "met only by the model's dear trap"),
        (18000, ["1.11", "1.00"], "missed"),
    ],
)
def test_a_goal_is_judged_with_and_without_the_models_traps(tmp_path, cycles, speeds, outcome):
    samples = [dear_traps(), simulated("epoll", 20000, 4), simulated("flexsc", cycles, 0, 2000)]
    found, _ = sections.gather([store(tmp_path, samples)])

    rows = {row[0]: row for row in goals.table(found)}
    assert rows["memcached, one core, 256 connections"][3:6] == [*speeds, outcome]
    assert rows["nginx, one connection"][-1].endswith("atc11-fig7 --backend gem5 --profile goals")
    if outcome == "missed":
        ours = dict(zip(*goals.misses(found)[::2], strict=True))
        assert (ours["Kernel's work"], ours["Ceiling"], ours["IPC needed"]) == (
            "12,400",
            "1.25",
            "0.75",
        )
    else:
        assert not goals.misses(found)


def test_a_goal_at_one_connection_gives_the_busy_cycles_too(tmp_path):
    samples = [simulated("epoll", 10000, 0), simulated("flexsc", 20000, 0)]
    for one in samples:
        one["params"] = one["params"] | {"concurrency": 1}
        one["metrics"] |= {"cycles_per_op": 100000}
    found, _ = sections.gather([store(tmp_path, samples)])
    (row,) = (row for row in goals.table(found) if row[0] == "memcached, one connection")
    assert row[-2:] == ["met only by the wait for the client", "In busy cycles alone it is 0.500."]


def test_each_goal_has_a_profile_that_measures_it():
    for goal in goals.load():
        experiment = catalogue.resolve([goal.experiment])[0].for_backend("gem5")
        profile = experiment.profile(goal.profile)
        assert any(map(goal.where.contains, experiment.points(profile))), goal.work
        assert {goal.against, "flexsc"} <= set(profile.variants or experiment.variants), goal.work


def test_a_curve_is_behind_until_it_meets_the_baselines(tmp_path):
    curves = {"null": [0.9, 0.8, 0.7, 0.9], "pwrite": [0.9, 0.5, 0.6, 0.9]}
    samples = [
        sample(variant, 0, backend="gem5", experiment="osdi10-fig1")
        | {"metrics": {f"user_ipc_at_{1000 * i - 500}": ipc for i, ipc in enumerate(curve)}}
        for variant, curve in curves.items()
    ]
    (section,), _ = sections.gather([store(tmp_path, samples)])
    assert section.values("pwrite", section.points[0], "cycles_behind") == [2500]
