"""What the ledger counts of volumes, and up to how many.

A node's free local volumes are counted as if they were one more driver's attach limit, so that the planner can see how
many members of a gang the node can serve.
"""

from collections import Counter
from collections.abc import Iterator, Set

from moorage.model.storage import Claim
from moorage.model.volumes import Volume
from moorage.scheduler.storage.claims import is_open
from moorage.scheduler.storage.inventory import Inventory


def counted(inventory: Inventory, claim: Claim, *, pending: bool) -> Iterator[Volume]:
    """What the ledger must count for a pod that has the claim."""
    sole, driver = "ReadWriteOncePod" in claim.wish.access_modes, ""
    if volume := inventory.volumes.get(claim.volume):
        if volume.attachment:
            yield volume.attachment
    elif storage_class := inventory.classes.get(claim.wish.storage_class):
        driver = storage_class.driver
    # A claim that many nodes can mount must not keep a gang that shares it to one.
    unbound = pending and not claim.bound and claim.wish.access_modes == {"ReadWriteOnce"}
    if sole or driver or unbound:
        yield Volume(claim.key, driver, sole, unbound)


def drawn_from_stock(inventory: Inventory, claim: Claim) -> Iterator[Volume]:
    if is_open(inventory, claim):
        shelf, can_make = inventory.sources(claim.wish)
        if shelf.all_local and not can_make:
            yield Volume(f"a local volume for {claim.key}", _stock(claim.wish.storage_class))


def limits_of(inventory: Inventory, node: str, used: Set[Volume]) -> dict[str, int]:
    """A volume that is still attached after its pod has left takes up a place, which the ledger cannot know."""
    volumes = (inventory.volumes.get(one.volume) for one in inventory.attachments_by_node[node].values())
    idle = Counter(one.driver for one in {v.attachment for v in volumes if v and v.attachment} - used)
    limits = {driver: max(count - idle[driver], 0) for driver, count in inventory.limits.get(node, {}).items()}
    return limits | Counter(_stock(volume.storage_class) for volume in inventory.free_by_host[node].values())


def _stock(storage_class: str) -> str:
    return f"free local {storage_class}"
