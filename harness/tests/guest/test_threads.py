"""FlexSC-Threads: its C suite, its launcher and its costs."""

import json
import re
import statistics
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

import guests
import pytest
from debian import unpacked
from suites import ON_USER_ENGINE, find
from test_guest_suites import DEBUG_SIZES, InstructionClock

from flexlab.backends.base import Spec
from flexlab.backends.qemu import Tcg
from flexlab.build import toolchain

ADAPTIVE = ["env", "FLEXSC_ENGINE=kernel", *guests.ADAPTIVE]
PRELOADED = ["env", "FLEXSC_ENGINE=kernel", *guests.PRELOADED]


@dataclass(frozen=True)
class Setting:
    cores: int
    variables: tuple = ()

    def __str__(self):
        return "-".join([f"{self.cores}cores", *self.variables])


SETTINGS = [
    Setting(1, ("FLEXSC_TLS=ldt",)),
    Setting(1, ("FLEXSC_PARK=0",)),
    Setting(2),
    Setting(2, ("FLEXSC_CORES=1",)),
    Setting(4),
    Setting(4, ("FLEXSC_PARK=0", "FLEXSC_CORES=3-0")),
]
WITH_LDT = ["env", "FLEXSC_TLS=ldt", *PRELOADED]
QUICK = {"release": [SETTINGS[0], SETTINGS[2]], "debug": [], "sanitized": []}


def pytest_generate_tests(metafunc):
    if metafunc.function is test_suite:
        quick = QUICK[metafunc.config.getoption("--guest")]
        cases = [
            pytest.param(
                setting,
                name,
                id=f"{setting}-{name}",
                marks=[] if setting in quick else [pytest.mark.long],
            )
            for setting in SETTINGS
            for name in find("TEST", threads=True) + find("TEST_KERNEL", threads=True)
        ]
        metafunc.parametrize(("setting", "name"), cases)


def run(machine, name, *variables, timeout=120):
    argv = ["env", *variables, *PRELOADED, "test-threads", name.split("/")[-1]]
    result = machine.run(*argv, check=False, timeout=timeout)
    assert result.status == 0, result.stderr


@pytest.mark.kernel
def test_suite(pool, debug_kernel, setting, name):
    (machine,) = pool.get(Spec(setting.cores))
    sizes = [*DEBUG_SIZES, "THREADS=100"] if debug_kernel else []
    run(machine, name, *setting.variables, *sizes, timeout=900 if debug_kernel else 120)


@pytest.mark.parametrize("name", find("TEST_ADAPTIVE", threads=True))
def test_with_the_defaults(machine, name):
    result = machine.run(*ADAPTIVE, "test-threads", name.split("/")[-1], check=False, timeout=120)
    assert result.status == 0, result.stderr


class SlowInstructionClock(Tcg):
    """An instruction takes 4 ns, whatever the host does, so the first trial comes soon."""

    accelerator: ClassVar[list[str]] = ["-icount", "shift=2,sleep=off", "-cpu", "Nehalem"]


@pytest.fixture(scope="module")
def steady(guest):
    with SlowInstructionClock(guest).boot(Spec()) as machine:
        yield machine
        machine.check_kernel_log()


@pytest.mark.parametrize("engine", [[], ON_USER_ENGINE], ids=["kernel", "user"])
@pytest.mark.parametrize("name", find("TEST_STEADY", threads=True))
def test_the_policies_on_a_steady_clock(steady, name, engine):
    steady.run(*engine, *ADAPTIVE, "test-threads", name.split("/")[-1], timeout=300)


