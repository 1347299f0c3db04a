"""Runs `python -m bench` as a user would, without the variables that name a trace or Ray."""

import os
import subprocess
import sys
from pathlib import Path

from bench import groups, openb

ROOT = Path(__file__).parents[2]


def bench(*arguments):
    env = {
        name: value for name, value in os.environ.items() if name not in (openb.DIRECTORY_VARIABLE, groups.RAY_VARIABLE)
    }
    argv = [sys.executable, "-m", "bench", *map(str, arguments)]
    return subprocess.run(argv, cwd=ROOT, env=env, capture_output=True, text=True)
