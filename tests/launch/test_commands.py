import pytest

from moorage.launch.commands import command_for, expand
from moorage.launch.errors import CannotStart
from moorage.launch.protocol import Process

WORDS = {
    "references are replaced": ("$(A):$(A)", "1:1"),
    "an unknown one stays": ("$(date) $$(date)", "$(date) $$(date)"),
    "two dollars escape": ("$$(A) $$$(A)", "$(A) $1"),
    "a value is not expanded again": ("$(B)", "$(A)"),
    "a shell's dollars are its own": ("kill $$; $A ${A} $(A", "kill $$; $A ${A} $(A"),
}


@pytest.mark.parametrize(("word", "expected"), WORDS.values(), ids=list(WORDS))
def test_expand(word, expected):
    assert expand(word, {"A": "1", "B": "$(A)"}) == expected


def cards(**inherited):
    return command_for(Process(device_variables={"CARDS": (1, 2)}), ["run"], inherited).environment["CARDS"]


def test_devices_are_picked_among_those_that_the_container_sees():
    assert (cards(), cards(CARDS="4, 5,GPU-f"), cards(CARDS="")) == ("1,2", "5,GPU-f", "")
    with pytest.raises(CannotStart, match="CARDS is '4,5', which has no device at position 2"):
        cards(CARDS="4,5")


def test_the_assignments_own_arguments_are_not_expanded():
    process = Process(arguments=("$(A)",), environment={"A": "1"})
    assert command_for(process, ["$(A)", "$(HOME)"], {"A": "0", "HOME": "/"}).words == ("1", "$(HOME)", "$(A)")
