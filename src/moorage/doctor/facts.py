"""Everything that the checks judge. A fact that could not be had is an `Unknown`, which says why."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from typing import Generic, TypeVar

from msgspec import Struct

from moorage.dialects import native, objects
from moorage.dialects.catalog import Catalog
from moorage.dialects.gang_objects import GangObject
from moorage.dialects.leases import LeaseSpec
from moorage.dialects.nodes import read_node
from moorage.dialects.pods import PodReader
from moorage.dialects.quotas import ResourceQuota
from moorage.doctor.findings import NotUsed, Unknown, known
from moorage.doctor.installation import Component, Role
from moorage.doctor.objects import Definition, Head, Node, PolicyBinding, Webhook
from moorage.kube.resources import Ref
from moorage.model import nodes as model
from moorage.model.devices import Device
from moorage.model.errors import InvalidInput
from moorage.model.requests import Booking
from moorage.placement.books import NodeBook

T = TypeVar("T")

# Node feature discovery and the vendors' own tools set these where there is hardware.
_HARDWARE_LABELS = ("nvidia.com/gpu.present", "feature.node.kubernetes.io/pci-10de.present")


@dataclass(frozen=True)
class Listing(Generic[T]):
    items: Sequence[T] = ()
    unreadable: Sequence[str] = ()  # Each one's name, and what is wrong.


class Leadership(Struct, frozen=True):
    role: Role
    lease: Ref
    spec: LeaseSpec | None  # None if there is no such Lease.
    renewed: bool = False  # It changed while the doctor watched, whatever the clocks say.


class Trial(Struct, frozen=True, kw_only=True):
    """A dry run of a pod that asks for part of a GPU."""

    namespace: str
    namespace_labels: Mapping[str, str] = {}
    pod: objects.Pod | None = None  # As it would have been stored.
    refusal: str = ""


class Site(Struct, frozen=True):
    """A node with accelerators, or with signs of them."""

    stored: Node
    node: model.Node

    @property
    def name(self) -> str:
        return self.node.name

    @property
    def annotations(self) -> Mapping[str, str]:
        return self.stored.metadata.annotations

    @property
    def has_inventory(self) -> bool:
        return native.INVENTORY in self.annotations

    @property
    def own_devices(self) -> list[Device]:
        """Those that Moorage's agent serves."""
        return [device for device in self.node.devices if not (device.plugin or device.anonymous)]


@dataclass(frozen=True, kw_only=True)
class Facts:
    now: datetime
    components: Sequence[Component] | Unknown  # Empty for an installation that is run by hand.
    catalog: Catalog | Unknown
    agent_settings: str | Unknown  # The text of the file.
    definitions: Mapping[str, Definition] | Unknown
    leaderships: Sequence[Leadership] | Unknown
    refusals: Sequence[str] | Unknown  # The rights that service accounts need and lack.
    policies: Sequence[Head] | Unknown
    policy_bindings: Sequence[PolicyBinding] | Unknown
    webhooks: Sequence[Webhook] | Unknown
    ready_endpoints: Mapping[str, int] | Unknown  # By the webhooks' Services.
    trial: Trial | Unknown
    runtime_classes: Sequence[Head] | Unknown
    nodes: Listing[Node] | Unknown
    pods: Listing[objects.Pod] | Unknown  # Those that are bound and have not ended.
    gangs: Listing[GangObject] | Unknown
    quotas: Listing[ResourceQuota] | Unknown
    instances: Listing[Head] | Unknown

    def running(self, role: Role) -> list[Component]:
        return [component for component in known(self.components) if component.role is role]

    @cached_property
    def fleet(self) -> Listing[Site]:
        nodes, catalog = known(self.nodes), known(self.catalog)
        sites, unreadable = [], list(nodes.unreadable)
        for stored in nodes.items:
            try:
                site = Site(stored, read_node(stored, catalog=catalog))
            except InvalidInput as error:
                unreadable.append(f"{stored.metadata.name}: {error}")
            else:
                sites += [site] * _has_accelerators(site, catalog)
        return Listing(sites, unreadable)

    @property
    def sites(self) -> Sequence[Site]:
        if not self.fleet.items:
            raise NotUsed("no node has accelerators")
        return self.fleet.items

    @cached_property
    def residents(self) -> Mapping[str, Sequence[objects.Pod]]:
        """By node."""
        residents = defaultdict(list)
        for pod in known(self.pods).items:
            residents[pod.spec.node_name].append(pod)
        return residents

    @cached_property
    def books(self) -> Sequence[NodeBook]:
        """The scheduler's own accounts of each site, with pods by name and no reservations."""
        reader = PodReader(known(self.catalog))

        def bookings(node: str) -> dict[str, Booking]:
            pods = self.residents.get(node, ())
            return {f"{pod.metadata.namespace}/{pod.metadata.name}": reader.booking(pod) for pod in pods}

        return [NodeBook(site.node, row, bookings(site.name)) for row, site in enumerate(self.sites)]


def _has_accelerators(site: Site, catalog: Catalog) -> bool:
    node = site.node
    return bool(
        node.devices
        or node.device_fault
        or node.notice
        or site.has_inventory
        or any(vendor.register in site.annotations for vendor in catalog.vendors)
        or any(node.labels.get(label) == "true" for label in _HARDWARE_LABELS)
    )
