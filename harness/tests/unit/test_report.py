"""Statistics, verdicts and reports, from made-up samples. No guest is needed."""

import csv
import json
import math
import re
import shutil

import pytest
from made_up import POINT, as_dicts, comparison, sample, simulated, store
from markdown_it import MarkdownIt
from scipy.stats import ttest_ind

from flexlab import backends
from flexlab.abilities import RELEASED
from flexlab.analysis import findings, stats
from flexlab.analysis.gathering import gather
from flexlab.analysis.goals import load as load_goals
from flexlab.errors import FlexlabError
from flexlab.model.experiment import shipped
from flexlab.model.records import Records
from flexlab.paths import PROJECT
from flexlab.report import (
    escape_markdown,
    figures,
    goals,
    headlines,
    tables,
    verdicts,
    write_report,
)
from flexlab.run import catalogue


def test_the_ratio_interval_is_welchs():
    a, b = [13.0, 14.5, 12.1, 15.2], [10.0, 9.1, 10.4]
    test = ttest_ind([*map(math.log, a)], [*map(math.log, b)], equal_var=False)
    ours, base = (stats.Observed(side, side) for side in (a, b))
    assert stats.ratio(ours, base).interval == pytest.approx(
        [*map(math.exp, test.confidence_interval())]
    )
    assert stats.ratio(stats.Observed([2], [2]), stats.Observed([1], [1])) == stats.Estimate(
        2, None
    )
    assert stats.ratio(stats.Observed([0, 1], [0, 1]), base) is None


def test_a_report_has_every_part(flexlab, tmp_path):
    first = store(tmp_path / "a", comparison(1.3, backend="tcg"))
    second = store(tmp_path / "b", [sample("sync", 5, experiment="own", params={}, future=1)])
    assert flexlab("report", first, second).returncode == 0

    for stem in ("atc11-fig5-tcg", "own-kvm"):
        assert {path.suffix for path in first.glob(f"figures/{stem}.*")} == {".svg", ".pdf", ".png"}
    assert "tcg backend, emulated time" in (first / "figures/atc11-fig5-tcg.svg").read_text()
    assert "1.30 [1.27, 1.33]" in (first / "report.md").read_text()
    assert len((first / "samples.csv").read_text().splitlines()) == 8
    page = (first / "report.html").read_text()
    assert re.findall(r'src="(.....)', page) == ["data:", "data:"]
    anchors = {f"#{name}" for name in re.findall(r'id="(.*?)"', page)}
    assert set(re.findall(r'href="(.*?)"', page)) == anchors


def test_a_verdict_leads_to_its_own_backends_figure_and_command(tmp_path):
    results = PROJECT / "results"
    for name in ("cachesim", "gem5"):
        samples = shutil.copytree(results / name, tmp_path / name) / "samples.jsonl"
        lines = samples.read_text().splitlines(keepends=True)
        samples.write_text("".join(line for line in lines if '"osdi10-tab1"' in line))
    write_report([tmp_path], tmp_path, backends.offered())
    report = (tmp_path / "report.md").read_text()
    rows = re.findall(
        r"^\| \[osdi10-tab1\]\(#(.*?)\) .*\| (gem5|cachesim) \|", report, re.MULTILINE
    )
    assert set(rows) == {("osdi10-tab1-gem5", "gem5"), ("osdi10-tab1-cachesim", "cachesim")}
    assert re.search(r"\n    flexlab run .*--backend gem5 .*osdi10-tab1", report)


def test_text_from_records_stays_text(tmp_path):
    hostile = "=<script>|$\\x{$/../"
    samples = [sample(hostile, 1, experiment=hostile), sample("a", 1, valid=False, reason=hostile)]
    write_report([store(tmp_path, samples)], tmp_path, backends.offered())
    assert "<script>" not in (tmp_path / "report.html").read_text()
    assert "<script>" not in (tmp_path / "report.md").read_text()
    with (tmp_path / "samples.csv").open() as file:
        assert next(csv.DictReader(file))["variant"] == "'" + hostile


@pytest.mark.parametrize(
    "text",
    ["__init__ and _a_ on $5 or $10", "# 12", "- a", "1. a", "~~a~~", "[a](b)", "[a]: b", "---"],
)
def test_markdown_shows_text_as_it_was_written(text):
    html = MarkdownIt().enable("strikethrough").render(escape_markdown(text))
    assert html == f"<p>{text}</p>\n"
    assert not re.search(r"(?<!\\)\$", escape_markdown(text))


