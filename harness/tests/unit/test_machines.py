"""Machine files. No guest is needed."""

import tomllib
from pathlib import Path

import pytest
import tomli_w

from flexlab import abilities
from flexlab.errors import FlexlabError
from flexlab.model import hardware
from flexlab.paths import PROJECT
from flexlab.run import machines

NEHALEM, GEM5S = hardware.load(), hardware.load(hardware.GEM5S)
RELEASED = Path(__file__).parents[1] / "released/nehalem.toml"
LIKE = 'format = 2\nlike = "nehalem"\n'


def written(tmp_path, text):
    (tmp_path / "mine.toml").write_text(text)
    return hardware.load(str(tmp_path / "mine.toml"))


def differences(one, other):
    return {key for key, value in one if value != getattr(other, key)} - {"format", "title"}


def test_the_default_has_the_papers_trap():
    assert (NEHALEM.trap_cycles, GEM5S.trap_cycles) == (150, 509)
    assert differences(NEHALEM, hardware.load("Nehalem-256K")) == {"l2"}


def test_a_file_of_format_1_keeps_gem5s_core(tmp_path):
    assert not differences(hardware.load(str(RELEASED)), GEM5S)
    assert differences(written(tmp_path, 'like = "nehalem"\nghz = 3'), GEM5S) == {"ghz"}
    mine = written(tmp_path, 'format = 1\nlike = "nehalem-256k"\ntrap_cycles = 150')
    assert differences(mine, GEM5S) == {"l2", "trap_cycles"}
    assert not differences(written(tmp_path, 'like = "zen4"'), hardware.load("zen4"))


def test_a_stored_machine_of_format_1_is_what_its_backend_modelled():
    stored = tomllib.loads(RELEASED.read_text()) | {"trap_cycles": None}
    for backend, machine in (("gem5", GEM5S), ("cachesim", NEHALEM)):
        upgraded = hardware.validated(hardware.upgraded(stored, abilities.of(backend)), backend)
        assert (upgraded.title, differences(upgraded, machine)) == (machine.title, set())


def test_a_table_replaces_only_the_keys_that_it_has(tmp_path):
    mine = written(tmp_path, f"{LIKE}l3 = {{ KiB = 30720, ways = 12 }}\n[Core]\nwidth = 6")
    assert (mine.l3.kib, mine.l3.cycles) == (30720, NEHALEM.l3.cycles)
    assert (mine.core.width, mine.core.window) == (6, NEHALEM.core.window)


@pytest.mark.parametrize("name", hardware.shipped())
def test_a_resolved_file_gives_the_same_machine(tmp_path, name):
    machine = hardware.load(name)
    assert written(tmp_path, tomli_w.dumps(machine.model_dump())) == machine


def test_gem5_records_the_machine_that_it_can_be():
    assert hardware.on_gem5(NEHALEM) == hardware.on_gem5(GEM5S) == GEM5S
    zen4 = hardware.on_gem5(hardware.load("zen4"))
    assert (zen4.trap_cycles, zen4.predictor.kind, zen4.core.window) == (509, "tage", 320)
    assert not zen4.core.micro_op_cache
    assert hardware.on_gem5(GEM5S.model_copy(update={"trap_cycles": 200})).trap_cycles == 509


def test_a_sweep_on_gem5_changes_only_its_own_key():
    points = ({"machine.predictor.returns": depth} for depth in (8, 16, 32))
    swept = [machines.at(point, NEHALEM, Path(), hardware.on_gem5) for point in points]
    assert {(m.predictor.kind, m.predictor.entries) for m in swept} == {("tournament", 8192)}


@pytest.mark.parametrize("key", ["format", "predictor.tables"])
def test_a_sweep_that_leaves_the_processor_alone_is_refused(key):
    with pytest.raises(FlexlabError, match="has no effect"):
        machines.at({f"machine.{key}": 1}, GEM5S, Path())


def test_the_default_machine_shows_every_key():
    page = (PROJECT / "harness/flexlab/machines/nehalem.toml").read_text()
    keys = NEHALEM.model_dump()
    inner = [key for table in keys.values() if isinstance(table, dict) for key in table]
    assert not [
        key for key in [*keys, *inner] if f"{key} = " not in page and f"[{key}]" not in page
    ]


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("", "ghz: Field required"),
        ("format = 2", "core: Field required"),
        ("format = 3", "has format 3"),
        ('like = "nehalam"', "Did you mean 'nehalem'"),
        (LIKE + "l4 = 1", "unknown key 'l4'"),
        (LIKE + "line_bytes = 48", "line_bytes is 48"),
        (LIKE + "l2 = { kib = 385, ways = 7, cycles = 9 }\nl1d.ways = 7", "l1d has 73.1429 sets"),
        (LIKE + "core.width = 0", "core.width: Input should be greater"),
        (LIKE + "core.window = 1000000", "core.window: Input should be less"),
        (LIKE + "core = 4", "core: Input should be"),
        (LIKE + "predictor.entries = 3000", "predictor.entries is 3000"),
        (LIKE + "predictor.target_ways = 3", "predictor.targets has"),
        (LIKE + 'predictor.kind = "oracle"', "'tage' or 'tournament'"),
        (LIKE + "l2.cycles = 2", "l2.cycles is 2, but must be at least l1d.cycles"),
        (LIKE + "trap_cycles = 10", "trap_cycles is 10, but must be at least costs.entry_code"),
        ('like = "zen4"\nl3.kib = 64', "l3.kib is 64, but must be at least l2.kib"),
        (LIKE + "l3.ways = 131072", "l3.ways is 131072, and the limit is"),
        (LIKE + "ghz = true", "ghz: Input should be a valid number"),
        (LIKE + "l2 = { kib = 256, KIB = 128 }", "differ only in case"),
        (LIKE + 'cpu = "max -drive x"', "cpu: String should match"),
    ],
)
def test_a_bad_machine_is_explained(tmp_path, text, complaint):
    with pytest.raises(FlexlabError, match=complaint):
        written(tmp_path, text)
