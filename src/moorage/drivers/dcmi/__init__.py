"""Ascend chips, through libdcmi. docs/ascend-driver.md says what is read."""

from moorage.drivers.dcmi.driver import DcmiDriver

__all__ = ["DcmiDriver"]
