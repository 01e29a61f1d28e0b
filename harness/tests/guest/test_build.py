"""The build cache, the patch series, and libflexsc as a user installs it."""

import errno
import os
import py_compile
import re
import subprocess
import sys

import pytest

from flexlab.build import apt, build_guest, cache, commands, kernel_source, series, toolchain
from flexlab.errors import FlexlabError
from flexlab.paths import USERSPACE


def shell(script, cwd, **environment):
    return subprocess.run(
        ["sh", "-ec", script],
        cwd=cwd,
        env=os.environ | environment,
        check=True,
        text=True,
        stdout=subprocess.PIPE,
    ).stdout


def test_an_unchanged_guest_is_not_rebuilt(guest):
    with cache.without_building():
        assert build_guest(guest.flavour) == guest


def test_keys_follow_contents_and_not_places_or_times(tmp_path):
    for name in "ab":
        (tmp_path / name).mkdir()
        (tmp_path / name / "file").write_text("same")
    assert cache.key(tmp_path / "a") == cache.key(tmp_path / "b")
    (tmp_path / "b/file").write_text("else")
    assert cache.key(tmp_path / "a") != cache.key(tmp_path / "b")


def test_compiling_a_script_as_pip_does_leaves_its_key_alone(tmp_path):
    (tmp_path / "script.py").write_text("pass\n")
    before = cache.key(tmp_path)
    py_compile.compile(tmp_path / "script.py", tmp_path / "__pycache__/script.pyc", doraise=True)
    assert cache.key(tmp_path) == before


def test_an_interrupted_build_never_passes_for_finished(tmp_path, monkeypatch):
    def interrupted(out):
        (out / "half").touch()
        raise KeyboardInterrupt

    monkeypatch.setenv("FLEXLAB_CACHE", str(tmp_path))
    with pytest.raises(KeyboardInterrupt):
        cache.artefact("thing", "key", interrupted)
    built = cache.artefact("thing", "key", lambda out: (out / "whole").touch())
    assert [path.name for path in built.iterdir()] == ["whole"]


@pytest.mark.parametrize(
    ("makefile", "complaint"),
    [
        ("all:\n", "not a Linux source tree"),
        ("VERSION = 6\nPATCHLEVEL = 1\n", "is Linux 6.1, but"),
        ("VERSION = 6\nPATCHLEVEL = 12\nSUBLEVEL = 110\n", "is Linux 6.12.110, but"),
        ("VERSION = 6\nPATCHLEVEL = 13\nSUBLEVEL = 0\n", f"Linux {series.FITS} are known to fit"),
    ],
)
def test_a_wrong_kernel_is_refused_and_not_remembered(flexlab, tmp_path, makefile, complaint):
    chosen = kernel_source.chosen()
    (tmp_path / "Makefile").write_text(makefile)
    assert complaint in flexlab("build", "--kernel", tmp_path).stderr
    assert kernel_source.chosen() == chosen


def test_a_users_tree_is_patched_in_a_copy(guest, tmp_path, monkeypatch):
    debian = kernel_source.KernelSource.at(kernel_source.chosen())
    tree = tmp_path / "my linux"
    series.copy_originals(debian.original, tree)
    (tree / "Makefile").write_text("VERSION = 6\nPATCHLEVEL = 12\nSUBLEVEL = 122\n")
    monkeypatch.setenv("FLEXLAB_CACHE", str(tmp_path / "cache"))

    for edit in ("/* one */\n", "/* two */\n"):
        with (tree / "kernel/exit.c").open("a") as file:
            file.write(edit)
        source = kernel_source.KernelSource.at(tree)
        source.unpack()
        source.patch()
        patched = (source.tree / "kernel/exit.c").read_text()
        assert patched.endswith(edit)
        assert patched.count("flexsc_exit") == 1
    assert "flexsc" not in (tree / "kernel/exit.c").read_text()

    (tree / "kernel/exit.c").write_text("rewritten\n")
    with pytest.raises(FlexlabError, match="1-flexsc does not apply"):
        source.patch()


@pytest.fixture
def small_linux(guest, tmp_path):
    """Only the files that the series changes, under the name of a release yet to come."""
    tree = tmp_path / "linux"
    series.copy_originals(kernel_source.KernelSource.at(kernel_source.chosen()).original, tree)
    (tree / "Makefile").write_text("VERSION = 6\nPATCHLEVEL = 12\nSUBLEVEL = 999\n")
    return tree


