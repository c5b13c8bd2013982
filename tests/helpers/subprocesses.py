"""Running Python code in a fresh interpreter."""

import os
import subprocess
import sys
import textwrap

from tests.helpers.paths import REPOSITORY_ROOT

PRELUDE = "import numpy as np\nfrom fasttree import *\nrng = np.random.default_rng(0)\n"


def run_python(code, prelude=PRELUDE, **environment):
    """Run `prelude` and `code` in a subprocess, and return its stdout split at whitespace."""
    process = subprocess.run(
        [sys.executable, "-c", prelude + textwrap.dedent(code)],
        cwd=REPOSITORY_ROOT,
        env=os.environ | environment,
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert process.returncode == 0, process.stderr
    return process.stdout.split()
