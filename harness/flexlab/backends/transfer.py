"""Files and directories, on their way into a machine and out of it."""

import io
import subprocess
import tarfile
from collections.abc import Sequence
from pathlib import Path, PurePosixPath

from flexlab.backends.base import CommandError, Machine
from flexlab.errors import FlexlabError


def _name(path: Path) -> str:
    """Returns the name that a copy gets. A link keeps its own. Only "." and ".." are resolved."""
    return path.name if path.name not in ("", "..") else path.resolve().name


def check(paths: Sequence[Path], place: str) -> None:
    """Checks that the paths exist and have distinct names, so that a typo costs no boot."""
    seen: dict[str, Path] = {}
    for path in paths:
        if not (path.is_file() or path.is_dir()):
            problem = "is not a regular file or a directory" if path.exists() else "does not exist"
            raise FlexlabError(f"{place}: {path} {problem}")
        if not seen.setdefault(_name(path), path).samefile(path):
            raise FlexlabError(f"{place}: {seen[_name(path)]} and {path} would have the same name")


def put(machine: Machine, paths: Sequence[Path]) -> None:
    """Copies files and directories into the machine's working directory."""
    if not paths:
        return
    with tarfile.open(fileobj=(archive := io.BytesIO()), mode="w") as tar:
        for path in paths:
            tar.add(path.resolve(), _name(path))
    unpack(machine, archive.getvalue(), "-mop")


def unpack(machine: Machine, archive: bytes, *options: str) -> None:
    if (result := machine.run("tar", "-xf", "-", *options, stdin=archive, check=False)).status:
        raise CommandError(f"cannot copy the files in: {result.stderr.strip()}")


def pack(machine: Machine, name: str, *options: str) -> bytes:
    path, streams = PurePosixPath(name), {1: bytearray(), 2: bytearray()}
    argv = ["tar", "-cf", "-", *options, "-C", str(path.parent), "--", f"./{path.name}"]
    job = machine.start(argv, lambda stream, data: streams[stream].extend(data))
    job.write(b"")
    if job.wait().status:
        complaint = streams[2].decode(errors="replace").partition("\n")[0]
        raise CommandError(f"{name}: {complaint.rpartition(': ')[2]}")
    return bytes(streams[1])


def get_all(machine: Machine, names: Sequence[str]) -> None:
    """Copies files from the machine to our working directory. One failure stops no other copy."""
    # A file that is in the way is kept, as NAME.~1~.
    argv = ["tar", "-xf", "-", "--no-same-owner", "--no-same-permissions", "--backup=numbered"]
    problems = []
    for name in names:
        try:
            if subprocess.run(argv, input=pack(machine, name), check=False).returncode:
                problems.append(f"--get: cannot write {PurePosixPath(name).name} here")
        except FlexlabError as error:
            problems.append(f"--get: {error}")
    if problems:
        raise FlexlabError("; ".join(problems))
