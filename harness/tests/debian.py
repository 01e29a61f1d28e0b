"""Debian's binary packages, for tests that need a release other than the guest's."""

import shutil

from flexlab.build import apt, cache, mirrors
from flexlab.build.commands import run


def unpacked(release, package):
    """The files of one binary package, of any of Debian's releases."""

    def fetch(out):
        scratch = cache.fresh_directory(cache.work_dir(f"apt-{release}-{package}"))
        mirror = next(
            line.split()[1] for line in apt.sources("deb") if line.split()[2] == mirrors.RELEASE
        )
        options = apt.own_state(scratch, [f"deb {mirror} {release} main"], apt.NOTHING_INSTALLED)
        run("apt-get", *options, "download", package, cwd=scratch)
        run("dpkg-deb", "-x", next(scratch.glob("*.deb")), out)
        shutil.rmtree(scratch)

    return cache.artefact(f"{package}-binary", cache.key(release), fetch)
