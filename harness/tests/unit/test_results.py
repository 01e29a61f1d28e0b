"""The stored reference run is whole."""

from collections import Counter

import pytest
from publish import RESULTS

from flexlab.analysis import findings
from flexlab.analysis.gathering import gather
from flexlab.model.experiment import shipped
from flexlab.model.records import Records

STORED = sorted(path.parent for path in RESULTS.glob("**/samples.jsonl"))
CORES = {
    "atc11-fig5": (1, 2, 4),
    "atc11-fig7": (1, 2),
    "osdi10-fig11": (1, 2, 4),
    "osdi10-fig14": (1, 2, 4),
}


@pytest.fixture(scope="module")
def reference():
    return gather([RESULTS / "reference"])[0]


@pytest.mark.parametrize("directory", STORED, ids=lambda path: str(path.relative_to(RESULTS)))
def test_stored_records_open_whole(directory):
    sections, samples = gather([directory])
    assert len(samples) == len((directory / "samples.jsonl").read_text().splitlines())
    assert all(section.points and section.provenance for section in sections)
    assert all((directory / sample.raw).is_file() for sample, _ in samples)


def test_every_shipped_experiment_has_a_stored_run():
    samples = (sample for directory in STORED for sample in Records(directory).samples())
    assert not shipped().keys() - {sample.experiment for sample in samples if sample.valid}


@pytest.mark.parametrize("name", CORES)
def test_each_curve_of_throughput_has_five_points(reference, name):
    (section,) = (section for section in reference if section.name == name)
    points = {
        (sample.variant, sample.params["cores"], sample.params["concurrency"])
        for sample in section.samples
        if sample.valid and sample.params["mitigations"] == "off"
    }
    lengths = Counter(point[:2] for point in points)
    for variant in (section.baseline, "flexsc", "flexsc-paper"):
        for cores in CORES[name]:
            assert lengths[variant, cores] >= 5, (variant, cores)


def test_every_point_of_the_reference_has_a_valid_run(reference):
    assert all(
        section.valid(sample.variant, sample.params)
        for section in reference
        for sample in section.samples
    )


def test_the_reference_is_of_one_kernel():
    found = gather(sorted(RESULTS.glob("reference*")))[0]
    assert len({facts.kernel_sha256 for section in found for facts in section.provenance}) == 1


def test_what_is_committed_of_the_results_is_under_ten_megabytes():
    files = [path for directory in STORED for path in directory.rglob("*") if path.is_file()]
    files += [*RESULTS.glob("*.md"), *RESULTS.glob("figures/*.svg")]
    assert sum(path.stat().st_size for path in files) < 10_000_000


def test_no_two_sections_of_the_report_share_a_title():
    lines = (RESULTS / "report.md").read_text().splitlines()
    assert max(Counter(line for line in lines if line.startswith("## ")).values()) == 1


def test_a_model_of_another_processor_takes_no_claim_from_the_papers_own():
    found = findings.collect(gather([RESULTS / "reference", RESULTS / "reference-zen4"])[0], {})
    measured = [finding.section for finding in found if finding.verdict.measured]
    assert measured
    assert all(section.is_papers for section in measured)
