"""Codecs between Kubernetes objects and the model."""
