"""For `make lint`: the kernel's own style checker, run on the series that we export."""

import sys
import tempfile
from pathlib import Path

from flexlab.build import cache, kernel_source, series, toolchain
from flexlab.errors import FlexlabError

IGNORED = ",".join(
    [
        "FILE_PATH_CHANGES",  # the series adds no MAINTAINERS entry
        "ENOSYS",  # -ENOSYS does mean "no such posted call" here
        "MACRO_ARG_UNUSED",  # each expansion of calls.def uses some of its columns
    ]
)


def main() -> None:
    source = kernel_source.KernelSource.at(kernel_source.chosen())
    with cache.locked("linux"), tempfile.TemporaryDirectory() as scratch:
        source.unpack()
        patches = series.export(source.original, Path(scratch))
        toolchain.run(
            "scripts/checkpatch.pl",
            "--quiet",
            "--show-types",
            f"--ignore={IGNORED}",
            *patches,
            cwd=source.tree,
        )


if __name__ == "__main__":
    try:
        main()
    except FlexlabError as error:
        sys.exit(str(error))
