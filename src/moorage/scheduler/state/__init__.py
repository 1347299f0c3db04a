"""What the scheduler knows of the cluster. No I/O, so a leader, `why` and `replay` all keep it."""
