"""NVIDIA GPUs, through NVML."""

from moorage.drivers.nvml.driver import NvmlDriver

__all__ = ["NvmlDriver"]
