"""The node's last word: whether a container may start with the grant that its pod carries. Pure."""

from collections.abc import Container, Iterable

from msgspec.structs import replace

from moorage.agent.outfits import Refusal
from moorage.agent.stock import Stock
from moorage.dialects import native, objects
from moorage.dialects.resources import containers
from moorage.model.devices import Grant, Role, Share
from moorage.model.errors import InvalidInput
from moorage.model.nodes import Node
from moorage.model.requests import Booking
from moorage.placement.books import NodeBook
from moorage.placement.soundness import would_be_sound

_ASK_AGAIN = "Delete the pod, so that it is placed again."


def grants_of(pod: objects.Pod) -> list[Grant]:
    """In start order. Raises Refusal."""
    if not (text := pod.metadata.annotations.get(native.GRANT)):
        raise Refusal(
            "the pod has no grant of devices, so Moorage did not place it. "
            "Give it Moorage's schedulerName, and do not set nodeName."
        )
    try:
        shares = native.read_grant(text)
    except InvalidInput as error:
        raise Refusal(f"the pod's {error}. {_ASK_AGAIN}") from None
    return [Grant(each.name, role, shares[each.name]) for each, role in containers(pod.spec) if shares.get(each.name)]


def live_grants(pod: objects.Pod) -> list[Grant]:
    """Those of the containers that may still run. Never raises."""
    try:
        grants = [] if pod.finished else grants_of(pod)
    except Refusal:
        return []
    return [grant for grant in grants if grant.role is not Role.INIT or not has_succeeded(pod, grant.container)]


def asks_for(pod: objects.Pod, resources: Container[str]) -> bool:
    return any(
        name in resources for each, _ in containers(pod.spec) if each.resources for name in each.resources.limits
    )


def has_succeeded(pod: objects.Pod, container: str) -> bool:
    """Only for an init container that is no sidecar."""
    if not any(each.name == container and role is Role.INIT for each, role in containers(pod.spec)):
        return False
    states = (status.state for status in pod.status.init_container_statuses if status.name == container)
    return any(state and state.terminated and state.terminated.exit_code == 0 for state in states)


def shares_for(stock: Stock, pod: objects.Pod, container: str, resource: str) -> list[tuple[int, Share]]:
    """The container's shares of one resource's devices, each with its position in the grant. Raises Refusal."""
    held = next((grant.shares for grant in grants_of(pod) if grant.container == container), ())
    for share in held:
        if (item := stock.items.get(share.device)) is None:
            raise Refusal(
                f"the pod's grant names the device {share.device!r}, which this node does not offer. {_ASK_AGAIN}"
            )
        if item.lost:
            raise Refusal(f"the device {share.device} is lost: its driver no longer finds it. {_ASK_AGAIN}")
    # A device that is not offered any more has no resource, and its running containers may still restart.
    offers = [stock.items[share.device].listing.resources or (resource,) for share in held]
    shares = [(position, share) for position, share in enumerate(held) if resource in offers[position]]
    if not shares:
        raise Refusal(f"the pod's grant gives container {container!r} no {resource}. {_ASK_AGAIN}")
    return shares


def check_room(stock: Stock, pod: objects.Pod, started: Iterable[objects.Pod]) -> None:
    """Raises Refusal if the pod, at its peak, does not fit beside those that have started."""
    devices, _ = native.read_inventory(stock.inventory(all_open=True))
    others = {other.metadata.uid: _booking(stock, other) for other in started}
    book = NodeBook(Node(name="", allocatable={}, devices=devices), 0, others)
    for device in devices:
        own = _booking(stock, pod, device.id)
        shares = [share for grant in own.grants for share in grant.shares]
        if device.dedicated and any(share.memory_mib < device.memory_mib and not share.partition for share in shares):
            raise Refusal(
                f"the device {device.id} is given only whole, and the pod's grant is for a part. {_ASK_AGAIN}"
            )
        if shares and not would_be_sound(book, own):
            used = book.device_named(device.id)
            assert used
            raise Refusal(
                f"the pod's grant would over-commit the device {device.id}, of which other pods have "
                f"{used.memory_mib:,} of {device.memory_mib:,} MiB, {used.cores} of {device.cores} cores and "
                f"{used.tenants} of {device.slots} slots. Wait for them, or delete the pod to have it placed again."
            )


def waits_for_init(pod: objects.Pod, container: str) -> bool:
    """Whether an earlier init container still has partitions, which may lie where this one's will."""
    for grant in live_grants(pod):
        if grant.container == container:
            break
        if grant.role is Role.INIT and any(share.partition for share in grant.shares):
            return True
    return False


def _booking(stock: Stock, pod: objects.Pod, only: str = "") -> Booking:
    def counts(share: Share) -> bool:
        return share.device == only if only else share.device in stock.items

    return Booking(node="", grants=tuple(replace(g, shares=tuple(filter(counts, g.shares))) for g in live_grants(pod)))
