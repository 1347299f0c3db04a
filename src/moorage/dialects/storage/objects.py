"""The fields of storage objects that Moorage reads. Each `read` gives the model, or raises InvalidInput."""

from collections.abc import Iterator, Mapping

from msgspec import field

from moorage.dialects.objects import LabelSelector, Metadata, NodeSelector, Quantities, Resources, Wire
from moorage.dialects.quantity import amount
from moorage.dialects.rules import read_selector
from moorage.dialects.storage.sources import SUCCESSORS, Disks, attachment_of
from moorage.model.rules import Operator, Requirement
from moorage.model.storage import EVERYWHERE, Attachment, Capacity, Claim, PersistentVolume, StorageClass, Terms, Wish

SELECTED_NODE = "volume.kubernetes.io/selected-node"
_BIND_COMPLETED = "pv.kubernetes.io/bind-completed"
_OLD_CLASS = "volume.beta.kubernetes.io/storage-class"
_NO_PROVISIONER = "kubernetes.io/no-provisioner"
_ZONE, _REGION = "topology.kubernetes.io/zone", "topology.kubernetes.io/region"
# Each label of a volume, and the one that a node may have in its place.
_ZONE_LABELS = {
    _ZONE: None,
    _REGION: None,
    "failure-domain.beta.kubernetes.io/zone": _ZONE,
    "failure-domain.beta.kubernetes.io/region": _REGION,
}
_IN_NO_ZONE = tuple(Requirement(key, Operator.DOES_NOT_EXIST) for key in _ZONE_LABELS)


class _Status(Wire):
    phase: str = ""


class _ClaimSpec(Wire):
    access_modes: frozenset[str] = frozenset()
    resources: Resources = field(default_factory=Resources)
    selector: LabelSelector = field(default_factory=LabelSelector)
    storage_class_name: str = ""
    volume_attributes_class_name: str = ""
    volume_mode: str = "Filesystem"
    volume_name: str = ""


class ClaimObject(Wire):
    metadata: Metadata
    spec: _ClaimSpec
    status: _Status = field(default_factory=_Status)

    def read(self) -> Claim:
        metadata, spec = self.metadata, self.spec
        return Claim(
            key=f"{metadata.namespace}/{metadata.name}",
            uid=metadata.uid,
            version=metadata.resource_version,
            wish=Wish(
                storage_class=metadata.annotations.get(_OLD_CLASS, spec.storage_class_name),
                size_bytes=amount("storage", spec.resources.requests.get("storage", 0)),
                access_modes=spec.access_modes,
                form=(spec.volume_mode, spec.volume_attributes_class_name),
                selector=read_selector(spec.selector),
            ),
            volume=spec.volume_name,
            bound=bool(spec.volume_name) and _BIND_COMPLETED in metadata.annotations,
            selected_node=metadata.annotations.get(SELECTED_NODE, ""),
            controller=next((owner.uid for owner in metadata.owner_references if owner.controller), ""),
            lost=self.status.phase == "Lost",
            deleting=bool(metadata.deletion_timestamp),
        )


class _ClaimRef(Wire):
    namespace: str = ""
    name: str = ""
    uid: str = ""


class _Csi(Wire):
    driver: str = ""
    volume_handle: str = ""


class _VolumeAffinity(Wire):
    required: NodeSelector | None = None


class _VolumeSpec(Disks):
    access_modes: frozenset[str] = frozenset()
    capacity: Quantities = field(default_factory=dict)
    claim_ref: _ClaimRef | None = None
    csi: _Csi | None = None
    node_affinity: _VolumeAffinity = field(default_factory=_VolumeAffinity)
    storage_class_name: str = ""
    volume_attributes_class_name: str = ""
    volume_mode: str = "Filesystem"


