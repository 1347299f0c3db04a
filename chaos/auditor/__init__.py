"""Judges a cluster from what its API server shows. It imports nothing of Moorage's, so that no fault is shared."""
