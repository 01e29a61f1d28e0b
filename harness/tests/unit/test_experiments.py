"""Experiment files, good and bad. No guest is needed."""

from collections import Counter
from contextlib import nullcontext
from importlib.metadata import version
from types import SimpleNamespace

import pytest

from flexlab.abilities import RELEASED, Abilities
from flexlab.analysis import ranges
from flexlab.backends import BACKENDS
from flexlab.backends.base import Spec
from flexlab.errors import FlexlabError
from flexlab.model import hardware
from flexlab.model.experiment import shipped
from flexlab.run import catalogue
from flexlab.run.measure import Machines
from flexlab.run.plan import runs_of
from flexlab.workloads.base import Trial, syscall_cores

GOOD = 'workload = "null-call"\nvariants = ["sync", "flexsc"]\n[sweeps]\nbatch = [1, 64]\n'


def resolve(tmp_path, text):
    path = tmp_path / "mine.toml"
    path.write_bytes(text if isinstance(text, bytes) else text.encode())
    return catalogue.resolve([str(path)])[0]


@pytest.mark.parametrize("name", shipped())
def test_shipped_profiles_follow_the_rules(name):
    (experiment,) = catalogue.resolve([name])
    quick, full = (experiment.points(experiment.profile(name)) for name in ("quick", "full"))
    assert experiment.id == name
    for backend in experiment.backends or BACKENDS:
        repeats = catalogue.form_on(experiment, backend).profile("full").repeats
        assert repeats >= 5 or BACKENDS[backend].abilities.runs_once
    assert all(point in full for point in quick)

    headline = {"cores": min(p["cores"] for p in full), "mitigations": "off"}
    for key, value in [("batch", 64), ("concurrency", 256)]:
        if any(point.get(key) == value for point in full):
            headline[key] = value
    assert any(headline.items() <= point.items() for point in quick)


def test_the_reference_run_has_every_curve_of_throughput_whole():
    curves = 0
    for name in ("atc11-fig5", "atc11-fig7", "atc11-fig9", "osdi10-fig11", "osdi10-fig14"):
        form = catalogue.form_on(*catalogue.resolve([name]), "cyclesim")
        profile = form.profile("reference")
        assert {form.variants[0], "flexsc", "flexsc-paper"} <= {
            *(profile.variants or form.variants)
        }
        points = Counter(p["cores"] for p in form.points(profile) if p["mitigations"] == "off")
        assert min(points[cores] for cores in form.sweeps.cores) >= 5
        curves += 2 * len(form.sweeps.cores)
    assert curves >= 22
    everything = set(catalogue.all_for("cyclesim", has_client=True))
    assert shipped().keys() - everything == {"osdi10-tab2", "stock-jetty", "stock-varnish"}
    papers = set(catalogue.all_for("cyclesim", has_client=True, published=True))
    assert {"osdi10-fig11", "atc11-fig8", "trios14-recv"} < papers < everything - {"peers-http"}


def test_the_reference_run_has_every_point_that_a_claim_needs():
    lacking = set()
    for each in catalogue.resolve(catalogue.all_for("cyclesim", True, published=True)):
        form = catalogue.form_on(each, "cyclesim")
        points = form.points(form.profile("reference"))
        needed = (point for claim in form.claims for point in ranges.domain(form, claim))
        lacking |= {form.id for point in needed if point not in points}
    # Its claim is of every point, so one core refutes it.
    assert lacking == {"osdi10-bind"}


def test_papers_can_stand_among_other_names():
    names = catalogue.expanded(["peers-http", "Papers"], "cyclesim", has_client=True)
    assert names == ["peers-http", *catalogue.all_for("cyclesim", True, published=True)]


@pytest.mark.parametrize(
    ("variant", "cores", "has_client", "has_one_loop", "expected"),
    [
        ("flexsc-paper", 1, True, False, []),
        ("flexsc-paper", 2, True, True, [1, 0]),
        ("flexsc-paper", 4, True, False, [3, 2, 1, 0]),
        ("flexsc-paper", 4, True, True, [3, 2, 1]),
        ("flexsc-paper", 2, False, True, [1]),
        ("flexsc", 2, True, True, [1]),
    ],
)
def test_the_published_design_leaves_no_core_of_a_server_without_work(
    variant, cores, has_client, has_one_loop, expected
):
    server = SimpleNamespace(cpus=range(cores), spec=Spec(cores, has_client=has_client))
    assert syscall_cores(Trial(variant, {}, 1, server, server), has_one_loop) == expected


