"""Runs a recorded workload through the placement engine."""