@pytest.mark.parametrize(
    ("cores", "first", "seeds"),
    [
        (1, 1, 10),
        (2, 11, 10),
        pytest.param(1, 1000, 1000, marks=pytest.mark.long, id="1-many_seeds"),
        pytest.param(2, 2000, 1000, marks=pytest.mark.long, id="2-many_seeds"),
    ],
)
def test_random_steps_give_the_same_results_as_on_nptl(pool, tmp_path, cores, first, seeds):
    (machine,) = pool.get(Spec(cores))
    source, program = Path(__file__).parents[1] / "programs/thread_mix.c", tmp_path / "mix"
    toolchain.run("gcc", "-O2", "-D_GNU_SOURCE", "-pthread", source, "-o", program)
    machine.put("/tmp/mix", program.read_bytes(), mode=0o755)

    def play(*launcher):
        machine.put("/tmp/stats", b"", mode=0o666)
        argv = [*launcher, "/tmp/mix", str(first), str(seeds)]
        return machine.run(*argv, timeout=120 + 5 * seeds).stdout.splitlines()

    on_nptl = play()
    assert [line for line in on_nptl if "status" not in line] == on_nptl
    assert len(on_nptl) == seeds
    for launcher in (PRELOADED, ADAPTIVE):
        assert play(*launcher) == on_nptl
        lines = [json.loads(line) for line in machine.read("/tmp/stats").splitlines()]
        for count in ("posted_calls", "trips_home"):
            assert sum(line[count] for line in lines) >= 10 * seeds


@pytest.mark.parametrize(
    ("launcher", "note"), [("flexsc-threads", ""), ("flexsc-sockets", " (from a loan)")]
)
def test_the_trace_shows_what_a_launcher_serves(machine, tmp_path, launcher, note):
    source, program = Path(__file__).parents[1] / "programs/echo_thread.c", tmp_path / "echo"
    toolchain.run("gcc", "-pthread", source, "-o", program)
    machine.put("/tmp/echo", program.read_bytes(), mode=0o755)
    machine.put("/tmp/trace", b"")
    machine.run(*PRELOADED[:-1], "FLEXSC_TRACE=/tmp/trace", launcher, "/tmp/echo")
    reads = re.findall(r"] read\(\d+, 0x\w+, \d+\) = \d+(.*)", machine.read("/tmp/trace"))
    assert reads.count(note) >= 20


@pytest.mark.parametrize("launcher", ["flexsc-threads", "flexsc-sockets"])
def test_a_program_built_with_asan_runs(machine, tmp_path, launcher):
    source, program = Path(__file__).parents[1] / "programs/echo_thread.c", tmp_path / "echo"
    toolchain.run("gcc", "-fsanitize=address", "-pthread", source, "-o", program)
    machine.put("/tmp/echo", program.read_bytes(), mode=0o755)
    machine.put("/tmp/stats", b"", mode=0o666)
    machine.run(*PRELOADED[:-1], launcher, "/tmp/echo")
    lines = [json.loads(line) for line in machine.read("/tmp/stats").splitlines()]
    assert max(line["posted_calls"] for line in lines) >= 100


def test_a_process_that_is_killed_leaves_its_statistics(machine):
    machine.put("/tmp/stats", b"", mode=0o666)
    machine.run(*ADAPTIVE, "sh", "-c", "true & wait; kill -9 $$", check=False)
    killed, child = (json.loads(line) for line in machine.read("/tmp/stats").splitlines())
    assert (killed["exited"], killed["reason"]) == (False, "it has one thread")
    assert "exited" not in child


class TcgWithFsgsbase(Tcg):
    """XSAVE also makes the signal frames larger, which an eviction has to copy."""

    accelerator: ClassVar[list[str]] = [
        "-accel",
        "tcg",
        "-cpu",
        "Nehalem,+fsgsbase,+xsave,+xsaveopt,+avx",
    ]


def test_on_a_newer_cpu(guest):
    with TcgWithFsgsbase(guest).boot(Spec()) as machine:
        run(machine, "waits_and_switches_do_not_sleep_in_the_kernel", "FLEXSC_TLS=fsgsbase")
        run(machine, "state_survives_switches_steals_and_evictions")
        machine.check_kernel_log()


@pytest.mark.long
def test_a_hundred_thousand_threads(pool):
    (machine,) = pool.get(Spec(2))
    run(machine, "detached_threads_come_and_go", "THREADS=100000", timeout=3600)


def test_the_suite_fails_on_nptl(machine):
    for name in find("TEST", threads=True)[:3]:
        result = machine.run("timeout", "20", "test-threads", name.split("/")[1], check=False)
        assert result.status != 0


