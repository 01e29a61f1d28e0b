"""Debian's archive, reached through the mirrors that the host's apt already uses."""

import platform
import re
import shutil
import subprocess
from collections.abc import Sequence
from functools import cmp_to_key
from pathlib import Path

from flexlab import ui
from flexlab.build import cache
from flexlab.build.commands import run
from flexlab.errors import FlexlabError

NOTHING_INSTALLED = "-oDir::State::status=/dev/null"


def suite() -> str:
    """Guests run the host's release, since our programs are linked against its libraries."""
    return platform.freedesktop_os_release().get("VERSION_CODENAME", "")


def sources(kind: str) -> list[str]:
    """Lines for a sources.list. `kind` is "deb" or "deb-src"."""
    listing = run(
        *("apt-get", "indextargets", "--no-release-info"),
        *("--format", "$(REPO_URI) $(RELEASE) $(COMPONENT)", "Created-By: Packages"),
    )
    wanted = {suite() + pocket for pocket in ("", "-updates", "-security")}
    debian = run("apt-get", "indextargets", "--format", "$(REPO_URI)", "Origin: Debian").split()
    lines = set()
    for entry in listing.splitlines():
        uri, release, *component = entry.split()
        # Without package lists, as in a fresh container, apt cannot tell the origin.
        if release in wanted and component == ["main"] and (uri in debian or not debian):
            lines.add(f"{kind} {uri} {release} main")
    if not lines:
        raise FlexlabError(f"apt has no Debian mirror for '{suite()}'. Run `apt-get update`.")
    return sorted(lines)


def download_options() -> list[str]:
    """Lines of apt.conf for mmdebstrap, which does not read the host's."""
    proxies = run("apt-config", "dump", "--no-empty", "Acquire::http", "Acquire::https")
    return ['Acquire::Retries "3";', *proxies.splitlines()]


def _newest_first(a: str, b: str) -> int:
    return -1 if subprocess.call(["dpkg", "--compare-versions", a, "gt", b]) == 0 else 1


def _own_state(scratch: Path, lines: list[str], *more: str) -> list[str]:
    """Options that leave the host's apt state alone, with the lists of `lines` fetched."""
    for directory in ("lists/partial", "archives/partial"):
        (scratch / directory).mkdir(parents=True)
    (scratch / "sources.list").write_text("\n".join(lines) + "\n")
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


def simulate_install(scratch: Path, packages: Sequence[str]) -> None:
    options = _own_state(scratch, sources("deb"), NOTHING_INSTALLED)
    # Or a name with a dot in it would be taken for a pattern.
    exact = "-oAPT::Cmd::Pattern-Only=true"
    run("apt-get", *options, exact, "--simulate", "--no-install-recommends", "install", *packages)


def unpacked(release: str, package: str) -> Path:
    """The files of one binary package, of any of Debian's releases."""

    def fetch(out: Path) -> None:
        scratch = cache.fresh_directory(cache.work_dir(f"apt-{release}-{package}"))
        mirror = next(line.split()[1] for line in sources("deb") if line.split()[2] == suite())
        options = _own_state(scratch, [f"deb {mirror} {release} main"], NOTHING_INSTALLED)
        run("apt-get", *options, "download", package, cwd=scratch)
        run("dpkg-deb", "-x", next(scratch.glob("*.deb")), out)
        shutil.rmtree(scratch)

    return cache.artefact(f"{package}-binary", cache.key(release), fetch)


def _download(package: str, scratch: Path, *choice: str) -> None:
    options = _own_state(scratch, sources("deb-src"))
    listing = run("apt-cache", *options, "madison", package)
    offer = rf"^ *{re.escape(package)} \| +(\S+) \| (\S+) (\S+)/main Sources$"
    newest_first = cmp_to_key(_newest_first)
    offers = sorted(re.findall(offer, listing, re.MULTILINE), key=lambda o: newest_first(o[0]))
    if not offers:
        raise FlexlabError(f"Debian's archive has no source package {package}")
    for version, mirror, release in offers:
        # Two parts of the archive can offer one version, and apt would try only the first.
        (scratch / "sources.list").write_text(
            next(f"{line}\n" for line in sources("deb-src") if line.split()[2] == release)
        )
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
        scratch = cache.fresh_directory(cache.work_dir(f"apt-{package}"))
        if with_debians_patches:
            _download(package, scratch)
            run("dpkg-source", "--no-copy", "-x", next(scratch.glob("*.dsc")), out / "source")
        else:
            _download(package, scratch, "--tar-only")
            tarball, tree = (
                next(scratch.glob("*.orig.tar.*")),
                cache.fresh_directory(out / "source"),
            )
            run("tar", "-xf", tarball, "-C", tree, "--strip-components=1", "--no-same-owner")
        shutil.rmtree(scratch)

    return cache.artefact(f"{package}-source", cache.key(suite()), fetch) / "source"
