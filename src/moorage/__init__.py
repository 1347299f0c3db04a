"""Moorage: a Kubernetes control plane for GPUs and NPUs."""
