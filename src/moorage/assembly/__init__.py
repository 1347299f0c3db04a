"""From an instance's pods to their ranks, endpoints and orders. Pure."""
