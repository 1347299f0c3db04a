"""What a member's make of device means for its launch."""

from collections.abc import Iterable

from moorage.assembly.engines import preset_of
from moorage.model.instances import InstanceSpec, Member


def device_variable(member: Member) -> str:
    """The variable that narrows a process to some of its container's devices."""
    return "ASCEND_RT_VISIBLE_DEVICES" if member.vendor.startswith(("ascend", "vnpu")) else "CUDA_VISIBLE_DEVICES"


def needs_rank_table(spec: InstanceSpec, members: Iterable[Member]) -> bool:
    if spec.cpu_only or preset_of(spec).choice("rankTable") == "none":
        return False
    return any(member.chips or member.vendor in ("ascend", "ascend-910") for member in members)
