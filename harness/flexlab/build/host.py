"""The Debian packages that building needs on the host."""

import shutil

from flexlab.build import bootstrap, toolchain
from flexlab.build.commands import run
from flexlab.errors import FlexlabError
from flexlab.paths import PROJECT

# harness/setup-host.sh prints the same advice.
WITHOUT_APT = (
    "This host has no apt, which fetches the guest's packages. Install podman or distrobox, and "
    "work in a Debian 12 container; docs/building.md has the commands."
)


def missing_packages() -> list[str]:
    wanted = set(bootstrap.listed(PROJECT / "harness/host-packages.txt"))
    if not shutil.which("dpkg-query"):
        raise FlexlabError(WITHOUT_APT)
    if shutil.which("bwrap") and toolchain.is_the_host():
        wanted |= set(bootstrap.listed(toolchain.PACKAGES))
    listing = run("dpkg-query", "--show", "--showformat", "${Package} ${db:Status-Status}\n")
    installed = {line.split()[0] for line in listing.splitlines() if line.endswith(" installed")}
    return sorted(wanted - installed)


def install_command(packages: list[str]) -> str:
    return f"sudo apt-get install --no-install-recommends {' '.join(packages)}"


def check_packages() -> None:
    """Raises FlexlabError if packages are missing. `make` installs them, but a wheel does not."""
    if missing := missing_packages():
        raise FlexlabError(f"some Debian packages are missing. Run: {install_command(missing)}")
    toolchain.check()
