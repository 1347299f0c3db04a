"""The ledger, copied a few nodes at a time into the rows that HAMi's series are made from."""

from collections import Counter
from collections.abc import Iterable, Iterator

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

_ROWS_PER_STEP = 256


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


class Rows:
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
        node = escaped(book.node.name)
        self.cards += (
            _Card(
                node,
                escaped(device.id),
                device.index,
                escaped(device.model),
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
        pod = (escaped(tenant.namespace), escaped(booking.node), escaped(tenant.name))
        rows: dict[tuple[int, str], _Share] = {}  # A container's MIG instances may be on one card.
        for grant in booking.grants:
            if grant.container not in tenant.containers:
                continue
            index = tenant.containers.index(grant.container)
            for share in grant.shares:
                row = rows.setdefault((index, share.device), _Share(*pod, index, escaped(share.device), 0, 0))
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
                row = _Quota(escaped(namespace), escaped(resource), f"{amount / factor:.15g}", used)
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
                escaped(book.node.name),
                escaped(each.device),
                used.device.index,
                escaped(each.uuid),
                escaped(each.profile),
                each.gpu_instance,
                each.compute_instance,
                each.placement.start,
                each.placement.size,
                migname=escaped(f"{each.profile}-{each.gpu_instance}"),
            )


def escaped(text: str) -> str:
    return text.replace("\\", r"\\").replace('"', r"\"").replace("\n", r"\n")
