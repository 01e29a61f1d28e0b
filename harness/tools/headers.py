"""For `make lint`: prints the compiler flags that find the guest's, nginx's and QEMU's headers."""

import sys
from pathlib import Path

from flexlab.build import apt, cache, ports, simulators, toolchain, userspace
from flexlab.build.commands import run
from flexlab.errors import FlexlabError

HTTP = ("src/http", "src/http/modules", "src/http/v2")
DIRECTORIES = ("objs", "src/core", "src/event", "src/os/unix", *HTTP)


def main() -> None:
    source, change = apt.source_tree("nginx"), ports.CHANGES["nginx"]

    def configure(tree: Path) -> None:
        run("cp", "-a", f"{source}/.", tree)
        change.apply(tree)
        ports.configure_nginx(tree, userspace.build("release"))

    key = cache.key(source.parent.name, change.patch, Path(ports.__file__))
    tree = cache.artefact("nginx-headers", key, configure)
    print(f"--sysroot={toolchain.root()}")
    print(*(f"-isystem {tree / directory}" for directory in DIRECTORIES))
    print(f"-idirafter {simulators.qemu_headers()}")


if __name__ == "__main__":
    try:
        main()
    except FlexlabError as error:
        sys.exit(str(error))
