"""The conditions and events that tell waiting pods why."""
