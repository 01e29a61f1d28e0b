"""Single packages from Debian's archive, fetched without touching the host's own apt state."""

import re
import shutil
import subprocess
from collections.abc import Sequence
from functools import cmp_to_key
from pathlib import Path

from flexlab import ui
from flexlab.build import bootstrap, cache, mirrors, toolchain
from flexlab.build.commands import run
from flexlab.errors import FlexlabError

NOTHING_INSTALLED = "-oDir::State::status=/dev/null"


def sources(kind: str) -> list[str]:
    """Lines for a sources.list. `kind` is "deb" or "deb-src"."""
    found = mirrors.of_host()
    if not found and not toolchain.is_the_host():
        chosen = bootstrap.listed(toolchain.root() / "etc/apt/sources.list")
        found = [" ".join(line.split()[-3:]) for line in chosen]
    if not found:
        raise FlexlabError(f"apt has no mirror of {mirrors.RELEASE} and its security updates")
    return [f"{kind} {mirror}" for mirror in found]


def _write_sources(scratch: Path, lines: Sequence[str]) -> None:
    (scratch / "sources.list").write_text("\n".join(mirrors.signed(lines)) + "\n")


def _newest_first(a: str, b: str) -> int:
    return -1 if subprocess.call(["dpkg", "--compare-versions", a, "gt", b]) == 0 else 1


def own_state(scratch: Path, lines: list[str], *more: str) -> list[str]:
    """Fetches the lists of `lines` into `scratch`, and returns apt's options for using them."""
    for directory in ("lists/partial", "archives/partial"):
        (scratch / directory).mkdir(parents=True)
    _write_sources(scratch, lines)
    options = [
        f"-oDir::Etc::sourcelist={scratch / 'sources.list'}",
        "-oDir::Etc::sourceparts=-",
        f"-oDir::State::lists={scratch / 'lists'}",
        f"-oDir::Cache={scratch}",
        "-oAcquire::Retries=3",
        *more,
    ]
    run("apt-get", *options, "update", "--error-on=any")
    return options


def _download(package: str, scratch: Path, *choice: str) -> None:
    lines = sources("deb-src")
    options = own_state(scratch, lines)
    listing = run("apt-cache", *options, "madison", package)
    offer = rf"^ *{re.escape(package)} \| +(\S+) \| (\S+) (\S+)/main Sources$"
    newest_first = cmp_to_key(_newest_first)
    offers = sorted(re.findall(offer, listing, re.MULTILINE), key=lambda o: newest_first(o[0]))
    if not offers:
        raise FlexlabError(f"Debian's archive has no source package {package}")
    for version, mirror, release in offers:
        # Two parts of the archive can offer one version, and apt would try only the first.
        _write_sources(scratch, [next(line for line in lines if line.split()[2] == release)])
        try:
            run("apt-get", *options, "source", "-d", *choice, f"{package}={version}", cwd=scratch)
            return
        except FlexlabError as error:
            # A mirror can list a security update without having its files.
            if " 404 " not in str(error) or (version, mirror, release) == offers[-1]:
                raise
            ui.say(f"The mirror lacks the source of {package} {version} in {release}")
            for partial in scratch.glob("*.dsc"):
                partial.unlink()


def source_tree(package: str, *, with_debians_patches: bool = True) -> Path:
    """A source package, unpacked. Copy it before building in it."""

    def fetch(out: Path) -> None:
        ui.say(f"Fetching Debian's {package}")
        scratch, tree = cache.fresh_directory(cache.work_dir(f"apt-{package}")), out / "source"
        if with_debians_patches:
            _download(package, scratch)
            toolchain.run("dpkg-source", "--no-copy", "-x", next(scratch.glob("*.dsc")), tree)
        else:
            _download(package, scratch, "--tar-only")
            tree.mkdir()
            tarball = next(scratch.glob("*.orig.tar.*"))
            run("tar", "-xf", tarball, "-C", tree, "--strip-components=1", "--no-same-owner")
        shutil.rmtree(scratch)

    return cache.artefact(f"{package}-source", cache.key(mirrors.RELEASE), fetch) / "source"
