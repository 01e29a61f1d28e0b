"""`python -m flexlab.publish` runs the checkout's harness/tools/publish.py."""

import runpy
import sys

from flexlab.paths import PROJECT

if __name__ == "__main__":
    if not (tool := PROJECT / "harness/tools/publish.py").exists():
        sys.exit("flexlab: only a checkout has results to publish")
    runpy.run_path(str(tool), run_name="__main__")