def test_a_later_release_fits_though_its_lines_have_moved(small_linux):
    before = series.patched_files(small_linux.joinpath)["net/socket.c"]
    path, moved = small_linux / "net/socket.c", b"\n" * 40
    mark = b"int __sys_bind_socket("
    path.write_bytes(path.read_bytes().replace(mark, moved + mark))
    after = series.patched_files(kernel_source.KernelSource.at(small_linux).original)
    assert after["net/socket.c"] == before.replace(mark, moved + mark) != before


def test_each_hunk_fits_in_one_place_only(small_linux):
    """Even without fuzz, patch takes the nearest match, which may be in another function."""
    for done, part in enumerate(series.parts()):
        files = series.patched_files(small_linux.joinpath, done)
        for diff in (part / "hooks.patch").read_text().split("\n--- a/")[1:]:
            header, *hunks = re.split(r"(?m)^@@ .*\n", diff)
            text = "\n" + files[header.split()[0]].decode()
            for hunk in hunks:
                old = "".join(re.findall(r"(?m)^[ -](.*\n)", hunk))
                assert text.count(f"\n{old}") == 1, f"{part.name}: {header}{hunk}"


@pytest.mark.parametrize("packed", [False, True])
@pytest.mark.parametrize("fault", ["needs fuzz", "lacks a file"])
def test_a_release_that_the_series_does_not_fit_is_refused(
    small_linux, tmp_path, monkeypatch, fault, packed
):
    monkeypatch.setenv("FLEXLAB_CACHE", str(tmp_path / "cache"))
    path = small_linux / "net/socket.c"
    if fault == "needs fuzz":
        path.write_text(path.read_text().replace("#include <linux/mm.h>\n", "/* gone */\n"))
    else:
        path.unlink()
    shell("tar -cf linux.tar linux", tmp_path)

    with pytest.raises(FlexlabError) as refusal:
        kernel_source.KernelSource.at(tmp_path / "linux.tar" if packed else small_linux).unpack()
    for words in ("does not apply to this Linux 6.12.999", series.FITS, "KERNEL=", "net/socket.c"):
        assert words in str(refusal.value)
    assert not list(tmp_path.glob("cache/work/*/tree"))


def test_the_exported_series_applies_with_git_am(guest, flexlab, tmp_path):
    source = kernel_source.KernelSource.at(kernel_source.chosen())
    patches = flexlab("patches", "--out", "patches").stdout.splitlines()
    tree = tmp_path / "linux"
    series.copy_originals(source.original, tree)
    git = "git -c user.name=test -c user.email=test@example.invalid"
    shell(f"git init -q; git add .; {git} commit -qm base", tree)
    # No patch knows of a later one's feature, but for the header that gives out all the numbers.
    features = ["flexsc_register", "carrier", "loan", "net_plug", "testbed"]
    for done, patch in enumerate(patches, 1):
        shell(f"{git} am '{patch}'", tree)
        code = shell("git show -U0 --format= -- . ':!include/uapi/linux/flexsc.h'", tree).lower()
        assert features[done - 1] in code
        assert [later for later in features[done:] if later in code] == []

    for name, content in series.patched_files(source.original).items():
        assert (tree / name).read_bytes() == content


# Enough to compile every file that the series hooks, and little else.
HOOKED_OPTIONS = "64BIT SMP MULTIUSER NET INET INET_DIAG EPOLL IO_URING SECCOMP PROC_FS PROC_SYSCTL"


@pytest.mark.long
def test_the_kernel_builds_after_each_patch(guest, tmp_path):
    source = kernel_source.KernelSource.at(kernel_source.chosen())
    copy = kernel_source.KernelSource(source.path, source.key, tmp_path)
    copy.unpack()
    options = f"{HOOKED_OPTIONS} FLEXSC FLEXSC_TESTBED".split()
    make = ["make", "-C", copy.tree, commands.JOBS]
    toolchain.run(*make, "tinyconfig")

    for count in range(1, len(series.parts()) + 1):
        for name, content in series.patched_files(source.original, count).items():
            cache.write_if_changed(copy.tree / name, content)
        words = [word for option in options for word in ("--enable", option)]
        toolchain.run("scripts/config", *words, cwd=copy.tree)
        toolchain.run(*make, "olddefconfig", "vmlinux")
        assert b"flexsc_wait" in (copy.tree / "System.map").read_bytes()


