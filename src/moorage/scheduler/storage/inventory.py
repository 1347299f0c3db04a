"""The cluster's storage objects, with the choices that are made and not yet seen in them."""

import logging
from collections.abc import Callable, Mapping
from typing import Any, Generic, TypeVar

from msgspec import Struct

from moorage.dialects.storage import objects
from moorage.kube.feeds import Feed
from moorage.kube.resources import CLAIMS, VOLUMES, Ref, Resource
from moorage.model.errors import InvalidInput
from moorage.model.storage import Attachment, Capacity, Claim, PersistentVolume, StorageClass, Terms, Wish
from moorage.scheduler.storage.shelf import Shelf
from moorage.scheduler.storage.terms import intersection, union

log = logging.getLogger(__name__)

CLASSES = Resource("storage.k8s.io", "v1", "storageclasses", namespaced=False)
CSI_NODES = Resource("storage.k8s.io", "v1", "csinodes", namespaced=False)
DRIVERS = Resource("storage.k8s.io", "v1", "csidrivers", namespaced=False)
CAPACITIES = Resource("storage.k8s.io", "v1", "csistoragecapacities", namespaced=True)
ATTACHMENTS = Resource("storage.k8s.io", "v1", "volumeattachments", namespaced=False)

Topic = tuple[str, str]  # Something that can change: its kind and its name.
SIGHT: Topic = ("sight", "")  # What the scheduler is unable to see.

_Item = TypeVar("_Item")


class Choice(Struct, frozen=True):
    """How an unbound claim is to get its volume, with the objects as they were when that was decided."""

    claim: Claim
    node: str
    volume: PersistentVolume | None  # None has one made.


class Index(Generic[_Item]):
    """Named items in groups."""

    def __init__(self) -> None:
        self._groups: dict[str, dict[str, _Item]] = {}

    def __getitem__(self, group: str) -> Mapping[str, _Item]:
        return self._groups.get(group, {})

    def add(self, group: str, name: str, item: _Item) -> None:
        self._groups.setdefault(group, {})[name] = item

    def discard(self, group: str, name: str) -> None:
        if group in self._groups:
            self._groups[group].pop(name, None)
            if not self._groups[group]:
                del self._groups[group]


class Table(dict[str, _Item]):
    """The readable objects of one resource, by name or namespace/name."""

    def __init__(self, on_change: Callable[[str, _Item | None, _Item | None], None]) -> None:
        super().__init__()
        self.unreadable: dict[str, str] = {}
        self._on_change = on_change

    def put(self, key: str, item: _Item | None, error: str = "") -> None:
        old, old_error = self.pop(key, None), self.unreadable.pop(key, "")
        if item is not None:
            self[key] = item
        if error:
            self.unreadable[key] = error
        if (old, old_error) != (item, error):
            self._on_change(key, old, item)

    def why_absent(self, key: str) -> str:
        return f"cannot be read ({self.unreadable[key]})" if key in self.unreadable else "does not exist"


