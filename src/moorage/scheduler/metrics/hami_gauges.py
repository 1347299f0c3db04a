"""HAMi's series, as Prometheus text. docs/hami-metrics.md lists them.

A large cluster has hundreds of thousands of samples. So the ledger is copied into rows a few nodes at a time, and the
text is made from those in pieces, between which the caller lets the event loop run.
"""

import functools
import platform
from collections.abc import Iterator, Sequence
from importlib.metadata import version
from operator import attrgetter

from msgspec import Struct

from moorage.dialects.catalog import Catalog
from moorage.placement.ledger import Ledger
from moorage.scheduler.metrics.hami_rows import Rows, escaped
from moorage.scheduler.metrics.hami_tenants import Tenants

_SAMPLES_PER_PIECE = 1024
_ARCHITECTURES = {"x86_64": "amd64", "aarch64": "arm64"}  # As Go names them.


class _Series(Struct, frozen=True):
    name: str
    legacy_name: str
    help: str
    rows: str  # Which list of a Rows.
    value: str  # A field of those rows.
    labels: tuple[str, ...]
    legacy_labels: tuple[str, ...] = ()  # If they are not the same fields.


_CARD = ("node", "device_uuid", "device_index")
_TYPED = (*_CARD, "device_type")
_INSTANCE = ("mig_uuid", "profile", "gpu_instance_id", "compute_instance_id", "placement_start", "placement_size")
_SHARE = ("namespace", "node", "pod", "container_index", "device_uuid")
_QUOTA = ("namespace", "quota_name")
# fmt: off
_SERIES = (
    _Series("hami_gpu_memory_limit_bytes", "GPUDeviceMemoryLimit",
            "A device's memory.", "cards", "limit_bytes", _TYPED),
    _Series("hami_gpu_memory_allocated_bytes", "GPUDeviceMemoryAllocated",
            "A device's memory that is given out.", "cards", "used_bytes", (*_TYPED, "device_cores")),
    _Series("hami_gpu_core_limit_ratio", "GPUDeviceCoreLimit",
            "A device's cores, in percent.", "cards", "limit_cores", _TYPED),
    _Series("hami_gpu_core_allocated_ratio", "GPUDeviceCoreAllocated",
            "A device's cores that are given out, in percent.", "cards", "used_cores", _TYPED),
    _Series("hami_gpu_shared_count", "GPUDeviceSharedNum",
            "A device's slots that are taken.", "cards", "tenants", _TYPED),
    _Series("hami_node_gpu_overview", "nodeGPUOverview",
            "Bytes given out, beside the device's size.", "cards", "used_bytes",
            (*_TYPED, "device_cores", "device_memory_limit")),
    _Series("hami_node_gpu_memory_allocated_ratio", "nodeGPUMemoryPercentage",
            "The part of a device's memory that is given out, from 0 to 1.", "cards", "used_fraction", _TYPED, _CARD),
    _Series("hami_node_gpu_mig_instance_info", "nodeGPUMigInstance",
            "1 for each MIG instance that exists.", "instances", "exists", (*_CARD, *_INSTANCE), (*_CARD, "migname")),
    _Series("hami_vgpu_memory_allocated_bytes", "vGPUMemoryAllocated",
            "The memory that a container holds of a device.", "shares", "used_bytes", _SHARE),
    _Series("hami_vgpu_core_allocated_ratio", "vGPUCoreAllocated",
            "The cores that a container holds of a device, in percent.", "shares", "used_cores", _SHARE),
    _Series("hami_resource_quota_used", "QuotaUsed",
            "What a namespace holds, in MiB or cores.", "quota_use", "used", (*_QUOTA, "limit")),
    _Series("hami_resource_quota_limit", "",
            "A namespace's limit, in the unit that its quota is written in.", "quota_limits", "limit", _QUOTA),
)
# fmt: on
_OLD_CARD_LABELS = {
    "node": "nodeid",
    "device_uuid": "deviceuuid",
    "device_index": "deviceidx",
    "device_type": "devicetype",
    "device_cores": "devicecores",
    "device_memory_limit": "devicememorylimit",
}
_OLD_LABELS = {
    "cards": _OLD_CARD_LABELS,
    "instances": _OLD_CARD_LABELS,
    "shares": dict(zip(_SHARE, ("podnamespace", "nodename", "podname", "containeridx", "deviceuuid"), strict=True)),
    "quota_use": {"namespace": "quotanamespace", "quota_name": "quotaName"},
}


@functools.cache
def build_info() -> bytes:
    """Moorage has no revision, build date or Go version. To Prometheus an empty label is an absent one."""
    machine = platform.machine()
    labels = dict.fromkeys(("revision", "build_date", "go_version"), "") | {
        "version": f"moorage-{version('moorage')}",
        "compiler": f"{platform.python_implementation()} {platform.python_version()}",
        "platform": f"{platform.system().lower()}/{_ARCHITECTURES.get(machine, machine)}",
    }
    text = ",".join(f'{label}="{escaped(value)}"' for label, value in labels.items())
    return _heading("hami_build_info", "1, with the scheduler's version.") + f"hami_build_info{{{text}}} 1\n".encode()


def allocation_text(ledger: Ledger, tenants: Tenants, catalog: Catalog, *, legacy: bool) -> Iterator[bytes]:
    """Each piece is quick to make, and some are empty. The ledger may change between them."""
    copied = Rows(ledger, tenants, catalog)
    for _ in copied.take():
        yield b""
    for series in _SERIES:
        rows = getattr(copied, series.rows)
        yield _heading(series.name, series.help)
        yield from _samples(series.name, {label: label for label in series.labels}, series.value, rows)
        if legacy and series.legacy_name:
            old = {field: _OLD_LABELS[series.rows].get(field, field) for field in series.legacy_labels or series.labels}
            yield _heading(series.legacy_name, series.help)
            yield from _samples(series.legacy_name, old, series.value, rows)


def _samples(name: str, labels: dict[str, str], value: str, rows: Sequence[object]) -> Iterator[bytes]:
    """`labels` has the name to show for each field."""
    line = name + "{" + "".join(f'{label}="%s",' for label in labels.values()) + 'zone="vGPU"} %s\n'
    fields = attrgetter(*labels, value)
    for start in range(0, len(rows), _SAMPLES_PER_PIECE):
        yield "".join([line % fields(row) for row in rows[start : start + _SAMPLES_PER_PIECE]]).encode()


def _heading(name: str, help: str) -> bytes:
    return f"# HELP {name} {help}\n# TYPE {name} gauge\n".encode()
