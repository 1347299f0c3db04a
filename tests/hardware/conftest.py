"""Real NVIDIA GPUs, which these tests only read and compute on. Where there is none, they are skipped."""

import csv
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest

from moorage.drivers.nvml import NvmlDriver
from moorage.drivers.protocol import DriverMissing

_FIELDS = ("uuid", "name", "memory.total", "driver_version", "mig.mode.current")


@pytest.fixture
def driver():
    try:
        driver = NvmlDriver()
    except DriverMissing as error:
        pytest.skip(str(error))
    survey = driver.survey()
    if not (survey.devices or survey.problems):
        pytest.skip("there is no GPU")
    return driver


@pytest.fixture
def listed(driver):
    """What nvidia-smi says of each GPU."""
    query = ["nvidia-smi", f"--query-gpu={','.join(_FIELDS)}", "--format=csv,noheader,nounits"]
    lines = subprocess.check_output(query, text=True).splitlines()
    return {row["uuid"]: row for row in csv.DictReader(lines, _FIELDS, skipinitialspace=True)}


@pytest.fixture
def whole_gpu(listed):
    if not (whole := [uuid for uuid, row in listed.items() if row["mig.mode.current"] != "Enabled"]):
        pytest.skip("every GPU is in MIG mode")
    return whole[0]


@pytest.fixture
def occupy():
    """Starts a process that holds memory on a GPU, and keeps it busy until its input is closed."""
    with ExitStack() as stack:

        def start(uuid, mib):
            command = [sys.executable, Path(__file__).with_name("occupant.py"), uuid, str(mib)]
            process = stack.enter_context(subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE))
            assert process.stdout.readline() == b"working\n"
            return process

        yield start
