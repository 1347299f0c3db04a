"""Machines for the simulated driver, by vendor."""
