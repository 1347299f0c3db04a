"""The NUMA node of a chip, from the driver and sysfs."""

import re
from contextlib import suppress
from pathlib import Path

from moorage.drivers.dcmi.api import Address, Api, optional


def numa_of(api: Api, chip: Address, sysfs: Path) -> int:
    """0 if nothing says. The CPUs are tried first, since not every chip is on PCI."""
    if cpus := _ranges(optional(lambda: api.near_cpus(chip)) or ""):
        lowest = min(cpu_range.start for cpu_range in cpus)
        for node in sysfs.glob("devices/system/node/node[0-9]*"):
            with suppress(OSError, ValueError):
                if any(lowest in cpu_range for cpu_range in _ranges((node / "cpulist").read_text())):
                    return int(node.name.removeprefix("node"))
    if pcie := optional(lambda: api.pcie(chip)):
        slot = f"{pcie.domain:04x}:{pcie.bus:02x}:{pcie.device:02x}.{pcie.function:x}"
        with suppress(OSError, ValueError):
            return max(0, int((sysfs / "bus/pci/devices" / slot / "numa_node").read_text()))
    return 0


def _ranges(cpu_list: str) -> list[range]:
    return [
        range(int(first), int(last or first) + 1) for first, last in re.findall(r"(\d{1,6})(?:-(\d{1,6}))?", cpu_list)
    ]
