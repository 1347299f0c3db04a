"""HAMi's series, as Prometheus text. docs/hami-metrics.md lists them.

A large cluster has hundreds of thousands of samples. So the ledger is copied into rows a few nodes at a time, and the
text is made from those in pieces, between which the caller lets the event loop run.
"""

import functools
import platform
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from importlib.metadata import version
from operator import attrgetter

from msgspec import Struct

from moorage.dialects.catalog import Catalog
from moorage.model.devices import WHOLE_CORES, Device
from moorage.model.nodes import MIB
from moorage.model.quotas import Meter
from moorage.model.requests import Booking
from moorage.placement.books import NodeBook
from moorage.placement.ledger import Ledger
from moorage.placement.quotas import Usage, usage_of
from moorage.placement.steps import Steps
from moorage.scheduler.metrics.hami_tenants import Tenant, Tenants

_ROWS_PER_STEP, _SAMPLES_PER_PIECE = 256, 1024
_ARCHITECTURES = {"x86_64": "amd64", "aarch64": "arm64"}  # As Go names them.


# A row has a field for each label, under HAMi's name for it. Text is stored escaped.
class _Card(Struct, gc=False):
    node: str
    device_uuid: str
    device_index: int
    device_type: str
    device_cores: int
    device_memory_limit: int
    limit_bytes: int
    used_bytes: int
    limit_cores: int
    used_cores: int
    tenants: int

    @property
    def used_fraction(self) -> float:
        return self.used_bytes / self.limit_bytes


class _Instance(Struct, frozen=True, gc=False):
    node: str
    device_uuid: str
    device_index: int
    mig_uuid: str
    profile: str
    gpu_instance_id: int | None
    compute_instance_id: int | None
    placement_start: int
    placement_size: int
    migname: str
    exists: int = 1


class _Share(Struct, gc=False):
    namespace: str
    node: str
    pod: str
    container_index: int
    device_uuid: str
    used_bytes: int
    used_cores: int


class _Quota(Struct, gc=False):
    namespace: str
    quota_name: str
    limit: str
    used: int


class _Series(Struct, frozen=True):
    name: str
    legacy_name: str
    help: str
    rows: str  # A list of _Snapshot.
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
    text = ",".join(f'{label}="{_escaped(value)}"' for label, value in labels.items())
    return _heading("hami_build_info", "1, with the scheduler's version.") + f"hami_build_info{{{text}}} 1\n".encode()


def allocation_text(ledger: Ledger, tenants: Tenants, catalog: Catalog, *, legacy: bool) -> Iterator[bytes]:
    """Each piece is quick to make, and some are empty. The ledger may change between them."""
    snapshot = _Snapshot(ledger, tenants, catalog)
    for _ in snapshot.take():
        yield b""
    for series in _SERIES:
        rows = getattr(snapshot, series.rows)
        yield _heading(series.name, series.help)
        yield from _samples(series.name, {label: label for label in series.labels}, series.value, rows)
        if legacy and series.legacy_name:
            old = {field: _OLD_LABELS[series.rows].get(field, field) for field in series.legacy_labels or series.labels}
            yield _heading(series.legacy_name, series.help)
            yield from _samples(series.legacy_name, old, series.value, rows)


