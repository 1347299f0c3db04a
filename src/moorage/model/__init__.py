"""Frozen types that every other package shares. They name no vendor and no annotation."""
