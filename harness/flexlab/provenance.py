"""What a later reader needs in order to trust or repeat a run."""

import os
import platform
import re
import shlex
import subprocess
import sys
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from flexlab.backends.qemu import QEMU
from flexlab.build import Guest, cache
from flexlab.paths import PROJECT, cache_dir

GUEST_TOOLS = (
    *("libc6", "liburing2", "libevent-2.1-7"),
    *("apache2-bin", "bind9", "mariadb-server-core"),
    *("apache2-utils", "dnsperf", "httperf", "libmemcached-tools", "sysbench"),
)


def _output(*argv: str) -> str:
    result = subprocess.run(argv, cwd=PROJECT, capture_output=True, text=True, check=False)
    return result.stdout.strip() if result.returncode == 0 else ""


def host_cores() -> int:
    return len(os.sched_getaffinity(0))


def portable(text: str) -> str:
    """Records get published, and should not carry one machine's paths."""
    return text.replace(str(cache_dir()), "$FLEXLAB_CACHE").replace(f"{PROJECT}/", "")


def collect(guest: Guest) -> dict[str, Any]:
    cpu = re.search(r"^model name\s*: (.*)", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    packages = dict(line.split("\t") for line in guest.packages.read_text().splitlines())
    # A run that is writing to results/ does not make its own source dirty.
    changes = _output("git", "status", "--porcelain", "--", ".", ":!results")
    return {
        "started": datetime.now(UTC).isoformat(timespec="seconds"),
        "command": portable(shlex.join(["flexlab", *sys.argv[1:]])),
        "commit": _output("git", "rev-parse", "HEAD") or "unknown",
        "dirty": bool(changes),
        "kernel_version": guest.release,
        "kernel_config_sha256": cache.large_file_hash(guest.kernel_dir / "config"),
        "kernel_sha256": cache.large_file_hash(guest.kernel),
        "image_sha256": cache.large_file_hash(guest.disk),
        "host_cpu": cpu[1] if cpu else "unknown",
        "host_cores": host_cores(),
        "tools": {
            "qemu": _output(QEMU, "--version").partition("\n")[0],
            "gcc": _output("gcc", "-dumpfullversion"),
            "python": platform.python_version(),
        }
        | {
            name.partition(":")[0]: version
            for name, version in packages.items()
            if name.partition(":")[0] in GUEST_TOOLS
        },
    }
