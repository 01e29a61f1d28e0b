"""The Debian packages that building needs on the host."""

from flexlab.build.commands import run
from flexlab.errors import FlexlabError
from flexlab.paths import PROJECT


def missing_packages() -> list[str]:
    lines = (PROJECT / "harness/host-packages.txt").read_text().splitlines()
    wanted = {line for line in lines if line and not line.startswith("#")}
    listing = run("dpkg-query", "--show", "--showformat", "${Package} ${db:Status-Status}\n")
    installed = {line.split()[0] for line in listing.splitlines() if line.endswith(" installed")}
    return sorted(wanted - installed)


def install_command(packages: list[str]) -> str:
    return f"sudo apt-get install --no-install-recommends {' '.join(packages)}"


def check_packages() -> None:
    """`make` installs them, but a flexlab from a wheel has no make."""
    if missing := missing_packages():
        raise FlexlabError(f"some Debian packages are missing. Run: {install_command(missing)}")