def test_list_shows_every_experiment(flexlab):
    listing = flexlab("list").stdout
    assert all(name in listing for name in shipped())
    assert "tcg, kvm" in listing


def test_spelling_and_line_ends_do_not_matter(tmp_path):
    odd = "\ufeff" + GOOD.upper().replace("\n", "\r\n")
    assert resolve(tmp_path, odd) == resolve(tmp_path, GOOD)


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("", "workload: Field required"),
        ("workload = ", "not valid TOML"),
        (GOOD.encode("utf-16"), "not UTF-8"),
        pytest.param("a = " + "[" * 5000 + "]" * 5000, "nested more than", id="deep arrays"),
        pytest.param("title" + ".a" * 5000 + " = 1", "nested more than", id="deep keys"),
        pytest.param("format = " + "9" * 5000, "not valid TOML", id="long number"),
        ("format = 2\n" + GOOD, "has format 2"),
        ('id = "../up"\n' + GOOD, "id: String should match"),
        (GOOD.replace("null-call", "nullcall"), "Did you mean 'null-call'"),
        (GOOD.replace('"flexsc"', '"flexcs"'), "Did you mean 'flexsc'"),
        (GOOD.replace('"flexsc"', '"SYNC"'), "listed twice"),
        (GOOD.replace("batch", "bacth"), "Did you mean 'batch'"),
        (GOOD.replace("batch", "concurrency"), "needs a sweep of batch"),
        (GOOD + "concurrency = 1", "no parameter concurrency"),
        (GOOD.replace("64", "0"), "sweeps.batch.1: Input should be greater"),
        (GOOD.replace("64", "true"), "valid integer"),
        (GOOD.replace("1, 64", ""), "at least 1 item"),
        (GOOD + "[on.gem6]", "Did you mean 'gem5'"),
        (GOOD + "[on.gem5]\ntitel = 'x'", "Did you mean 'title'"),
        (GOOD + "[settings]\nspin = 1", "settings: unknown key 'spin'"),
        (GOOD + "[profiles.quick]\nrepeats = 9999\nseconds = 1", "the limit is 10000"),
        (GOOD + "[profiles.quick]\nrepeats = 1\nseconds = nan", "seconds"),
    ],
)
def test_a_bad_file_gets_an_error_that_names_the_cause(tmp_path, text, complaint):
    with pytest.raises(FlexlabError, match=complaint) as error:
        resolve(tmp_path, text)
    assert "mine.toml" in str(error.value)


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        (["atc11-fig55"], "Did you mean 'atc11-fig5'"),
        (["absent.toml"], "no experiment file"),
        (["atc11-fig5", "--profile", "fast"], "unknown profile 'fast'"),
    ],
)
def test_a_bad_command_writes_nothing(flexlab, tmp_path, arguments, complaint):
    result = flexlab("run", *arguments)
    assert result.returncode == 1
    assert complaint in result.stderr
    assert not list(tmp_path.iterdir())


def test_a_profile_of_one_backend_is_known_there(flexlab, monkeypatch):
    monkeypatch.delenv("GEM5", raising=False)
    command = ["run", "atc11-fig5", "--profile", "goals", "--backend"]
    assert "there is no gem5" in flexlab(*command, "gem5").stderr
    assert "unknown profile 'goals'" in flexlab(*command, "tcg").stderr


def test_a_backend_can_have_its_own_keys(tmp_path):
    experiment = resolve(tmp_path, GOOD + "[on.gem5]\nprofiles.quick = { seconds = 0.5 }\n")
    assert experiment.for_backend("tcg", RELEASED["tcg"]) == experiment
    changed, usual = (
        experiment.for_backend("gem5", RELEASED["gem5"]).profile("quick"),
        experiment.profile("quick"),
    )
    assert (changed.seconds, changed.repeats) == (0.5, usual.repeats)


