"""Finds places for all of a gang's members at once, by topology. Pure, and books nothing."""