class VolumeObject(Wire):
    metadata: Metadata
    spec: _VolumeSpec
    status: _Status = field(default_factory=_Status)

    def read(self) -> PersistentVolume:
        metadata, spec, claim = self.metadata, self.spec, self.spec.claim_ref
        return PersistentVolume(
            name=metadata.name,
            version=metadata.resource_version,
            storage_class=metadata.annotations.get(_OLD_CLASS, spec.storage_class_name),
            size_bytes=amount("storage", spec.capacity.get("storage", 0)),
            access_modes=spec.access_modes,
            form=(spec.volume_mode, spec.volume_attributes_class_name),
            labels=metadata.labels,
            reach=_reach(spec.node_affinity.required),
            zones=tuple(_zones(metadata.labels)),
            attachment=attachment_of(spec.csi.driver, spec.csi.volume_handle) if spec.csi else spec.attachment(),
            claim=f"{claim.namespace}/{claim.name}" if claim else "",
            claim_uid=claim.uid if claim else "",
            available=self.status.phase == "Available",
            deleting=bool(metadata.deletion_timestamp),
        )


class _TopologyLabel(Wire):
    key: str
    values: tuple[str, ...] = ()


class _TopologyTerm(Wire):
    match_label_expressions: tuple[_TopologyLabel, ...] = ()


class ClassObject(Wire):
    metadata: Metadata
    provisioner: str = ""
    volume_binding_mode: str = ""
    allowed_topologies: tuple[_TopologyTerm, ...] = ()

    def read(self) -> StorageClass:
        terms = (
            tuple(Requirement(label.key, Operator.IN, label.values) for label in term.match_label_expressions)
            for term in self.allowed_topologies
        )
        provisioner = "" if self.provisioner == _NO_PROVISIONER else self.provisioner
        return StorageClass(
            provisioner=provisioner,
            driver=SUCCESSORS.get(provisioner, provisioner),
            waits_for_pod=self.volume_binding_mode == "WaitForFirstConsumer",
            reach=tuple(filter(None, terms)) if self.allowed_topologies else EVERYWHERE,
        )


class _Allocatable(Wire):
    count: int | None = None


class _NodeDriver(Wire):
    name: str
    allocatable: _Allocatable = field(default_factory=_Allocatable)


class _CsiNodeSpec(Wire):
    drivers: tuple[_NodeDriver, ...] | None = None


class CsiNodeObject(Wire):
    metadata: Metadata
    spec: _CsiNodeSpec

    def read(self) -> Mapping[str, int]:
        """Attach limits, by driver."""
        counts = {driver.name: driver.allocatable.count for driver in self.spec.drivers or ()}
        return {name: count for name, count in counts.items() if count is not None}


class _DriverSpec(Wire):
    storage_capacity: bool = False


class DriverObject(Wire):
    metadata: Metadata
    spec: _DriverSpec

    def read(self) -> bool:
        """Whether it publishes its capacity."""
        return self.spec.storage_capacity


class CapacityObject(Wire):
    metadata: Metadata
    storage_class_name: str = ""
    node_topology: LabelSelector | None = None
    capacity: str | int | None = None
    maximum_volume_size: str | int | None = None

    def read(self) -> Capacity:
        size = self.capacity if self.maximum_volume_size is None else self.maximum_volume_size
        return Capacity(
            storage_class=self.storage_class_name,
            size_bytes=amount("capacity", size or 0),
            reach=(read_selector(self.node_topology) or EVERYWHERE[0],) if self.node_topology else (),
        )


class _AttachmentSource(Wire):
    persistent_volume_name: str = ""


class _AttachmentSpec(Wire):
    node_name: str
    source: _AttachmentSource


class AttachmentObject(Wire):
    metadata: Metadata
    spec: _AttachmentSpec

    def read(self) -> Attachment:
        return Attachment(node=self.spec.node_name, volume=self.spec.source.persistent_volume_name)


def _reach(required: NodeSelector | None) -> Terms:
    """Kubernetes judges a volume's affinity by labels alone, so `matchFields` always holds."""
    if required is None:
        return EVERYWHERE
    return tuple(
        read_selector(LabelSelector(match_expressions=term.match_expressions)) or EVERYWHERE[0]
        for term in required.node_selector_terms or ()
        if term.match_expressions or term.match_fields
    )


def _zones(labels: Mapping[str, str]) -> Iterator[Terms]:
    for key, successor in _ZONE_LABELS.items():
        if all(zones := tuple(zone.strip() for zone in labels.get(key, "").split("__"))):
            terms: Terms = (_IN_NO_ZONE, (Requirement(key, Operator.IN, zones),))
            if successor:
                terms += ((Requirement(key, Operator.DOES_NOT_EXIST), Requirement(successor, Operator.IN, zones)),)
            yield terms
