"""The device plugin API of the kubelet, and the lock-free handoff on top of it."""
