"""The stand-in GPUs of a replay. A trace gives shares but no sizes, so a share is asked for as device memory."""

from moorage.replay.trace import WHOLE_GPU

_MIB_PER_THOUSANDTH = 16
DEVICE_MIB = WHOLE_GPU * _MIB_PER_THOUSANDTH
DEVICE_SLOTS = WHOLE_GPU  # Enough for the smallest shares to fill a device.


def share_mib(gpu_milli: int) -> int:
    return gpu_milli * _MIB_PER_THOUSANDTH


def device_id(node: str, index: int) -> str:
    return f"GPU-{node}-{index}"


def device_index(identifier: str) -> int:
    return int(identifier.rpartition("-")[2])
