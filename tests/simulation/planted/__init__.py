"""Realistic bugs, by name, which show that the checks can fail."""

from tests.simulation.planted import agent, assembler, scheduler

PLANTED = {
    **scheduler.BUGS,
    **agent.BUGS,
    **assembler.BUGS,
}