class _Snapshot:
    """Each node is read at one moment, so its devices and its containers agree."""

    def __init__(self, ledger: Ledger, tenants: Tenants, catalog: Catalog) -> None:
        self.cards: list[_Card] = []
        self.instances: list[_Instance] = []
        self.shares: list[_Share] = []
        self.quota_use: list[_Quota] = []
        self.quota_limits: list[_Quota] = []
        self._ledger = ledger
        self._tenants = tenants.by_uid
        self._resources = {meter: (name, factor) for name, (meter, factor) in catalog.meters.items()}
        self._in_units = {vendor.kind for vendor in catalog.vendors if vendor.relative_cores}
        self._held: dict[str, Usage] = {}  # By namespace.

    def take(self) -> Steps[None]:
        rows = 0
        for name in list(self._ledger.nodes):
            if book := self._ledger.nodes.get(name):
                self._read_node(book.unclaimed())
                rows += 1 + len(book.devices) + len(book.bookings)
            if rows >= _ROWS_PER_STEP:
                rows = 0
                yield
        for done, namespace in enumerate(sorted({*self._held, *self._ledger.quotas.by_namespace}), 1):
            self._read_namespace(namespace)
            if done % _ROWS_PER_STEP == 0:
                yield

    def _read_node(self, book: NodeBook) -> None:
        node = _escaped(book.node.name)
        self.cards += (
            _Card(
                node,
                _escaped(device.id),
                device.index,
                _escaped(device.model),
                device.cores,
                device.memory_mib,
                limit_bytes=device.memory_mib * MIB,
                used_bytes=used.memory_mib * MIB,
                limit_cores=self._percent(device.cores, device),
                used_cores=self._percent(used.cores, device),
                tenants=used.tenants,
            )
            for used in book.devices
            if not (device := used.device).anonymous
        )
        instances: list[_Instance] = []
        for uid, booking in book.bookings.items():
            if tenant := self._tenants.get(uid):
                self.shares += self._shares_of(tenant, booking, book)
                instances += _instances_of(tenant, book)
                self._held.setdefault(tenant.namespace, Counter()).update(usage_of(booking.grants))
        # Prometheus takes a series only once, though a copied annotation may name an instance again.
        self.instances += {(each.device_uuid, each.migname): each for each in instances}.values()

    def _shares_of(self, tenant: Tenant, booking: Booking, book: NodeBook) -> Iterable[_Share]:
        pod = (_escaped(tenant.namespace), _escaped(booking.node), _escaped(tenant.name))
        rows: dict[tuple[int, str], _Share] = {}  # A container's MIG instances may be on one card.
        for grant in booking.grants:
            if grant.container not in tenant.containers:
                continue
            index = tenant.containers.index(grant.container)
            for share in grant.shares:
                row = rows.setdefault((index, share.device), _Share(*pod, index, _escaped(share.device), 0, 0))
                used = book.device_named(share.device)
                row.used_bytes += share.memory_mib * MIB
                row.used_cores += self._percent(share.cores, used.device) if used else share.cores
        return rows.values()

    def _read_namespace(self, namespace: str) -> None:
        """The series have no label for the quota object, so of several the one with the least left speaks."""
        quotas = self._ledger.quotas
        tightest: dict[Meter, tuple[int, int]] = {}  # The limit and the use.
        for quota in quotas.by_namespace.get(namespace, {}).values():
            usage = quotas.used(quota)
            for meter, limit in quota.limits.items():
                if meter not in tightest or limit.amount - usage[meter] < tightest[meter][0] - tightest[meter][1]:
                    tightest[meter] = limit.amount, usage[meter]
        unlimited = {meter: (0, used) for meter, used in self._held.get(namespace, {}).items()}
        for meter, (amount, used) in (unlimited | tightest).items():
            if meter in self._resources:
                resource, factor = self._resources[meter]
                row = _Quota(_escaped(namespace), _escaped(resource), f"{amount / factor:.15g}", used)
                self.quota_use.append(row)
                if meter in tightest:
                    self.quota_limits.append(row)

    def _percent(self, cores: int, device: Device) -> int:
        """Some vendors' cores are booked as compute units."""
        if device.cores == WHOLE_CORES or device.kind not in self._in_units:
            return cores
        return -(-cores * WHOLE_CORES // device.cores)


def _instances_of(tenant: Tenant, book: NodeBook) -> Iterator[_Instance]:
    for each in tenant.instances:
        if used := book.device_named(each.device):
            yield _Instance(
                _escaped(book.node.name),
                _escaped(each.device),
                used.device.index,
                _escaped(each.uuid),
                _escaped(each.profile),
                each.gpu_instance,
                each.compute_instance,
                each.placement.start,
                each.placement.size,
                migname=_escaped(f"{each.profile}-{each.gpu_instance}"),
            )


def _samples(name: str, labels: dict[str, str], value: str, rows: Sequence[object]) -> Iterator[bytes]:
    """`labels` has the name to show for each field."""
    line = name + "{" + "".join(f'{label}="%s",' for label in labels.values()) + 'zone="vGPU"} %s\n'
    fields = attrgetter(*labels, value)
    for start in range(0, len(rows), _SAMPLES_PER_PIECE):
        yield "".join([line % fields(row) for row in rows[start : start + _SAMPLES_PER_PIECE]]).encode()


def _heading(name: str, help: str) -> bytes:
    return f"# HELP {name} {help}\n# TYPE {name} gauge\n".encode()


def _escaped(text: str) -> str:
    return text.replace("\\", r"\\").replace('"', r"\"").replace("\n", r"\n")