class Inventory:
    def __init__(self, changed: Callable[[Topic], None], settle: Callable[[], None]) -> None:
        """`changed` hears of each topic that an event touches, and `settle` when it is time to act on them."""
        self.claims: Table[Claim] = Table(lambda key, _old, _new: changed(("claim", key)))
        self.volumes: Table[PersistentVolume] = Table(self._volume_changed)
        self.classes: Table[StorageClass] = Table(lambda name, _old, _new: self._class_changed(name))
        self.limits: Table[Mapping[str, int]] = Table(self._limits_changed)
        self.attachments_by_node: Index[Attachment] = Index()
        self.free_by_host: Index[PersistentVolume] = Index()
        self.choices: dict[str, Choice] = {}  # By claim.
        self.denied: set[str] = set()  # Resources that cannot be listed.
        self._drivers: Table[bool] = Table(self._driver_changed)
        self._capacities: Table[Capacity] = Table(self._capacity_changed)
        self._attachments: Table[Attachment] = Table(self._attachment_changed)
        self._attachments_by_volume: Index[Attachment] = Index()
        self._capacities_by_class: Index[Capacity] = Index()
        self._free_by_class: Index[PersistentVolume] = Index()
        self._kept_by_claim: Index[PersistentVolume] = Index()
        self._chosen: set[str] = set()
        self._sources: dict[str, dict[Wish, tuple[Shelf, Terms]]] = {}  # Remembered until their class changes.
        self._listed: set[Resource] = set()
        self._doubted: set[str] = set()
        self._changed = changed
        self._settle = settle

    def feeds(self) -> list[Feed]:
        return [
            self._feed(CLAIMS, objects.ClaimObject, self.claims),
            self._feed(VOLUMES, objects.VolumeObject, self.volumes),
            self._feed(CLASSES, objects.ClassObject, self.classes),
            self._feed(CSI_NODES, objects.CsiNodeObject, self.limits),
            self._feed(DRIVERS, objects.DriverObject, self._drivers),
            self._feed(CAPACITIES, objects.CapacityObject, self._capacities),
            self._feed(ATTACHMENTS, objects.AttachmentObject, self._attachments),
        ]

    def kept_for(self, claim: Claim) -> PersistentVolume | None:
        """The volume that names the claim, which the volume controller will bind to it."""
        kept = self._kept_by_claim[claim.key].values()
        return next((one for one in kept if one.claim_uid in ("", claim.uid) and one.could_hold(claim.wish)), None)

    def sources(self, wish: Wish) -> tuple[Shelf, Terms]:
        """The free volumes that suit a wish whose class exists, and the nodes for which one can be made."""
        known = self._sources.setdefault(wish.storage_class, {})
        if wish not in known:
            free = self._free_by_class[wish.storage_class].values()
            shelf = Shelf(volume for volume in free if volume.name not in self._chosen and volume.suits(wish))
            known[wish] = shelf, self._can_make(wish)
        return known[wish]

    def choose(self, choice: Choice) -> None:
        self.choices[choice.claim.key] = choice
        self._changed(("claim", choice.claim.key))
        if choice.volume:
            self._chosen.add(choice.volume.name)
            self._class_changed(choice.volume.storage_class)

    def unchoose(self, choice: Choice) -> None:
        del self.choices[choice.claim.key]
        self._changed(("claim", choice.claim.key))
        if choice.volume:
            self._chosen.discard(choice.volume.name)
            if (volume := self.volumes.get(choice.volume.name)) and volume.free:
                self._class_changed(volume.storage_class)

    def _can_make(self, wish: Wish) -> Terms:
        storage_class = self.classes[wish.storage_class]
        if not (provisioner := storage_class.provisioner):
            return ()
        if not (wish.size_bytes and self._drivers.get(provisioner, provisioner in self._drivers.unreadable)):
            return storage_class.reach
        capacities = self._capacities_by_class[wish.storage_class].values()
        return intersection(storage_class.reach, union(c.reach for c in capacities if c.size_bytes >= wish.size_bytes))

    def _feed(self, resource: Resource, type: type[Any], table: Table[Any]) -> Feed:
        def put(ref: Ref, item: object, error: str = "") -> None:
            if error:
                log.warning("cannot read %s %s: %s", resource, ref, error)
            table.put(str(ref), item, error)
            if resource in self._listed:  # Or else a first list would have a pod read again for each object in it.
                self._settle()

        def apply(obj: Any) -> None:
            ref = Ref(obj.metadata.namespace, obj.metadata.name, obj.metadata.uid)
            try:
                item = obj.read()
            except InvalidInput as error:
                put(ref, None, str(error))
            else:
                put(ref, item)

        def listed(available: bool) -> None:
            self._listed.add(resource)
            if available == (str(resource) in self.denied):
                self.denied ^= {str(resource)}
                self._changed(SIGHT)
            self._settle()

        return Feed(
            resource, type, apply, lambda ref: put(ref, None), lambda ref, _raw, why: put(ref, None, why), True, listed
        )

    def _class_changed(self, name: str) -> None:
        self._sources.pop(name, None)
        self._changed(("class", name))

    def _volume_changed(self, name: str, old: PersistentVolume | None, new: PersistentVolume | None) -> None:
        if old:
            self._free_by_class.discard(old.storage_class, name)
            self.free_by_host.discard(old.host, name)
            self._kept_by_claim.discard(old.claim, name)
        if new and new.free:
            self._free_by_class.add(new.storage_class, name, new)
            if new.host:
                self.free_by_host.add(new.host, name, new)
        elif new and new.claim:
            self._kept_by_claim.add(new.claim, name, new)
        for volume in filter(None, (old, new)):
            if volume.free:
                self._changed(("limits", volume.host))
                if name not in self._chosen:
                    self._class_changed(volume.storage_class)
            self._changed(("claim", volume.claim))
        self._changed(("volume", name))
        for attachment in self._attachments_by_volume[name].values():
            self._changed(("limits", attachment.node))

    def _limits_changed(self, node: str, _old: object, _new: object) -> None:
        self._changed(("limits", node))
        if (node in self.limits.unreadable) != (node in self._doubted):
            self._doubted ^= {node}
            self._changed(SIGHT)

    def _driver_changed(self, driver: str, _old: object, _new: object) -> None:
        for name, storage_class in self.classes.items():
            if storage_class.provisioner == driver:
                self._class_changed(name)

    def _capacity_changed(self, key: str, old: Capacity | None, new: Capacity | None) -> None:
        if old:
            self._capacities_by_class.discard(old.storage_class, key)
            self._class_changed(old.storage_class)
        if new:
            self._capacities_by_class.add(new.storage_class, key, new)
            self._class_changed(new.storage_class)

    def _attachment_changed(self, name: str, old: Attachment | None, new: Attachment | None) -> None:
        if old:
            self.attachments_by_node.discard(old.node, name)
            self._attachments_by_volume.discard(old.volume, name)
            self._changed(("limits", old.node))
        if new:
            self.attachments_by_node.add(new.node, name, new)
            self._attachments_by_volume.add(new.volume, name, new)
            self._changed(("limits", new.node))
