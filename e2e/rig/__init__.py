"""A cluster of real nodes on one machine, inside namespaces that end with the run."""
