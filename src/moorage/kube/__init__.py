"""A small Kubernetes client: credentials, verbs, informers and leases."""
