"""A few seeds of what `make simulate` plays many of."""

import os
import subprocess
import sys
from collections import Counter

import pytest

from tests.simulation.aims import AIMS
from tests.simulation.parts import PARTS
from tests.simulation.run import simulate
from tests.simulation.weather import KINDS

pytestmark = pytest.mark.filterwarnings("ignore:coroutine .* was never awaited")  # A killed process leaves some.


def command(*arguments, hash_seed=0):
    line = [sys.executable, "-m", "tests.simulation", "--processes", "1", *arguments]
    environment = os.environ | {"PYTHONHASHSEED": str(hash_seed)}
    return subprocess.run(line, env=environment, cwd=__file__.rpartition("/tests/")[0], capture_output=True, text=True)


def digests_of(output):
    return [line.split()[-1] for line in output.splitlines() if ": digest " in line]


def test_no_seed_ends_with_a_violation_and_together_they_meet_every_fault():
    totals = Counter()
    for seed in range(30):
        run = simulate(seed, PARTS)
        assert not run.problem, f'{run.problem}\nReplay it: make simulate ARGS="--seeds {seed} --verbose"'
        totals += run.totals
    assert [what for what in ("binds", "evictions", *(f"fault: {kind}" for kind in KINDS)) if not totals[what]] == []


@pytest.mark.parametrize("aim", AIMS)
def test_no_aimed_run_ends_with_a_violation(aim):
    for seed in range(5):
        problem = simulate(seed, PARTS, traits=AIMS[aim](seed)).problem
        assert not problem, f'{problem}\nReplay it: make simulate ARGS="--seeds {seed} --aim {aim} --verbose"'


def test_a_seed_has_the_same_history_in_any_process_whatever_ran_before():
    here = [simulate(seed, PARTS).digest() for seed in (5, 4, 3, 2)][::-1]
    assert len(set(here)) == 4
    assert digests_of(command("--seeds", "2-5", "--digests", "--verbose", hash_seed=1).stdout) == here


@pytest.mark.lengthy
def test_no_history_depends_on_the_order_of_a_set():
    first, second = (digests_of(command("--seeds", "0-99", "--digests", hash_seed=n).stdout) for n in (1, 2))
    assert (len(first), first) == (100, second)


def test_the_command_goes_on_past_a_failure_and_says_how_to_replay_it():
    result = command("--seeds", "0-2", "--plant", "callback-raises")
    assert result.returncode == 1
    assert 'replay: make simulate ARGS="--seeds 2 --plant callback-raises --verbose"' in result.stdout
    assert "3 with a violation" in result.stdout