def test_exporting_the_series_does_not_wait_for_a_build(guest, tmp_path, monkeypatch):
    monkeypatch.setattr(cache, "locked", pytest.fail)
    assert len(kernel_source.KernelSource.at(kernel_source.chosen()).export(tmp_path)) == 5


PROGRAM = """
#include <errno.h>
#include <flexsc.h>
#include <stdio.h>
#include <sys/syscall.h>

int main(void)
{
    static struct flexsc_event event;

    if (flexsc_init() == 0 && flexsc_syscall(&event, SYS_getppid, 0, 0, 0, 0, 0, 0) == 0)
        errno = -flexsc_main_loop();
    printf("%d %ld", errno, event.ret);
}
"""


def test_an_installed_library_builds_programs(machine, tmp_path):
    prefix = tmp_path / "prefix"
    (tmp_path / "program.c").write_text(PROGRAM)
    toolchain.run("make", "-j2", "install", f"O={tmp_path}/o", f"PREFIX={prefix}", cwd=USERSPACE)
    toolchain.run(
        *("sh", "-ec"),
        """
        cc -o shared program.c $(pkg-config --cflags --libs flexsc)
        cc -static -o static program.c $(pkg-config --static --cflags --libs flexsc)
        c++ -fsyntax-only -xc++ program.c $(pkg-config --cflags flexsc)
        """,
        cwd=tmp_path,
        env={"PKG_CONFIG_PATH": f"{prefix}/lib/pkgconfig"},
    )

    symbols = shell("nm -D --defined-only -j lib/libflexsc.so", prefix).split()
    exported = [name.split("@@FLEXSC_")[0] for name in symbols if not name.startswith("FLEXSC_")]
    assert "flexsc_init@@FLEXSC_0.1" in symbols
    structures = re.findall(r"(?m)^struct (\w+) \{", (prefix / "include/flexsc.h").read_text())
    pages = [page.stem for page in prefix.glob("share/man/man3/*")]
    assert sorted(exported + structures) == sorted(pages)
    for name in ("shared", "static"):
        machine.put(name, (tmp_path / name).read_bytes(), 0o755)
        assert machine.run("env", f"FLEXSC_STATS={name}.json", f"./{name}").stdout == "0 1"
        assert '"engine": "kernel"' in machine.read(f"{name}.json")
        assert '"posted_calls": 1, "reissued_calls": 0' in machine.read(f"{name}.json")
    # The host stands in for a kernel without FlexSC.
    if not os.access("/proc/flexsc", os.F_OK):
        assert shell("./static", tmp_path, FLEXSC_ENGINE="kernel") == f"{errno.ENOSYS} 0"
        result, parent = shell('./static; echo " $$"', tmp_path).rsplit(maxsplit=1)
        assert result == f"0 {parent}"


def test_a_source_that_one_part_of_the_mirror_lacks_comes_from_the_next(tmp_path, monkeypatch):
    offers = [("1.0", "old"), ("1.1", "security"), ("1.1", "main")]
    asked = []

    def mirror(*argv, **_):
        if "madison" in argv:
            return "".join(f"  p | {v} | http://m {part}/main Sources\n" for v, part in offers)
        if "source" in argv:
            asked.append((argv[-1], (tmp_path / "sources.list").read_text().split()[-2]))
            if asked[-1][1] == "security":
                raise FlexlabError("Err:1 p (dsc) 404 Not Found")
        return ""

    monkeypatch.setattr(apt, "run", mirror)
    monkeypatch.setattr(apt, "sources", lambda _: [f"deb-src http://m {p} main" for _, p in offers])
    apt._download("p", tmp_path)
    assert asked == [("p=1.1", "security"), ("p=1.1", "main")]


def test_an_artefact_in_use_is_not_pruned(tmp_path, monkeypatch):
    monkeypatch.setenv("FLEXLAB_CACHE", str(tmp_path))
    held = cache.artefact("thing", "held", lambda out: None)
    script = "import sys; from flexlab.build import cache; cache.artefact('thing', sys.argv[1], id)"
    for number in range(cache.VERSIONS_KEPT + 1):
        subprocess.run([sys.executable, "-c", script, str(number)], check=True)
    assert sorted(path.name for path in held.parent.glob("[!.]*")) == ["1", "2", "3", "4", "held"]
