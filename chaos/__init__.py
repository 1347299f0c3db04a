"""Moorage on a real control plane, under churn and disturbances. Run it with `make chaos`."""
