"""Judges claims as kube-scheduler does: whether they can be used, on which nodes, and with which volumes."""

from collections.abc import Iterable, Iterator, Sequence

from moorage.model.errors import MoorageError
from moorage.model.nodes import Node
from moorage.model.storage import Claim, ClaimMount, Terms
from moorage.scheduler.storage.inventory import Choice, Inventory, Topic
from moorage.scheduler.storage.terms import includes, only, union


class Unusable(MoorageError):
    """A volume cannot be used as things stand."""


def usable(inventory: Inventory, mount: ClaimMount, pod_uid: str) -> Claim:
    claim, title = inventory.claims.get(mount.key), f"claim {mount.key}"
    if claim is None:
        maker = ". Kubernetes' ephemeral volume controller makes it" if mount.ephemeral else ""
        raise Unusable(f"{title} {inventory.claims.why_absent(mount.key)}{maker}")
    if claim.lost:
        raise Unusable(f"{title} has lost its volume {claim.volume}. Restore that, or make the claim again")
    if claim.deleting:
        raise Unusable(f"{title} is being deleted")
    if mount.ephemeral and claim.controller != pod_uid:
        raise Unusable(f"{title} was not made for this pod. Delete it, or rename the pod's ephemeral volume")
    return claim


def allowed(inventory: Inventory, claim: Claim, *, by_zone: bool) -> tuple[Terms, ...]:
    """Sets of nodes. The claim can be used on those that are in all."""
    if not claim.bound:
        return (_allowed_unbound(inventory, claim),)
    if volume := inventory.volumes.get(claim.volume):
        return (volume.reach, *volume.zones) if by_zone else (volume.reach,)
    raise Unusable(
        f"claim {claim.key} has the volume {claim.volume}, which {inventory.volumes.why_absent(claim.volume)}"
    )


def _allowed_unbound(inventory: Inventory, claim: Claim) -> Terms:
    title, name = f"claim {claim.key}", claim.wish.storage_class
    if claim.volume or not name:
        raise Unusable(f"{title} is not bound to a volume yet")
    if (storage_class := inventory.classes.get(name)) is None:
        raise Unusable(f"{title} is not bound, and its storage class {name} {inventory.classes.why_absent(name)}")
    if not storage_class.waits_for_pod:
        raise Unusable(f"{title} is not bound to a volume yet, which its storage class {name} does without a pod")
    if choice := inventory.choices.get(claim.key):
        return choice.volume.reach if choice.volume else only(choice.node)
    shelf, can_make = inventory.sources(claim.wish)
    if claim.selected_node:
        return tuple(only(claim.selected_node)[0] + term for term in can_make)
    if kept := inventory.kept_for(claim):
        return kept.reach
    if terms := union((shelf.reach, can_make)):
        return terms
    why = "has no capacity for one" if storage_class.provisioner else "makes none"
    raise Unusable(f"no free volume suits {title}, and its storage class {name} {why}")


def is_open(inventory: Inventory, claim: Claim) -> bool:
    """Whether nobody has yet decided how it gets its volume."""
    return not (claim.volume or claim.selected_node or claim.key in inventory.choices or inventory.kept_for(claim))


def choose(inventory: Inventory, claims: Iterable[Claim], node: Node) -> list[Choice]:
    """For open claims. The smallest claim picks first, and each takes the smallest volume before having one made."""
    choices, taken = [], set[str]()
    for claim in sorted(claims, key=lambda claim: claim.wish.size_bytes):
        shelf, can_make = inventory.sources(claim.wish)
        if volume := shelf.smallest_at(node, taken):
            taken.add(volume.name)
        elif not includes(can_make, node):
            raise Unusable(f"node {node.name} has no volume left for claim {claim.key}")
        choices.append(Choice(claim, node.name, volume))
    return choices


def confirm(inventory: Inventory, claims: Iterable[Claim], node: Node) -> Iterator[Choice]:
    """A volume that was kept for a claim by name alone is tied to its uid, as kube-scheduler does."""
    for claim in claims:
        undecided = not (claim.volume or claim.selected_node or claim.key in inventory.choices)
        if undecided and (kept := inventory.kept_for(claim)) and not kept.claim_uid:
            yield Choice(claim, node.name, kept)


def too_few_for(inventory: Inventory, claims: Sequence[Claim], nodes: Iterable[Node]) -> Iterator[str]:
    """The nodes that have a volume for each of these open claims, but not for all at once."""
    stocked = [claim for claim in claims if inventory.sources(claim.wish)[0].reach]
    if len({claim.wish.storage_class for claim in stocked}) == len(stocked):
        return
    for node in nodes:
        if not _serves(inventory, stocked, node) and all(_serves(inventory, [claim], node) for claim in stocked):
            yield node.name


def _serves(inventory: Inventory, claims: Sequence[Claim], node: Node) -> bool:
    try:
        choose(inventory, claims, node)
    except Unusable:
        return False
    return True


def is_ready(inventory: Inventory, claim: Claim, node: Node) -> bool:
    """Whether a pod on the node could mount it now. Raises Unusable if waiting will not help."""
    if claim.bound and (volume := inventory.volumes.get(claim.volume)):
        if not includes(volume.reach, node):
            raise Unusable(f"claim {claim.key} got the volume {volume.name}, which node {node.name} cannot reach")
        return True
    if claim.volume or claim.selected_node or inventory.kept_for(claim):
        return False
    # The choice is written over the version that it was made on, so any other version that lacks it has undone it.
    choice = inventory.choices.get(claim.key)
    if choice and choice.volume:
        if inventory.volumes.get(choice.volume.name) != choice.volume:
            raise Unusable(f"volume {choice.volume.name} is no longer free for claim {claim.key}")
    elif not choice or choice.claim.version != claim.version:
        raise Unusable(f"no volume was made for claim {claim.key} on node {node.name}. See the claim's events")
    return False


def topics_of(inventory: Inventory, key: str) -> Iterator[Topic]:
    """All that the judgement of a claim depends on."""
    yield "claim", key
    if claim := inventory.claims.get(key):
        yield "volume", claim.volume
        if not (claim.bound and claim.volume in inventory.volumes):
            yield "class", claim.wish.storage_class
        if (choice := inventory.choices.get(key)) and choice.volume:
            yield "volume", choice.volume.name
