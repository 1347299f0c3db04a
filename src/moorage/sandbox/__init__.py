"""A real control plane with a simulated fleet, on one machine."""
