"""Tests under real kubelets and containerd. `python -m e2e` runs them, as root."""
