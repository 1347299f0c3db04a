"""NVIDIA GPUs on the node."""

from moorage.agent.nvidia.platform import NvidiaPlatform
from moorage.agent.nvidia.settings import NvidiaSettings

__all__ = ["NvidiaPlatform", "NvidiaSettings"]