def test_the_launcher_passes_everything_on(machine):
    script = 'cat; echo "$0 $1"; threadbench yield 10000 >/dev/null; exit 7'
    command = "echo in | FLEXSC_STATS=stats flexsc-threads -- sh -c \"$0\" -a 'b c'; echo $?"
    output = machine.run("sh", "-c", f"cd /tmp; rm -f stats; {command}; cat stats", script).stdout
    assert output.splitlines()[:3] == ["in", "-a b c", "7"]
    assert max(json.loads(line)["switches"] for line in output.splitlines()[3:]) >= 200


@pytest.mark.parametrize(
    ("command", "status", "complaint"),
    [
        ("head -c 100 /bin/true >short; chmod +x short; flexsc-threads ./short", 126, "cut short"),
        ("printf '#!\\necho ran >&2' >s; chmod +x s; flexsc-threads ./s", 0, "ran"),
        ("flexsc-threads absent", 127, "absent: command not found"),
        ("flexsc-threads /etc/passwd", 126, "Permission denied"),
        ("flexsc-threads", 2, "usage"),
        ("FLEXSC_PAGES=x flexsc-threads true", 126, 'FLEXSC_PAGES is "x"'),
        ("FLEXSC_CORES=9 flexsc-threads true", 126, "FLEXSC_CORES"),
        ("FLEXSC_MIN_BATCH=-1 flexsc-threads true", 126, "a number from 0 to 64"),
        ("FLEXSC_TLS=fsgsbase flexsc-threads true", 126, "does not have it"),
        ("FLEXSC_STATS=/absent/x flexsc-threads true", 0, "cannot write the FLEXSC_STATS file"),
    ],
)
def test_what_cannot_work_gets_one_message(machine, command, status, complaint):
    if "fsgsbase" in command and "fsgsbase" in machine.read("/proc/cpuinfo"):
        pytest.skip("this CPU has FSGSBASE")
    result = machine.run("sh", "-c", f"cd /tmp; {command}", check=False)
    assert result.status == status
    assert complaint in result.stderr
    assert len(result.stderr.splitlines()) == 1


def check_runs_plainly(machine, argv, reason):
    """`argv` has the launcher in it. The reason is given once, and is in the statistics."""
    machine.put("/tmp/stats", b"", mode=0o666)
    result = machine.run("env", "FLEXSC_STATS=/tmp/stats", *argv)
    (message,) = result.stderr.splitlines()
    assert "running without FlexSC" in message
    assert reason in message
    assert reason in json.loads(machine.read("/tmp/stats").splitlines()[-1])["reason"]

    required = machine.run("env", "FLEXSC_REQUIRE=1", *argv, check=False)
    assert (required.status, required.stdout) == (126, "")
    assert reason in required.stderr
    return result


@pytest.mark.parametrize("launcher", ["flexsc-threads", "flexsc-sockets"])
@pytest.mark.parametrize(
    ("command", "reason"),
    [
        ("ldconfig -V", "statically linked"),
        ("/tmp/script", "statically linked"),
        ("mount -V", "set-uid"),
        ("/tmp/other_libc", "not glibc"),
    ],
)
def test_a_program_that_takes_no_library_runs_plainly(machine, launcher, command, reason):
    machine.put("/tmp/script", b"#!/sbin/ldconfig -V\n", mode=0o755)
    other = "sed s/ld-linux-x86-64/ld-other-x86-64/ /bin/true >$0; chmod +x $0; "
    other += "ln -sf ld-linux-x86-64.so.2 /lib64/ld-other-x86-64.so.2"
    machine.run("sh", "-ec", other, "/tmp/other_libc")
    check_runs_plainly(machine, [launcher, *command.split()], reason)


