"""Ascend chips, through libdcmi."""
