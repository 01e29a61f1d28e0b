"""Where Debian's packages come from, and for which release."""

import platform
from collections.abc import Iterable

from flexlab.build.commands import run

# The guest's release, on every host. The package lists and the ports' patches are for this one.
RELEASE = "bookworm"
KEYRING = "/usr/share/keyrings/debian-archive-keyring.gpg"


def host_release() -> str:
    """Returns the host's Debian codename, or "" if the host is not Debian."""
    system = platform.freedesktop_os_release()
    return system.get("VERSION_CODENAME", "") if system.get("ID") == "debian" else ""


def of_host() -> list[str]:
    """Returns the host's mirrors of Debian, if any, each as "URI RELEASE main"."""
    if not (own := host_release()):
        return []
    listing = run(
        *("apt-get", "indextargets", "--no-release-info"),
        *("--format", "$(REPO_URI) $(RELEASE) $(COMPONENT)", "Created-By: Packages"),
    )
    ours = {own + pocket: RELEASE + pocket for pocket in ("", "-updates", "-security")}
    debian = run("apt-get", "indextargets", "--format", "$(REPO_URI)", "Origin: Debian").split()
    found = set()
    for entry in listing.splitlines():
        uri, release, *component = entry.split()
        # Without package lists, as in a fresh container, apt cannot tell the origin.
        if release in ours and component == ["main"] and (uri in debian or not debian):
            found.add(f"{uri} {ours[release]} main")
    # Mirrors are of no use without the security updates, which have Linux 6.12.
    return sorted(found) if {RELEASE, f"{RELEASE}-security"} <= {*" ".join(found).split()} else []


def signed(lines: Iterable[str]) -> list[str]:
    """Adds Debian's keyring to lines of a sources.list, for hosts whose apt does not trust it."""
    return [line.replace(" ", f" [signed-by={KEYRING}] ", 1) for line in lines]


def download_options() -> list[str]:
    """Lines of apt.conf for mmdebstrap, which does not read the host's."""
    proxies = run("apt-config", "dump", "--no-empty", "Acquire::http", "Acquire::https")
    return ['Acquire::Retries "3";', *proxies.splitlines()]
