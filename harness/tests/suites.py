"""Finding the tests of the C suites in userspace/tests, and running them on the user engine."""

import re

from flexlab.paths import USERSPACE

ON_USER_ENGINE = ["env", "FLEXSC_ENGINE=user", "FLEXSC_COUNTERS=/tmp/counters"]
# The others are about our kernel's own interface.
USERS_SUITES = ("calls", "loop", "threads")


def find(macro, threads=False):
    return [
        f"{path.parent.name}/{name}"
        for path in sorted(USERSPACE.glob("tests/*/*.c"))
        if (path.parent.name == "threads") == threads
        for name in re.findall(rf"^{macro}\((\w+)\)", path.read_text(), re.MULTILINE)
    ]


def for_user_engine():
    names = [
        *(find(macro, threads) for threads in (False, True) for macro in ("TEST", "TEST_USER")),
        find("TEST_ADAPTIVE", threads=True),
        find("TEST_ONCE", threads=True),
    ]
    return [name for each in names for name in each if name.startswith(USERS_SUITES)]


def on_user_engine(name):
    """The command, which fails unless that engine has run some call."""
    suite, test = name.split("/")
    launcher = []
    if suite == "threads":
        launcher = ["FLEXSC_REQUIRE=1", "FLEXSC_STATS=/tmp/stats", "flexsc-threads"]
        if name not in find("TEST_ADAPTIVE", threads=True):
            launcher.insert(0, "FLEXSC_MIN_BATCH=0")
    return [*ON_USER_ENGINE, *launcher, f"test-{suite}", test]
