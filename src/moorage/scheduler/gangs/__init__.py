"""Connects the gang keeper to Kubernetes."""
