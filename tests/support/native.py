"""Builds the small C libraries that stand in for the vendors' drivers."""

import shutil
import subprocess
import sys
from pathlib import Path


def build_library(source: Path, name: str, directory: Path) -> Path:
    """Compiles one C file into the shared library `directory/name`."""
    compiler = ["cc"] if shutil.which("cc") else [sys.executable, "-m", "ziglang", "cc"]
    directory.mkdir(parents=True, exist_ok=True)
    library = directory / name
    command = [*compiler, "-std=gnu11", "-shared", "-fPIC", "-O1", "-o", str(library), str(source)]
    built = subprocess.run(command, capture_output=True, text=True, check=False)
    if built.returncode:
        raise RuntimeError(f"{source} does not compile:\n{built.stderr}")
    return library
