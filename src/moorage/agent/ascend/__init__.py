"""Huawei's Ascend NPUs."""

from moorage.agent.ascend.platform import AscendPlatform
from moorage.agent.ascend.settings import AscendSettings

__all__ = ["AscendPlatform", "AscendSettings"]
