"""What HAMi's series say of a pod and the ledger does not keep: its name, its containers' order, its MIG instances."""

import sys

from msgspec import Struct, field

from moorage.dialects import objects
from moorage.dialects.hami import keys
from moorage.dialects.hami.registers import Placement, decode
from moorage.dialects.handover import outline_of
from moorage.model.errors import InvalidInput
from moorage.model.partitions import Partition, Span
from moorage.model.requests import Booking
from moorage.placement.ledger import Ledger


class MigInstance(Struct, frozen=True, kw_only=True, gc=False):
    """The plugin adds the last three fields once it has created the instance."""

    device: str = field(name="gpuUUID")
    profile: str
    placement: Placement
    uuid: str = field(name="migUUID", default="")
    gpu_instance: int | None = field(name="gpuInstanceID", default=None)
    compute_instance: int | None = field(name="computeInstanceID", default=None)


class Tenant(Struct, frozen=True, gc=False):
    namespace: str
    name: str
    containers: tuple[str, ...]  # In start order. Pods that are alike share the tuple.
    instances: tuple[MigInstance, ...]


class Tenants:
    """The bound pods that hold devices."""

    def __init__(self, ledger: Ledger) -> None:
        self.by_uid: dict[str, Tenant] = {}
        self._ledger = ledger

    def see(self, pod: objects.Pod) -> None:
        """Call it once the ledger has seen this version."""
        metadata = pod.metadata
        if pod.spec.node_name and (booking := self._ledger.bookings.get(metadata.uid)) and booking.grants:
            self.by_uid[metadata.uid] = Tenant(
                sys.intern(metadata.namespace), metadata.name, outline_of(pod).containers, _created(pod, booking)
            )
        else:
            self.forget(metadata.uid)

    def forget(self, uid: str) -> None:
        self.by_uid.pop(uid, None)


def _created(pod: objects.Pod, booking: Booking) -> tuple[MigInstance, ...]:
    if not (text := pod.metadata.annotations.get(keys.MIG_ALLOCATIONS)):
        return ()
    try:
        listed = decode(text, MigInstance)
    except InvalidInput:
        return ()  # The booking does not depend on the plugin's fields, so it stands.
    held = {(share.device, share.partition) for grant in booking.grants for share in grant.shares}
    return tuple(
        each
        for each in listed
        if each.uuid
        and None not in (each.gpu_instance, each.compute_instance)
        and (each.device, Partition(each.profile, Span(each.placement.start, each.placement.size))) in held
    )