def test_a_kind_of_backend_can_have_its_own_keys(tmp_path):
    tables = "[on.cycles]\ntitle = 'any'\nnotes = ['any']\n[on.gem5]\ntitle = 'own'\n"
    experiment = resolve(tmp_path, GOOD + tables)
    own = experiment.for_backend("gem5", RELEASED["gem5"])
    other = experiment.for_backend("other", Abilities("modelled", counts_cycles=True))
    assert (own.title, own.notes, other.title) == ("own", ["any"], "any")
    assert experiment.for_backend("cachesim", RELEASED["cachesim"]) == experiment


CLAIM = '[[claims]]\ntext = "Faster."\nvariants = ["flexsc"]\nlow = 1\n'


@pytest.mark.parametrize(
    ("text", "warning"),
    [
        ("[figure]\nmetrics = ['ops_per_sec']", "'ops_per_sec'. Did you mean 'ops_per_s'?"),
        ("[on.cycles.figure]\nmetrics = ['cycle_per_op']", "Did you mean 'cycles_per_op'?"),
        (CLAIM + "metric = 'ops_per_sec'", "claims: unknown metric 'ops_per_sec'"),
        ("[figure]\nx = 'concurrency'", "'concurrency' is not swept. Did you mean 'batch'?"),
        ("[figure]\nbest_of = 'threads'", "figure.best_of: 'threads' is not swept"),
        (CLAIM + "metric = 'ops'\nwhere.batch = 32", "no point: batch takes only 1, 64"),
        (CLAIM + "metric = 'ops'\nwhere.rate = 32", "no point: rate is not swept"),
        ("mitigations = 'on'\n" + CLAIM + "metric = 'ops'", "mitigations takes only on"),
    ],
)
def test_a_likely_slip_gets_one_warning_and_still_loads(tmp_path, capsys, text, warning):
    assert resolve(tmp_path, GOOD + text).id == "mine"
    (line,) = capsys.readouterr().err.splitlines()
    assert warning in line
    assert "mine.toml" in line


def test_no_shipped_experiment_gets_a_warning(capsys):
    catalogue.resolve(list(shipped()))
    assert not capsys.readouterr().err


@pytest.mark.parametrize(
    ("name", "wanted"), [("My Test", "my-test"), ("débit", "debit"), ("test (1)", "test-1")]
)
def test_any_file_name_gives_an_id(tmp_path, name, wanted):
    (path := tmp_path / f"{name}.toml").write_text(GOOD)
    assert catalogue.resolve([str(path)])[0].id == wanted


def test_a_file_name_without_a_usable_letter_is_blamed(tmp_path):
    (path := tmp_path / "試験.toml").write_text(GOOD)
    with pytest.raises(FlexlabError, match="the file's name gives no id"):
        catalogue.resolve([str(path)])


@pytest.mark.parametrize(
    ("name", "edit", "wanted"),
    [
        ("mine", "", "osdi10-fig9"),
        ("mine", "\n[on.tcg]\ntitle = 'x'", "mine"),
        ("osdi10-fig9", "\n[on.tcg]\ntitle = 'x'", "osdi10-fig9-edited"),
    ],
)
def test_only_a_true_copy_keeps_a_shipped_id(tmp_path, name, edit, wanted):
    text = shipped()["osdi10-fig9"].read_text()
    named = text if 'id = "osdi10-fig9"' in text else f'id = "osdi10-fig9"\n{text}'
    (path := tmp_path / f"{name}.toml").write_text(named + edit)
    assert catalogue.resolve([str(path)])[0].id == wanted


def test_a_clock_in_mhz_is_refused(tmp_path):
    (path := tmp_path / "m.toml").write_text('like = "nehalem"\nghz = 2300')
    with pytest.raises(FlexlabError, match="ghz: Input should be less"):
        hardware.load(str(path))


