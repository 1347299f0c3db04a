"""Runs the scheduler's own decider through time, on pods that wait, run, are evicted and leave."""
