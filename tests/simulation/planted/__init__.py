"""Realistic bugs, by name, which show that the checks can fail."""

import contextlib

from tests.simulation.planted import agent, assembler, scheduler

PLANTED = {
    **scheduler.BUGS,
    **agent.BUGS,
    **assembler.BUGS,
}


def planted(name):
    return PLANTED[name].planted() if name else contextlib.nullcontext()
