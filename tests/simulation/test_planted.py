"""Every check can fail: each planted bug is caught by the one that is meant for it."""

import pytest

from tests.simulation.planted import PLANTED

pytestmark = pytest.mark.filterwarnings("ignore:coroutine .* was never awaited")  # A killed process leaves some.

_MOST_SEEDS = 300  # Ample: the rarest bugs show in about one of fifteen runs with their traits.


@pytest.mark.parametrize("name", PLANTED)
def test_the_code_that_a_bug_edits_is_still_there(name):
    bug = PLANTED[name]
    sound = bug.function.__code__
    with bug.planted():
        assert bug.function.__code__ != sound
    assert bug.function.__code__ is sound


@pytest.mark.lengthy
@pytest.mark.parametrize("name", PLANTED)
def test_some_seed_catches_a_planted_bug(name):
    bug = PLANTED[name]
    problems = (bug.simulate(seed).problem for seed in range(_MOST_SEEDS))
    assert any(problem and problem.check == bug.check for problem in problems)
