"""The nodes on which pods really start: their devices, their kubelets, and the launchers in their containers."""

NAMESPACE = "live"
FLEET = {"simulation/fleet": "live"}  # The nodes' label, and the pods' selector.
STRAY = "simulation/stray"  # Labels a pod that is bound as if by a deposed leader, with any grant at all.