def test_a_sweep_may_have_the_name_of_a_column(tmp_path):
    store(tmp_path, [sample("epoll", 1, params={"backend": "poll"})])
    write_report([tmp_path], tmp_path, backends.offered())
    with (tmp_path / "samples.csv").open() as file:
        (row,) = csv.DictReader(file)
    assert (row["backend"], row["sweeps.backend"]) == ("kvm", "poll")


def test_many_points_go_along_their_longest_sweep(tmp_path):
    def section(points):
        samples = [sample("sync", 1, experiment="own", params=point) for point in points]
        return gather([store(tmp_path, samples)])[0][0]

    wide = section({"a": n % 2, "b": n} for n in range(200))
    assert figures.fitted(wide).experiment.figure.x == "b"
    assert not figures.fitted(section({"a": n, "b": n} for n in range(200)))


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
        write_report([tmp_path], tmp_path, backends.offered())
    assert (tmp_path / "samples.jsonl").read_text() == text


def test_the_summary_lists_every_shipped_claim_and_links_other_ids(tmp_path):
    write_report(
        [store(tmp_path, comparison(1.3, experiment="atc11-fig7"))], tmp_path, backends.offered()
    )
    report = (tmp_path / "report.md").read_text()
    for experiment in catalogue.resolve(list(shipped())):
        assert all(
            f"| {claim.text} |" in report
            for claim in experiment.for_backend("gem5", RELEASED["gem5"]).claims
        )
    assert "\natc11-headline: see [atc11-fig7](#atc11-fig7-kvm).\n" in report
    headings = re.findall(r"^## (.*)", report, re.MULTILINE)
    assert headings[:2] == ["In short", "Headlines"]
    assert [heading[-9:] for heading in headings[2:4]] == ["OSDI 2010", " ATC 2011"]
    assert report.index("| Claims | Agrees |") < report.index(headings[2])


def test_a_report_opens_with_sentences_on_what_was_measured_and_nothing_else(tmp_path):
    write_report(
        [store(tmp_path, comparison(1.3, experiment="atc11-fig7"))], tmp_path, backends.offered()
    )
    opening = (tmp_path / "report.md").read_text().split("\n\n")[2]
    assert "On our kernel, a busy server on one core has a speed-up of 1.30." in opening
    assert 'The worst case is 1.30, for "nginx, one core, 256 connections".' in opening
    assert "stock kernel" not in opening
    assert "papers' design" not in opening


@pytest.mark.parametrize(
    ("name", "backend"),
    [
        ("osdi10-fig1", "gem5"),
        ("osdi10-tab2", "cachesim"),
        ("atc11-tab2", "tcg"),
        ("trios14-recv", "gem5"),
    ],
)
def test_the_summary_says_how_to_run_what_was_not(tmp_path, name, backend):
    found, _ = gather([store(tmp_path, comparison(9, backend="tcg"))])
    rows = as_dicts(verdicts.claims(findings.collect(found, RELEASED)))
    assert {row["Why"] for row in rows if row["Id"] == name} == {
        f"No run of it is stored. Run: flexlab run {name} --backend {backend} --profile full"
    }
    assert not any("9.00" in cell for row in rows for cell in row.values())


def test_each_section_has_the_experiment_that_it_was_run_with(tmp_path):
    (ours,) = catalogue.resolve(["atc11-fig5"])
    for backend in ("kvm", "tcg"):
        directory = store(tmp_path / backend, comparison(1.3, backend=backend))
        Records(directory).store_experiment(ours.model_copy(update={"title": backend}))
    found, _ = gather([tmp_path])
    assert [(s.backend, s.experiment.title) for s in found] == [("kvm", "kvm"), ("tcg", "tcg")]


def test_hardware_and_gem5_stand_side_by_side(tmp_path):
    real = store(tmp_path / "real", [sample("epoll", 1000, backend="ssh")])
    model = store(tmp_path / "model", [sample("epoll", 800, backend="gem5")])
    write_report([real, model], tmp_path, backends.offered())
    assert "a second | gem5 | 1,000 | 800 | -20% |" in (tmp_path / "report.md").read_text()
    assert "<td>-20%</td>" in (tmp_path / "report.html").read_text()


