"""Our external tree for Buildroot. The long tests need the user's own Buildroot."""

import pytest

from flexlab.build import buildroot, cache, commands
from flexlab.errors import FlexlabError
from flexlab.paths import GUEST_ROOTFS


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
def test_the_external_tree_passes_check_package(tree):
    files = cache.files_under(GUEST_ROOTFS / "buildroot")
    check = ["/usr/bin/python3", tree / "utils/check-package", "--br2-external"]
    assert not commands.run(*check, *files)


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
