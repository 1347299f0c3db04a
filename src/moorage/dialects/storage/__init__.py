"""Kubernetes' storage objects, and the volumes of pods."""
