"""Runs the fault model on a node: feeds it, stores it, publishes it, and carries out its resets."""
