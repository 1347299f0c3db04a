"""Bugs in the scheduler and in what it stands on."""

BUGS = {}
