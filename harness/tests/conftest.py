"""Lets any pytest run the suite, by handing over to the one in .venv."""

import os
import sys
from pathlib import Path

import pytest

VENV = Path(__file__).resolve().parents[2] / ".venv"
# The developers' tools are in no package.
sys.path.append(str(Path(__file__).resolve().parents[1] / "tools"))


def pytest_addoption(parser):
    parser.addoption(
        "--guest",
        choices=["release", "debug", "sanitized"],
        default="release",
        help="debug has a KASAN and lockdep kernel, and sanitized an ASan and UBSan user space",
    )


def pytest_cmdline_main(config):
    if Path(sys.prefix).resolve() == VENV.resolve():
        return
    if not (VENV / "stamp").exists():
        raise pytest.UsageError("there is no .venv yet. Run `make guest` first.")
    config.pluginmanager.getplugin("capturemanager").stop_global_capturing()
    python = VENV / "bin/python"
    os.execv(python, [python, "-m", "pytest", *config.invocation_params.args])


def pytest_configure(config):
    # Only now, because it needs the packages in .venv.
    config.pluginmanager.import_plugin("guests")
