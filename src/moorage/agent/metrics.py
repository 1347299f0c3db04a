"""What each device and each pod uses, read from the driver at a scrape. docs/agent.md lists the series."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

from prometheus_client import CollectorRegistry, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from moorage.agent.stock import Stock
from moorage.agent.vetting import live_grants
from moorage.dialects import objects
from moorage.drivers.protocol import Reading
from moorage.model.health import DeviceReport, Report
from moorage.model.nodes import MIB

# The systemd cgroup driver writes the uid with underscores.
_POD_IN_CGROUP = re.compile(r"pod([0-9a-f]{8}(?:[-_][0-9a-f]{4}){3}[-_][0-9a-f]{12})")
_DEVICE, _POD = ["device", "index", "model"], ["namespace", "pod", "device"]


class _Scrape(Collector):
    def __init__(self, families: Sequence[Metric]) -> None:
        self._families = families

    def collect(self) -> Iterator[Metric]:
        return iter(self._families)


def exposition(
    stock: Stock | None, readings: Sequence[Reading] | None, pods: Mapping[str, objects.Pod], proc: Path = Path("/proc")
) -> bytes:
    """`readings` is None if the driver did not answer. What was not read has no sample."""
    families = [GaugeMetricFamily("moorage_driver_up", "1 if the driver answered.", int(readings is not None))]
    if stock:
        families += [*_devices(stock, readings or ()), *_grants(pods), *_use_by_pod(readings or (), pods, proc)]
    return _text(families)


def health_exposition(devices: Iterable[str], report: Report, resets: Counter[str]) -> bytes:
    faults = GaugeMetricFamily("moorage_device_fault", "1 for each fault.", labels=["device", "code", "level"])
    phases = GaugeMetricFamily("moorage_device_phase", "1 for the phase that it is in.", labels=["device", "phase"])
    begun = CounterMetricFamily("moorage_device_resets", "Resets that this process has begun.", labels=["device"])
    for device in devices:
        told = report.devices.get(device, DeviceReport())
        for code, level in sorted({(fault.code, fault.level.value) for fault in told.faults}):
            faults.add_metric([device, code, level], 1)
        phases.add_metric([device, told.phase.value], 1)
        begun.add_metric([device], resets[device])
    return _text([faults, phases, begun])


def _text(families: Sequence[Metric]) -> bytes:
    registry = CollectorRegistry()
    registry.register(_Scrape(families))
    return generate_latest(registry)


def _devices(stock: Stock, readings: Sequence[Reading]) -> list[GaugeMetricFamily]:
    families = [
        GaugeMetricFamily(f"moorage_device_{name}", text, labels=_DEVICE)
        for name, text in (
            ("present", "1 while the driver finds it."),
            ("memory_bytes", "Its real memory."),
            ("memory_used_bytes", "Memory in use."),
            ("utilisation_ratio", "How busy it is, from 0 to 1."),
            ("temperature_celsius", "Its temperature."),
            ("power_watts", "The power that it draws."),
        )
    ]
    by_device = {reading.device: reading for reading in readings}
    for item in {item.found.id: item for item in stock.items.values()}.values():
        found = item.found
        read = by_device.get(found.id) or Reading(device=found.id)
        busy = None if read.utilisation is None else read.utilisation / 100
        values = (int(not item.lost), found.memory_mib * MIB, read.memory_bytes, busy, read.celsius, read.watts)
        for family, value in zip(families, values, strict=True):
            if value is not None:
                family.add_metric([found.id, str(found.index), found.model], value)
    return families


def _grants(pods: Mapping[str, objects.Pod]) -> list[GaugeMetricFamily]:
    memory: Counter[tuple[str, ...]] = Counter()
    cores: Counter[tuple[str, ...]] = Counter()
    for pod in pods.values():
        for grant in live_grants(pod):
            for share in grant.shares:
                key = (pod.metadata.namespace, pod.metadata.name, share.device, grant.container)
                memory[key] += share.memory_mib * MIB
                cores[key] += share.cores
    return [
        _family("memory_granted_bytes", "Device memory in a container's grant.", [*_POD, "container"], memory),
        _family("cores_granted_ratio", "Cores in its grant, from 0 to 1.", [*_POD, "container"], cores, 100),
    ]


def _use_by_pod(readings: Sequence[Reading], pods: Mapping[str, objects.Pod], proc: Path) -> list[GaugeMetricFamily]:
    memory: Counter[tuple[str, ...]] = Counter()
    busy: Counter[tuple[str, ...]] = Counter()
    for reading in readings:
        for process in reading.processes:
            if pod := pods.get(_pod_of(process.pid, proc)):
                key = (pod.metadata.namespace, pod.metadata.name, reading.device)
                for counter, value in ((memory, process.memory_bytes), (busy, process.utilisation)):
                    if value is not None:
                        counter[key] += value
    return [
        _family("memory_used_bytes", "Device memory that a pod's processes use.", _POD, memory),
        _family("utilisation_ratio", "How busy they keep the device, from 0 to 1.", _POD, busy, 100),
    ]


def _family(
    name: str, text: str, labels: list[str], values: Counter[tuple[str, ...]], unit: int = 1
) -> GaugeMetricFamily:
    family = GaugeMetricFamily(f"moorage_pod_{name}", text, labels=labels)
    for key, value in values.items():
        family.add_metric(key, value / unit)
    return family


def _pod_of(pid: int, proc: Path) -> str:
    try:
        found = _POD_IN_CGROUP.search((proc / str(pid) / "cgroup").read_text(errors="replace"))
    except OSError:
        return ""
    return found[1].replace("_", "-") if found else ""