@pytest.mark.parametrize("launcher", ["flexsc-threads", "flexsc-sockets"])
def test_a_child_with_musl_loads_the_library_that_it_inherits(machine, tmp_path, launcher):
    musl = unpacked("bookworm", "musl") / "lib/x86_64-linux-musl/libc.so"
    machine.put("/tmp/musl", musl.read_bytes(), mode=0o755)
    (tmp_path / "seven.c").write_text('void _start(void) { asm("syscall" :: "a"(231), "D"(7)); }')
    flags = ["-nostdlib", "-pie", "-Wl,--dynamic-linker=/tmp/musl"]
    toolchain.run("gcc", *flags, tmp_path / "seven.c", "-o", tmp_path / "seven")
    machine.put("/tmp/seven", (tmp_path / "seven").read_bytes(), mode=0o755)
    argv = [launcher, "env", "/tmp/seven"]
    assert machine.run(*argv, check=False).status == 7


DENY_WRITE_EXECUTE = (
    "import ctypes, os, sys; ctypes.CDLL(None).prctl(65, 1, 0, 0, 0); "
    "os.execvp(sys.argv[1], sys.argv[1:])"
)


@pytest.mark.parametrize(
    ("words", "reason"),
    [
        (["filtered", "-232", "flexsc-threads"], "seccomp"),
        (["python3.11", "-c", DENY_WRITE_EXECUTE, "flexsc-threads"], "writable and executable"),
        (["LD_PRELOAD=libflexsc-threads.so"], "glibc.pthread.rseq=0"),
    ],
    ids=["seccomp", "mdwe", "by_hand"],
)
def test_a_process_that_cannot_have_carriers_runs_plainly(machine, words, reason):
    assert check_runs_plainly(machine, [*words, "threadbench", "yield", "10"], reason).stdout


def test_a_libc_that_cannot_be_rewritten_runs_plainly(machine):
    # In place of one call, a `syscall` that is a jump's target and has a `ret` after it.
    getppid, cramped = r"\xb8\x6e\x00\x00\x00\x0f\x05\xc3", r"\x6a\x6e\x58\xeb\x00\x0f\x05\xc3"
    machine.run(
        *("sh", "-c", 'mkdir -p /tmp/libc && LC_ALL=C sed "$0" "$1" >/tmp/libc/libc.so.6'),
        *(f"s/{getppid}/{cramped}/", "/lib/x86_64-linux-gnu/libc.so.6"),
    )
    machine.run("env", "LD_LIBRARY_PATH=/tmp/libc", "sh", "-c", "test $PPID -gt 0")
    argv = ["LD_LIBRARY_PATH=/tmp/libc", "flexsc-threads", "echo", "ran"]
    result = check_runs_plainly(machine, argv, "no room for a jump")
    assert result.stdout == "ran\n"
    assert "cannot rewrite /tmp/libc/libc.so.6" in result.stderr


def threadbench(machine, *arguments, within=(), preloaded=PRELOADED):
    """Natively, and then preloaded."""
    figures = []
    for launcher in ([], preloaded):
        output = machine.run(*within, *launcher, "threadbench", *arguments).stdout
        figures += json.loads(output).values()
    print(arguments, figures)
    return figures


def test_a_switch_takes_under_230_instructions(guest):
    """The kernel's count is no reference: it moves by 5% with how the two threads' turns fall."""
    with InstructionClock(guest).boot(Spec()) as machine:
        kernel, user = threadbench(machine, "yield", "100000", preloaded=WITH_LDT)
    assert user < 230
    assert kernel > 1500


def test_making_a_thread_takes_under_a_third_more_instructions(guest):
    with InstructionClock(guest).boot(Spec()) as machine:
        runs = [threadbench(machine, "create", "2000", preloaded=ADAPTIVE) for _ in range(5)]
    # One run's ratio is anywhere from 1.18 to 1.25.
    native, preloaded = map(statistics.median, zip(*runs, strict=True))
    assert preloaded < 1.3 * native


def test_an_idle_thread_takes_under_4_kb_more(machine):
    enter = (
        "cd /sys/fs/cgroup; echo +memory >cgroup.subtree_control; "
        'mkdir $$; echo $$ >$$/cgroup.procs; exec "$@"'
    )
    native, preloaded = threadbench(machine, "idle", "1000", within=["sh", "-c", enter, "sh"])
    assert native > 16384
    assert preloaded - native < 4096
    assert json.loads(machine.read("/tmp/stats").splitlines()[-1])["switches"] >= 1000
