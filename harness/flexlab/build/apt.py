"""Debian's archive, reached through the mirrors that the host's apt already uses."""

import platform
from pathlib import Path

from flexlab.build.commands import run
from flexlab.errors import FlexlabError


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


def fetch_source(package: str, scratch: Path, destination: Path) -> None:
    """Unpacks a source package, with Debian's patches, and leaves the host's apt state alone."""
    for directory in ("lists/partial", "archives/partial"):
        (scratch / directory).mkdir(parents=True)
    (scratch / "sources.list").write_text("\n".join(sources("deb-src")) + "\n")
    apt = [
        "apt-get",
        f"-oDir::Etc::sourcelist={scratch / 'sources.list'}",
        "-oDir::Etc::sourceparts=-",
        f"-oDir::State::lists={scratch / 'lists'}",
        f"-oDir::Cache={scratch}",
        "-oAcquire::Retries=3",
    ]
    run(*apt, "update", "--error-on=any")
    run(*apt, "source", "--download-only", package, cwd=scratch)
    run("dpkg-source", "--extract", next(scratch.glob("*.dsc")), destination)
