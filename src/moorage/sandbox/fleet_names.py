"""Apart from the fleets themselves, so that the command line can name them without loading the agent."""

from enum import StrEnum


class Fleet(StrEnum):
    NVIDIA = "nvidia"
    MIG = "mig"
    ASCEND = "ascend"
    MIXED = "mixed"


class FaultKind(StrEnum):
    DEVICE = "device"
    NETWORK = "network"
    NODE = "node"
    RACK = "rack"
