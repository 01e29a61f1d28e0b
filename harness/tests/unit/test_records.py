"""Which samples a report takes from a directory, and what damage to one does."""

import json
import shutil

import pytest
from made_up import comparison, sample, simulated, store

from flexlab.analysis.gathering import gather
from flexlab.errors import FlexlabError
from flexlab.model.records import Records
from flexlab.report import tables

DEEP = "[" * 5000 + "]" * 5000


def test_a_copy_is_no_repeat(tmp_path):
    first = store(tmp_path / "a", comparison(1.3), host="one")
    shutil.copytree(first, tmp_path / "b")
    ((alone,), _), ((both,), samples) = gather([first]), gather([tmp_path])
    assert tables.measurements(both) == tables.measurements(alone)
    assert (len(samples), len(both.provenance)) == (6, 1)


def test_a_copy_that_was_measured_anew_hides_nothing_of_its_original(tmp_path):
    old = comparison(1.3, setup="old")
    copy = store(tmp_path / "a", old + comparison(1.4, setup="new"))
    sections, _ = gather([copy, store(tmp_path / "b", old)])
    assert [{s.setup for s in section.samples} for section in sections] == [{"new"}, {"old"}]


def test_a_deterministic_run_made_again_is_no_repeat(tmp_path):
    for name, took in [("a", 1), ("b", 2)]:
        store(tmp_path / name, [simulated("epoll", 1000, windows=None, host_seconds=took)])
    (section,), _ = gather([tmp_path])
    assert len(section.samples) == 1


@pytest.mark.parametrize(
    ("backend", "other", "sections"),
    [
        ("kvm", {}, 1),
        ("kvm", {"host": "two"}, 2),
        ("tcg", {"host_cpu": "Xeon"}, 2),
        ("cachesim", {"host": "two"}, 1),
    ],
)
def test_timed_runs_from_two_hosts_are_not_pooled(tmp_path, backend, other, sections):
    facts = {"host": "one", "host_cpu": "EPYC"}
    store(tmp_path / "a", comparison(1.3, backend=backend), **facts)
    store(tmp_path / "b", comparison(1.3, backend=backend, repeat=1), **facts | other)
    assert [len(s.samples) for s in gather([tmp_path])[0]] == [12 // sections] * sections


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("facts.json", '{"machine": 3}'),
        ("facts.json", '{"machine": {}}'),
        ("facts.json", '{"machine": {"title": []}}'),
        ("facts.json", '{"host_cores": "many"}'),
        ("facts.json", '{"abilities": {"time": "fine"}}'),
        ("facts.json", '[["host", 1]]'),
        ("facts.json", DEEP),
        ("setups.json", '{"setups": [{}]}'),
        ("setups.json", "\udcff"),
        ("experiments/atc11-fig5.json", DEEP),
        (
            "experiments/atc11-fig5.json",
            '{"workload": "a", "variants": "b", "on": {"kvm": {"id": 1}}}',
        ),
        ("samples.jsonl", DEEP + "\n"),
        ("samples.jsonl", json.dumps(sample("epoll", 10**400)) + "\n"),
        ("samples.jsonl", json.dumps(sample("epoll", 1, windows=[3])) + "\n"),
    ],
    ids=lambda value: ascii(value[:40]),
)
def test_a_damaged_file_gets_one_line_that_names_it(tmp_path, name, text):
    store(tmp_path, comparison(1.3), host="one")
    (tmp_path / "experiments").mkdir()
    (tmp_path / name).write_text(text, errors="surrogateescape")
    with pytest.raises(FlexlabError) as error:
        gather([tmp_path])
    (line,) = str(error.value).splitlines()
    assert name in line


def test_a_sample_names_no_file_outside_its_directory(tmp_path):
    records = Records(store(tmp_path / "a", []))
    (tmp_path / "other.txt").touch()
    assert records.file("samples.jsonl")
    assert not any(
        map(records.file, ["../other.txt", str(tmp_path / "other.txt"), "\0", "x" * 999])
    )
