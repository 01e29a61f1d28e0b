"""The records, experiment files and machine files of a release still open. `released` has some."""

from pathlib import Path

import pytest

from flexlab import backends, variants
from flexlab.analysis.gathering import gather
from flexlab.model import hardware
from flexlab.report import write_report
from flexlab.run import catalogue

RELEASED = Path(__file__).parents[1] / "released"


@pytest.mark.parametrize("path", sorted(RELEASED.glob("records/*")), ids=lambda path: path.name)
def test_its_records_open_whole(path):
    (section,), located = gather([path])
    samples = [sample for sample, _ in located]
    assert len(section.samples) == len((path / "samples.jsonl").read_text().splitlines())
    for stored, read in zip(samples, section.samples, strict=True):
        assert read in section.valid(stored.variant, stored.params)
        # memcaslap's percentiles are read as the bounds that they were.
        assert {
            n: v for n, v in stored.metrics.items() if "latency_p" not in n
        }.items() <= read.metrics.items()
    assert section.provenance
    assert all(section.files)


def test_its_records_get_todays_report(tmp_path):
    write_report([RELEASED / "records"], tmp_path, backends.offered())
    report = (tmp_path / "report.md").read_text()
    assert "| memcached, one core, 256 connections | epoll | gem5 | 1.21 |" in report
    assert "Busy cycles for each operation" in report
    assert "| agrees |" not in report
    stacks = sorted(tmp_path.glob("stacks/atc11-fig5-gem5/*.folded"))
    assert len(stacks) == 2
    assert "\nkernel;vmlinux;tcp_sendmsg_locked " in stacks[0].read_text()


def test_its_experiment_and_machine_files_load():
    (experiment,) = catalogue.resolve([str(RELEASED / "atc11-fig6.toml")])
    assert (
        len(experiment.for_backend("gem5", backends.Gem5.abilities).claims)
        == len(experiment.claims) + 3
    )
    assert hardware.load(str(RELEASED / "nehalem.toml")).l2.kib == 512


def test_a_workloads_own_variant_still_counts_as_flexsc():
    assert variants.get("flexsc-mine").uses_flexsc
    assert variants.get("flexsc-sockets-mine").launcher == "flexsc-sockets"
    assert not variants.get("io_uring-mine").uses_flexsc
