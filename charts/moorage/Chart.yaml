apiVersion: v2
name: moorage
description: Shares, places, assembles and heals a cluster's GPUs and NPUs
type: application
version: 0.1.0
appVersion: "0.1.0"
kubeVersion: ">=1.30.0-0" # Admission policies, and tokens that name their node.
