"""Teams' shares of the cluster."""
