"""What a later reader needs in order to trust or repeat a run."""

import os
import platform
import re
import shlex
import subprocess
import sys
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path
from typing import Any

from flexlab.build import Guest, cache, toolchain
from flexlab.paths import PROJECT, cache_dir

GUEST_TOOLS = (
    *("libc6", "liburing2", "libevent-2.1-7"),
    *("apache2-bin", "bind9", "lighttpd", "mariadb-server-core"),
    *("apache2-utils", "dnsperf", "httperf", "libmemcached-tools", "sysbench"),
)
NAMES_A_HOST = re.compile(r"(\0--(server|client|server-address|ssh-config)[=\0])[^\0]*")


def _output(*argv: str) -> str:
    result = subprocess.run(argv, cwd=PROJECT, capture_output=True, text=True, check=False)
    return result.stdout.strip() if result.returncode == 0 else ""


def host_cores() -> int:
    return len(os.sched_getaffinity(0))


def now() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")


def portable(text: str) -> str:
    """Takes this machine's paths out of `text`, since records get published."""
    return text.replace(str(cache_dir()), "$FLEXLAB_CACHE").replace(f"{PROJECT}/", "")


def _command() -> str:
    """The command as it was typed, with a placeholder for whatever names one of the machines."""
    words = NAMES_A_HOST.sub(lambda m: m[1] + m[2].upper(), "\0".join(["flexlab", *sys.argv[1:]]))
    return portable(shlex.join(words.split("\0")))


def _of_guest(guest: Guest) -> dict[str, Any]:
    packages = re.findall(r"^([^:\t]+)\S*\t(.*)", guest.packages.read_text(), re.MULTILINE)
    tools = {"gcc": toolchain.run("gcc", "-dumpfullversion").strip()}
    return {
        "kernel_version": guest.release,
        "kernel_config_sha256": cache.large_file_hash(guest.kernel_dir / "config"),
        "kernel_sha256": cache.large_file_hash(guest.kernel),
        "image_sha256": cache.large_file_hash(guest.disk),
        "guest": "Debian" if guest.disk == guest.client_disk else "Buildroot, with Debian's client",
        "tools": tools | {name: number for name, number in packages if name in GUEST_TOOLS},
    }


def _of_source() -> dict[str, Any]:
    # A wheel may be installed inside some other repository.
    if not (PROJECT / ".git").exists():
        return {"commit": "unknown", "dirty": False}
    # A run that is writing to results/ does not make its own source dirty.
    changes = _output("git", "status", "--porcelain", "--", ".", ":!results")
    return {"commit": _output("git", "rev-parse", "HEAD") or "unknown", "dirty": bool(changes)}


def collect(guest: Guest | None) -> dict[str, Any]:
    cpu = re.search(r"^model name\s*: (.*)", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    facts: dict[str, Any] = {
        "started": now(),
        "command": _command(),
        **_of_source(),
        # The host's name is hashed, since records get published.
        "host": cache.key(platform.node()),
        "host_cpu": cpu[1] if cpu else "unknown",
        "host_cores": host_cores(),
        **(_of_guest(guest) if guest else {"tools": {}}),
    }
    facts["tools"] |= {"python": platform.python_version(), "flexlab": version("flexlab")}
    return facts
