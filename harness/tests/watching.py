"""What flexsc-top has to say of servers, on either engine and whichever the kernel."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

PROGRAM = Path(__file__).parent / "programs/watch_server.py"
WITH_FILE = "FLEXSC_STATS=/tmp/watched-stats"
EXAMPLES = {
    "libflexsc": ["httpd-flexsc", "PORT", "/tmp"],
    "flexsc-threads": ["FLEXSC_MIN_BATCH=0", "flexsc-threads", "httpd-threads", "PORT", "/tmp"],
    "flexsc-sockets": ["flexsc-sockets", "httpd-epoll", "PORT", "/tmp"],
}
ON_BOTH_ENGINES = ["libflexsc", "flexsc-threads"]
# A process is listed only once its launcher has become the program.
WHILE_RUNNING = """
look=$1; name=$2; shift 2
"$@" >/dev/null 2>&1 & pid=$!
trap 'kill -9 $pid' EXIT
until flexsc-top $pid 2>/dev/null | grep -qF -- "$name"; do kill -0 $pid; sleep 0.05; done
eval "$look"
"""


@dataclass
class Watcher:
    """`run` takes a command's words, and `program` is where it finds watch_server.py."""

    run: Callable[..., Any]
    program: str
    engine: str

    def watch(self, scenario: str, *argv: str) -> Any:
        words = ["env", *(["FLEXSC_ENGINE=user"] if self.engine == "user" else []), *argv]
        return json.loads(self.run("python3.11", self.program, scenario, *words).stdout)

    def while_running(self, look: str, name: str, *argv: str) -> Any:
        """Runs the shell's line `look` once the command, which is $pid, has `name` in its row."""
        return self.run("sh", "-ec", WHILE_RUNNING, "sh", look, name, *argv)

    def row_of(self, name: str, *argv: str) -> Any:
        return json.loads(self.while_running("flexsc-top --json $pid", name, *argv).stdout)

    def check_a_busy_server(self, library: str) -> None:
        life, since = self.watch("two_reports", *EXAMPLES[library])
        assert (life["library"], life["engine"]) == (library, self.engine)
        assert life["posted_calls"] > 0
        assert abs(life["mean_batch"] - life["posted_calls"] / life["waits"]) < 0.01
        assert 0 < life["share_posted"] <= 1
        assert since["posted_calls"] < life["posted_calls"] / 2

    def check_that_the_file_catches_up(self, library: str) -> None:
        line, row = self.watch("whole_file", WITH_FILE, *EXAMPLES[library])
        assert line["engine"] == row["engine"] == self.engine
        assert line["posted_calls"] == row["posted_calls"] > row["requests"]

    def check_standing_aside(self, *argv: str) -> Any:
        """Returns the row from while the server was busy."""
        busy, light = self.watch("crowd_then_alone", *argv)
        assert busy["engine"] == light["engine"] == self.engine
        assert light["posted_calls"] > 0
        assert light["share_posted"] < 1
        return busy
