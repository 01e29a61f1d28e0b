"""Our external tree for Buildroot. The long tests need the user's own Buildroot."""

import json
import re

import pytest

from flexlab.build import buildroot, cache, commands, kernel_source, series
from flexlab.errors import FlexlabError
from flexlab.paths import PROJECT


@pytest.fixture
def tree():
    if not (recipe := buildroot.chosen()):
        pytest.skip("not run: `make guest BUILDROOT=DIR` names your Buildroot 2025.02 tree")
    return recipe.tree


@pytest.mark.long
@pytest.mark.parametrize("name", buildroot.DEFCONFIGS)
def test_a_defconfig_loses_no_symbol(tree, tmp_path, name):
    make = buildroot.configure(buildroot.Recipe(tree, buildroot.DEFCONFIGS[name]), tmp_path)
    assert "unmet direct dependencies" not in commands.run(*make, "olddefconfig")
    assert "BR2_PACKAGE_NGINX_FLEXSC=y" in (tmp_path / "output/.config").read_text()


@pytest.mark.long
@pytest.mark.parametrize("name", buildroot.DEFCONFIGS)
def test_a_defconfig_has_a_hash_for_every_download(tree, tmp_path, name):
    make = buildroot.configure(buildroot.Recipe(tree, buildroot.DEFCONFIGS[name]), tmp_path)
    packages = json.loads(commands.run(*make, "-s", "show-info"))
    assert packages["linux"]["downloads"]
    for package in packages.values():
        hashes = "".join((tree / path).read_text() for path in package.get("hashes", []))
        for download in package.get("downloads", []):
            assert f"  {download['source']}\n" in hashes


@pytest.mark.long
def test_the_external_tree_passes_check_package(tree):
    files = cache.files_under(buildroot.EXTERNAL)
    check = ["/usr/bin/python3", tree / "utils/check-package", "--br2-external"]
    assert commands.run(*check, *files).splitlines()[1:] == ["0 warnings generated"]


@pytest.mark.long
@pytest.mark.parametrize(
    ("workload", "baseline", "more"),
    [
        ("memcached", "epoll", "sweeps = { concurrency = 16 }"),
        ("nginx", "epoll", "sweeps = { concurrency = 16 }"),
        ("apache", "sync", 'sweeps = { concurrency = 16, tuning = ["plain", "event"] }'),
    ],
    ids=["memcached", "nginx", "apache"],
)
def test_a_server_is_measured(tree, guest, flexlab, tmp_path, workload, baseline, more):
    if workload == "apache":
        if "BR2_PACKAGE_APACHE=y" not in buildroot.chosen().defconfig.read_text():
            pytest.skip("not run: this checkout's defconfig has no Apache")
        more += "\nsettings = { keep_alive = false }"
    (tmp_path / "mine.toml").write_text(
        f'workload = "{workload}"\nvariants = ["{baseline}", "flexsc"]\n{more}\n'
        "profiles.quick = { repeats = 1, seconds = 2 }\n"
    )
    result = flexlab("run", "mine.toml", "--backend", "tcg")
    samples = (tmp_path / "out/run/samples.jsonl").read_text().splitlines()
    assert {json.loads(sample)["valid"] for sample in samples} == {True}, result.stderr


@pytest.mark.parametrize(
    ("name", "version", "defconfig", "complaint"),
    [
        ("tree", None, "small", "not a Buildroot tree"),
        ("tree", "2023.02", "small", "is Buildroot 2023.02"),
        ("a tree", "2025.02.1", "small", "has a space"),
        ("tree", "2025.02.1", "smal", "Did you mean 'small'"),
    ],
)
def test_a_bad_buildroot_is_refused_and_not_remembered(
    tmp_path, name, version, defconfig, complaint
):
    before = buildroot.chosen()
    (tmp_path / name).mkdir()
    if version:
        (tmp_path / name / "Makefile").write_text(f"export BR2_VERSION := {version}\n")
    with pytest.raises(FlexlabError, match=complaint):
        buildroot.choose(tmp_path / name, defconfig)
    assert buildroot.chosen() == before


def numbers(release):
    return tuple(map(int, release.split(".")))


@pytest.mark.parametrize("name", buildroot.DEFCONFIGS)
def test_a_defconfig_pins_a_linux_that_fits_and_has_its_hash(name):
    text = buildroot.DEFCONFIGS[name].read_text()
    (pinned,) = re.findall(r'(?m)^BR2_LINUX_KERNEL_CUSTOM_VERSION_VALUE="(.*)"', text)
    oldest, newest = series.FITS.split(" to ")
    assert series.OLDEST == numbers(oldest) <= numbers(pinned) <= numbers(newest)
    hashes = buildroot.EXTERNAL / "hashes/linux/linux.hash"
    assert f"  linux-{pinned}.tar.xz\n" in hashes.read_text()
    assert {pinned, oldest, newest} <= set(
        re.findall(r"6\.12\.\d+", (PROJECT / "docs/building.md").read_text())
    )


def test_the_linux_extension_patches_as_we_do_and_refuses_a_misfit(guest, tmp_path):
    source = kernel_source.KernelSource.at(kernel_source.chosen())
    # Buildroot runs a hook as this does.
    (tmp_path / "Makefile").write_text(
        f"include project/guest-rootfs/buildroot/linux/linux-ext-flexsc.mk\n"
        f"FLEXSC_ROOT = {tmp_path}/project\nLINUX_VERSION = 6.12.999\nQ = @\n"
        "all:\n\t$(FLEXSC_PREPARE_KERNEL)\n"
    )
    (tmp_path / "project").symlink_to(PROJECT)
    for name, later_by in (("fits", 0), ("fuzzy", 0), ("old", -1)):
        series.copy_originals(source.original, tmp_path / name)
        (tmp_path / name / "Makefile").write_text(f"SUBLEVEL = {series.OLDEST[2] + later_by}\n")

    commands.run("make", "LINUX_DIR=fits", cwd=tmp_path)
    for name, content in series.patched_files(source.original).items():
        assert (tmp_path / "fits" / name).read_bytes() == content

    path = tmp_path / "fuzzy/net/socket.c"
    path.write_text(path.read_text().replace("#include <linux/mm.h>\n", "/* gone */\n"))
    complaint = f"3-loans does not apply to Linux 6.12.999. .* known to fit {series.FITS}. Name"
    with pytest.raises(FlexlabError, match=complaint):
        commands.run("make", "LINUX_DIR=fuzzy", cwd=tmp_path)
    with pytest.raises(FlexlabError, match="FlexSC cannot use Linux"):
        commands.run("make", "LINUX_DIR=old", cwd=tmp_path)