@pytest.mark.parametrize("name", ["atc11-fig5", "atc11-tab1"])
def test_guests_are_reused_only_for_the_same_whole_spec(name):
    class Recording:
        def boot_pair(self, server, client):
            return nullcontext((server, client))

    machines, backend = Machines(), Recording()
    runs = runs_of(*catalogue.resolve([name]), "quick", BACKENDS["kvm"])
    given = [(run, machines.get(run, backend)[0].memory_mb) for run in runs]
    assert all(mb == run.workload.memory_mb_at_speed(run.params) for run, mb in given)
    assert max(mb for _, mb in given) > 1024


SERVER = 'workload = "nginx"\nvariants = "epoll"\n[sweeps]\nconcurrency = 4\n'
OWN = 'workload = "server"\nvariants = "sync"\nsettings = { port = 1, command = "a", load = "b" }\n'


@pytest.mark.parametrize(
    ("text", "backend", "complaint"),
    [
        (SERVER + "throttle = ['on', 'off']", "tcg", "sweeps.throttle needs the backend cyclesim"),
        (SERVER + "sharing = 'client'", "cyclesim", "sweeps.sharing needs the backend host"),
        (SERVER + "machine = 'nehalem-256k'", "kvm", "sweeps.machine needs the backend cachesim"),
        (SERVER + "machine.trap_cycles = [200, 300]", "gem5", "has no effect on gem5"),
        (SERVER + "machine.l2.cycles = [9, 20]", "cachesim", "has no effect on cachesim"),
        (SERVER + "machine.trap_cylces = 1", "cyclesim", "Did you mean 'trap_cycles'"),
        (SERVER + "machine.l1x.kib = 1", "cyclesim", "unknown key 'l1x'"),
        (SERVER + "machine.l1i.ways = [4, 7]", "cyclesim", "no whole number"),
        (SERVER + "machine = 'nehalam'", "cyclesim", "Did you mean 'nehalem'"),
        (GOOD + "throttle = 'on'", "cyclesim", "throttle is for servers"),
        (
            SERVER.replace("nginx", "apache").replace("epoll", "sync") + "pages = [1, 2]",
            "tcg",
            "pages can have no effect",
        ),
        (OWN + "sweeps.concurrency = [1, 2]", "tcg", "sweeps.concurrency can have no effect"),
        (GOOD.replace('"flexsc"', '"io_uring"') + "[settings]\nspin_us = 9", "tcg", "spin_us can"),
    ],
)
def test_what_could_have_no_effect_is_an_error(tmp_path, text, backend, complaint):
    with pytest.raises(FlexlabError, match=complaint):
        runs_of(resolve(tmp_path, text), "quick", BACKENDS[backend])


@pytest.mark.parametrize(
    "option", ["--functions", "--jobs=2", "--limit=1", "--machine=nehalem-256k"]
)
def test_an_option_that_the_backend_would_ignore_is_an_error(flexlab, option):
    result = flexlab("run", "atc11-fig7", "--backend", "tcg", option)
    assert f"{option.partition('=')[0]} needs a simulator" in result.stderr


def test_a_point_can_choose_and_change_its_machine(tmp_path):
    (tmp_path / "Slow.toml").write_text('like = "nehalem"\nmemory_cycles = 999')
    sweeps = 'machine = ["nehalem", "Slow.toml"]\n"machine.l1i.kib" = 64\n"machine.ghz" = 3.5\n'
    runs = runs_of(
        resolve(tmp_path, SERVER + sweeps + "throttle = 'on'"), "quick", BACKENDS["cyclesim"]
    )
    machines = [
        (run.hardware.memory_cycles, run.hardware.l1i.kib, run.hardware.ghz) for run in runs
    ]
    assert machines == [(hardware.load().memory_cycles, 64, 3.5), (999, 64, 3.5)]
    assert all(run.specs[0].throttled for run in runs)


@pytest.mark.parametrize(
    ("text", "backend", "runs"), [(SERVER, "cyclesim", 1), (OWN, "cyclesim", 2), (OWN, "gem5", 1)]
)
def test_only_what_is_known_to_repeat_is_simulated_once(tmp_path, text, backend, runs):
    assert len(runs_of(resolve(tmp_path, text), "quick", BACKENDS[backend])) == runs


def test_the_version_is_printed(flexlab):
    assert flexlab("--version").stdout == f"flexlab {version('flexlab')}\n"
