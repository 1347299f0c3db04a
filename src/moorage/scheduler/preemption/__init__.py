"""Evicting some work so that more urgent work can run."""
