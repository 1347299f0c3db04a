"""Judges device faults and decides when a reset is safe. The caller brings the time and does the I/O."""
