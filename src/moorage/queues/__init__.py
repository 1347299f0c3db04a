"""What each team deserves of the cluster, and who may take from whom. Pure."""