@pytest.mark.parametrize(
    ("cycles", "speed", "outcome"), [(10000, "2.00", "met"), (18000, "1.11", "missed")]
)
def test_a_goal_is_judged_and_a_miss_explained(tmp_path, cycles, speed, outcome):
    samples = [simulated("epoll", 20000, 4), simulated("flexsc", cycles, 0, 2000)]
    found, _ = gather([store(tmp_path, samples)])

    rows = {(row["Work"], row["Set by"]): row for row in as_dicts(goals.table(found))}
    row = rows["memcached, one core, 256 connections", "the papers"]
    shown = [row["Backend"], row["Measured [95%]"][:4], row["Outcome"]]
    assert shown == ["gem5", speed, outcome]
    assert rows["nginx, several cores", "us"]["Note"].endswith("--backend cyclesim --profile full")
    # A heading, and two rows for a miss.
    misses = as_dicts(goals.misses(found) or [[]])
    assert len(misses) == (0 if outcome == "met" else 2)
    if outcome == "missed":
        assert [row["FlexSC"] for row in misses] == ["", "2,000"]
        assert misses[1]["Kernel's work"] == "12,400"


@pytest.mark.parametrize(("busy", "figure"), [(0.1, "0.500"), (1, "1.00")])
def test_one_title_has_one_figure(tmp_path, busy, figure):
    alone = {"params": POINT | {"concurrency": 1}, "experiment": "grid-memcached"}
    samples = [
        simulated("epoll", 1e5, busy=busy, **alone),
        simulated("flexsc", 1e5, busy=0.2, **alone),
    ]
    found, _ = gather([store(tmp_path, samples)])
    (goal,) = (row for row in as_dicts(goals.table(found)) if row["Backend"])
    (headline,) = as_dicts(headlines.table(found)[1])
    assert goal["Work"] == headline["Work"] == "memcached, in its worst cell of the grid"
    assert goal["Measured [95%]"] == headline["Ours"]
    assert goal["Measured [95%]"].startswith(figure)
    assert ("Busy" in goal["Measure"]) == ("busy" in headline["Outcome"]) == (busy < 1)


def test_a_stored_percentile_of_memcaslap_is_shown_as_its_bound(tmp_path):
    (section,), _ = gather(
        [store(tmp_path, [sample("epoll", 1, metrics={"latency_p99_us": 8140})])]
    )
    (row,) = as_dicts(tables.measurements(section))
    assert [(name, cell) for name, cell in row.items() if "99th" in name] == [
        ("99th percentile is at most (µs), closed loop", "8,192")
    ]


def test_one_window_near_a_goal_does_not_meet_it(tmp_path):
    short = {"windows": None}
    samples = [simulated("epoll", 13000, **short), simulated("flexsc", 10000, **short)]
    samples += [
        simulated(variant, cycles, experiment="grid-memcached", **short)
        for variant, cycles in (("epoll", 11000), ("flexsc", 10000))
    ]
    found, _ = gather([store(tmp_path, samples)])
    outcomes = {row["Outcome"] for row in as_dicts(goals.table(found))}
    assert outcomes == {"too close to call", "missed", "not run"}


def test_each_goal_has_a_profile_that_measures_it():
    for goal in load_goals():
        backend = "host" if goal.real else "cyclesim"
        experiment = catalogue.form_on(*catalogue.resolve([goal.experiment]), backend)
        profile = experiment.profile(goal.profile)
        assert any(map(goal.where.contains, experiment.points(profile))), goal.work
        assert {goal.against, goal.variant} <= set(profile.variants or experiment.variants), (
            goal.work
        )


def test_a_curve_is_behind_until_it_meets_the_baselines(tmp_path):
    curves = {"null": [0.9, 0.8, 0.7, 0.9], "pwrite": [0.9, 0.5, 0.6, 0.9]}
    samples = [
        sample(variant, 0, backend="gem5", experiment="osdi10-fig1")
        | {"metrics": {f"user_ipc_at_{1000 * i - 500}": ipc for i, ipc in enumerate(curve)}}
        for variant, curve in curves.items()
    ]
    (section,), _ = gather([store(tmp_path, samples)])
    assert section.values("pwrite", section.points[0], "cycles_behind") == [2500]
