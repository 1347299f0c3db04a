"""The accounts against the pods that run. They are kept by the scheduler's own code, so these are its faults."""

from collections.abc import Iterator

from moorage.dialects.gang_objects import read_status
from moorage.dialects.locks import locks_on, read_lock
from moorage.dialects.quotas import read_quota
from moorage.doctor.facts import Facts
from moorage.doctor.findings import Ailment, Finding, Status, known
from moorage.model.errors import InvalidInput
from moorage.model.gangs import GangStatus, State
from moorage.model.requests import Booking
from moorage.placement.books import DeviceBook, NodeBook
from moorage.scheduler.binding.locks import EXPIRY_SECONDS

_PATIENCE_MINUTES = 5

NO_GRANT = Ailment(
    Status.FAILED,
    "grant-unreadable",
    "Bound pods hold devices with no readable grant, so their nodes give out no more.",
    "Delete the pods. Their successors must go through Moorage: not through another scheduler or spec.nodeName.",
)
UNLISTED = Ailment(
    Status.FAILED,
    "grant-unlisted",
    "Pods hold devices that their nodes do not list, so those nodes give out no more.",
    "Delete the pods, or list the devices again.",
)
CONTRADICTED = Ailment(
    Status.FAILED,
    "grants-contradict",
    "Pods' records of these devices cannot all be true, so the devices are not used.",
    "Delete the pod whose record is wrong. `moorage status NODE` lists each device's pods.",
)
DEVICE_OVER = Ailment(
    Status.FAILED,
    "device-over-committed",
    "Devices are promised beyond what they have.",
    "Delete the newest of the pods. Check that one scheduler alone gives out these devices, and that they have not "
    "been made smaller in the agent's settings.",
)
NODE_OVER = Ailment(
    Status.FAILED,
    "node-over-committed",
    "Pods ask for more than their nodes have.",
    "Delete the newest of the pods. If another scheduler uses these nodes too, keep it off them with a taint.",
)
STALE_LOCK = Ailment(
    Status.WARNING,
    "lock-stale",
    "Nodes have a device plugin's lock that is old or garbled: the plugin did not finish with a pod.",
    "Read the plugin's log. The scheduler takes such a lock over, or run: kubectl annotate node NODE KEY-",
)
HALF_BOUND = Ailment(
    Status.FAILED,
    "gang-half-bound",
    f"Gangs were planned more than {_PATIENCE_MINUTES} minutes ago and are still not bound whole.",
    "`moorage why POD` for a member says what stops it. Check that a scheduler leads, or delete the gang's pods.",
)
BROKEN_GANG = Ailment(
    Status.WARNING,
    "gang-broken",
    f"Gangs have lacked members for more than {_PATIENCE_MINUTES} minutes, while the rest hold their places.",
    "`moorage status` says what each waits for. Make room for it, or delete the gang's pods.",
)
GARBLED_GANG = Ailment(
    Status.WARNING,
    "gang-unreadable",
    "Gangs cannot be read, so a new leader would not keep to their plans.",
    "Use the `moorage` of the version that the cluster runs, or delete the Gang.",
)
BAD_QUOTA = Ailment(
    Status.FAILED,
    "quota-unreadable",
    "Quotas cannot be read, so their namespaces get no devices.",
    "Correct each ResourceQuota. docs/quotas.md lists the keys.",
)


def grants(facts: Facts) -> Iterator[Finding]:
    held = [(book, pod, booking) for book in facts.books for pod, booking in book.bookings.items()]
    doubts = (f"{book.node.name}: {booking.doubt}" for book, _, booking in held if _lacks_grant(book, booking))
    yield from NO_GRANT.of([*known(facts.pods).unreadable, *doubts])
    yield from UNLISTED.of(
        f"{book.node.name}: pod {pod} holds {unlisted[0]}"
        for book, pod, booking in held
        if not book.node.device_fault and (unlisted := book.unlisted_in(booking))
    )
    yield from CONTRADICTED.of(
        f"{book.node.name}: {id} {why}" for book in facts.books for id, why in book.faults.items()
    )


def commitments(facts: Facts) -> Iterator[Finding]:
    yield from DEVICE_OVER.of(
        f"{book.node.name}: {_usage(used)}, by {', '.join(_tenants(book, used))}"
        for book in facts.books
        for used in book.devices
        if used.device.id not in book.faults and _is_over_committed(book, used)
    )
    # A count of 0 means that a plugin is down, which is another finding.
    yield from NODE_OVER.of(
        f"{book.node.name}: {resource}"
        for book in facts.books
        for resource, free in book.free.items()
        if free < 0 and book.node.allocatable.get(resource)
    )


def locks(facts: Facts) -> Iterator[Finding]:
    def is_stale(text: str) -> bool:
        taken = read_lock(text).taken
        return taken is None or (facts.now - taken).total_seconds() > EXPIRY_SECONDS

    yield from STALE_LOCK.of(
        f"{site.name}: {key} is {text}"
        for site in facts.sites
        for key, text in locks_on(site.stored.metadata).items()
        if is_stale(text)
    )


def gangs(facts: Facts) -> Iterator[Finding]:
    listing, deadline = known(facts.gangs), facts.now.timestamp() - 60 * _PATIENCE_MINUTES
    garbled, overdue = list(listing.unreadable), dict[str, GangStatus]()
    for gang in listing.items:
        name = f"{gang.metadata.namespace}/{gang.metadata.name}"
        try:
            status = read_status(gang)
        except InvalidInput as error:
            garbled.append(f"{name}: {error}")
            continue
        if status and status.unsettled_since is not None and status.unsettled_since < deadline:
            overdue[f"{name}: {status.placed:,} of {status.size:,} placed"] = status
    yield from HALF_BOUND.of(gang for gang, status in overdue.items() if status.state is State.PREPARED)
    yield from BROKEN_GANG.of(
        gang for gang, status in overdue.items() if status.state is State.RESCHEDULING and status.placed
    )
    yield from GARBLED_GANG.of(garbled)


def quotas(facts: Facts) -> Iterator[Finding]:
    listing = known(facts.quotas)
    read = (read_quota(quota, known(facts.catalog)) for quota in listing.items)
    problems = (f"{quota.namespace}/{quota.name}: {quota.problem}" for quota in read if quota.problem)
    yield from BAD_QUOTA.of([*listing.unreadable, *problems])


def _lacks_grant(book: NodeBook, booking: Booking) -> bool:
    """Where a plugin only counts its devices, the kubelet picks them and no grant is due."""
    return booking.closes_node or any(
        device.kind == kind and not device.anonymous for kind, _ in booking.unnamed for device in book.node.devices
    )


def _is_over_committed(book: NodeBook, used: DeviceBook) -> bool:
    # One pod's init container may have a device alone that its other containers then share.
    crowded = used.sole_tenants > 0 and used.tenants > 1 and len(_tenants(book, used)) > 1
    return used.over_committed or used.tenants > used.device.slots or crowded


def _tenants(book: NodeBook, used: DeviceBook) -> list[str]:
    return [
        pod
        for pod, booking in book.bookings.items()
        if any(share.device == used.device.id for grant in booking.grants for share in grant.shares)
    ]


def _usage(used: DeviceBook) -> str:
    device = used.device
    return (
        f"{device.id} has {used.memory_mib:,}/{device.memory_mib:,} MiB, {used.cores}/{device.cores} cores and "
        f"{used.tenants}/{device.slots} slots taken"
    )
