"""Where the checkout and the cache are."""

import os
import re
from pathlib import Path

from flexlab.errors import FlexlabError

_PACKAGE = Path(__file__).resolve().parent
# A wheel carries what the guest is built from.
PROJECT = _PACKAGE / "source" if (_PACKAGE / "source").is_dir() else _PACKAGE.parents[1]
KERNEL_PATCHES = PROJECT / "kernel-patches"
USERSPACE = PROJECT / "userspace"
GUEST_ROOTFS = PROJECT / "guest-rootfs"
GEM5_CONFIGS = PROJECT / "gem5-configs"


def cache_dir() -> Path:
    """Build output lives outside the checkout, and is shared between checkouts."""
    default = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "flexlab"
    path = Path(os.environ.get("FLEXLAB_CACHE") or default).resolve()
    if not re.fullmatch(r"[\w/.+@-]+", str(path)):
        raise FlexlabError(
            f"the kernel cannot be built under '{path}', whose name has a space or another "
            "special character. Set FLEXLAB_CACHE to a plainer directory."
        )
    path.mkdir(parents=True, exist_ok=True)
    return path


def write_atomically(path: Path, data: bytes) -> None:
    """Writes a file so that readers see the old contents or the new, even if we are killed."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(f".{path.name}.{os.getpid()}")
    temporary.write_bytes(data)
    temporary.replace(path)
