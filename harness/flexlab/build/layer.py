"""More of Debian's packages for a guest."""

import re
from collections.abc import Iterable

from flexlab.build import apt, cache
from flexlab.build.commands import run
from flexlab.errors import FlexlabError


def check_names(packages: Iterable[str]) -> tuple[str, ...]:
    """Validates package names, and normalises them so that the same set gives the same disk."""
    names = tuple(sorted({name.strip().lower() for name in packages}))
    for name in names:
        if not re.fullmatch(r"[a-z0-9][a-z0-9+.-]+", name):
            raise FlexlabError(f"{name!r} cannot be the name of a Debian package")
    return names


def check_they_exist(names: tuple[str, ...]) -> None:
    """Fails early, with apt's own message, if Debian cannot install the packages."""
    scratch = cache.fresh_directory(cache.work_dir("apt-packages"))
    try:
        options = apt.own_state(scratch, apt.sources("deb"), apt.NOTHING_INSTALLED)
        # Without this, apt would take a name with a dot in it for a regular expression.
        options.append("-oAPT::Cmd::Pattern-Only=true")
        run("apt-get", *options, "--simulate", "--no-install-recommends", "install", *names)
    except FlexlabError as error:
        words = " ".join(re.findall(r"^E: .*", str(error), re.MULTILINE)) or str(error)
        raise FlexlabError(f"cannot install {', '.join(names)} from Debian: {words}") from None
    finally:
        cache.fresh_directory(scratch)
