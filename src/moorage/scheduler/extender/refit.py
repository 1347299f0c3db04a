"""/refit: a device plugin asks to move a bound container to devices that its kubelet can use."""

from collections import Counter
from http import HTTPStatus

from msgspec.structs import replace

from moorage.dialects import objects
from moorage.dialects.extender import RefitCall, request_without_rules
from moorage.dialects.handover import refit_annotations
from moorage.dialects.pods import read_booking
from moorage.dialects.resources import containers
from moorage.http.guard import Denied, Guard
from moorage.kube.resources import PODS, Ref
from moorage.kube.reviews import ResourceRight, User
from moorage.model.devices import Ask, Grant
from moorage.model.errors import InvalidInput
from moorage.model.quotas import Account
from moorage.model.requests import Booking, Request
from moorage.placement.books import NodeBook
from moorage.placement.fit import fit
from moorage.placement.quotas import Excess, usage_of
from moorage.queues.sizes import size_of
from moorage.queues.usage import Tally, add
from moorage.scheduler.extender.failures import failure_text
from moorage.scheduler.term import Term

_NODE_OF_TOKEN = "authentication.kubernetes.io/node-name"
_HOLD_SECONDS = 60


async def authorize(guard: Guard, caller: User, call: RefitCall) -> None:
    """The caller must run on the pod's node, and be allowed to change the pod's annotations itself."""
    if caller.extra.get(_NODE_OF_TOKEN) != [call.node]:
        raise Denied(HTTPStatus.FORBIDDEN, f"the token is not bound to a pod on node {call.node}")
    await guard.authorize(caller, ResourceRight("patch", "pods", namespace=call.namespace, name=call.name))


async def refit(term: Term, call: RefitCall) -> Grant:
    """The container's new devices. Raises InvalidInput, with nothing changed, if it cannot be moved."""
    ref, ledger, catalog = Ref(call.namespace, call.name, call.uid), term.engine.ledger, term.cluster.catalog
    pod = await term.fetch_pod(ref)
    if pod is None or pod.spec.node_name != call.node or call.node not in ledger.nodes:
        raise InvalidInput(f"pod {ref} with that uid is not bound to node {call.node}")
    if pod.status.phase not in ("", "Pending") or pod.metadata.deletion_timestamp:
        raise InvalidInput(f"pod {ref} has been admitted already, or is being deleted")
    key, old = f"refit of {ref.uid}", read_booking(pod, catalog)
    grant = _grant_of(pod, old, call)
    async with term.deciding():
        if (book := ledger.nodes.get(call.node)) is None:
            raise InvalidInput(f"node {call.node} has gone")
        new = _refitted(term, book, request_without_rules(pod, catalog), old, grant, call)
        annotations = refit_annotations(pod, book.node, old, new, catalog)
        moved = next(other for other in new.grants if _is_same_ask(other, grant))
        # Once the plugin has struck the container off its list, a new record would name devices that it does not use.
        work_list = catalog.families[call.device_type].work_list
        if _ids(moved) != _ids(grant) and annotations.get(work_list) == pod.metadata.annotations.get(work_list):
            raise InvalidInput(f"container {grant.container!r} has been given its devices already")
        # Both places are kept until the watch shows which is true.
        key += f" at {pod.metadata.resource_version}"
        # Growth counts meanwhile too, or refits at the same time could each take what is left under a limit.
        account = ledger.bookings.get(ref.uid, old).account if _grows(book, old, new) else None
        ledger.book(key, Booking(node=call.node, grants=(moved,), account=account, holder=f"the refit of pod {ref}"))
        term.spawn(_release_when_seen(term, key, ref, new))
    patch = {"metadata": {"resourceVersion": pod.metadata.resource_version, "annotations": annotations}}
    await term.client.patch(PODS, ref.name, patch, namespace=ref.namespace)
    return moved


def _grant_of(pod: objects.Pod, booking: Booking, call: RefitCall) -> Grant:
    names = [container.name for container, _ in containers(pod.spec)]
    if not 0 <= call.container_index < len(names) or call.container_name not in ("", names[call.container_index]):
        raise InvalidInput(f"the pod has no container {call.container_name!r} at index {call.container_index}")
    for grant in booking.grants:
        if (grant.container, grant.family) == (names[call.container_index], call.device_type):
            if any(share.partition for share in grant.shares):
                raise InvalidInput("a partition cannot be moved")
            return grant
    raise InvalidInput(f"container {names[call.container_index]!r} holds no {call.device_type} device")


def _refitted(term: Term, book: NodeBook, request: Request, old: Booking, grant: Grant, call: RefitCall) -> Booking:
    """The pod is fitted afresh, with its other containers held to the devices that they have."""
    asks = []
    for ask in request.asks:
        held = next((other for other in old.grants if _is_same_ask(other, ask)), None)
        ids = _ids(held) if held else frozenset()
        if held is grant:
            ids = frozenset(call.allowed) & (ask.selector.ids or frozenset(call.allowed))
            if not ids:
                raise InvalidInput("the pod accepts none of allowedDeviceUUIDs")
        if held:
            asks.append(replace(ask, selector=replace(ask.selector, ids=ids)))
    request = replace(request, resources=(), asks=tuple(asks))
    draft = book.draft(lambda key, booking: call.uid not in key and not booking.claim)
    if (fitted := fit(draft, request, term.engine.preference(request))) is None:
        raise InvalidInput(failure_text(draft, request))
    new = replace(old, grants=fitted.grants)
    account = term.cluster.ledger.bookings.get(call.uid, old).account
    if account and (excess := _excess(term, call.uid, account, old, new)):
        raise InvalidInput(str(excess))
    return new


def _excess(term: Term, uid: str, account: Account, old: Booking, new: Booking) -> Excess | None:
    """Only growth counts, so a pod whose quota or queue is full may still move to a device that is alike."""
    growth = usage_of(new.grants) - usage_of(old.grants)
    if (excess := term.engine.ledger.quotas.excess(account.namespace, [(account, growth)])) or not term.cluster.queues:
        return excess
    books = term.cluster.queues.books
    added: Tally = Counter()
    add(added, books.tree.path_of(account), books.total([new]) - books.total([old]))
    return books.limits(uid).excess(added)


def _grows(book: NodeBook, old: Booking, new: Booking) -> bool:
    return bool(
        usage_of(new.grants) - usage_of(old.grants) or Counter(size_of(book, new)) - Counter(size_of(book, old))
    )


def _ids(grant: Grant) -> frozenset[str]:
    return frozenset(share.device for share in grant.shares)


def _is_same_ask(grant: Grant, other: Grant | Ask) -> bool:
    return (grant.container, grant.family) == (other.container, other.family)


async def _release_when_seen(term: Term, key: str, pod: Ref, new: Booking) -> None:
    def devices(booking: Booking) -> list[list[str]]:
        return sorted([share.device for share in grant.shares] for grant in booking.grants)

    clock, bookings = term.client.clock, term.engine.ledger.bookings
    deadline = clock.monotonic() + _HOLD_SECONDS
    while clock.monotonic() < deadline and pod.uid in bookings and devices(bookings[pod.uid]) != devices(new):
        await clock.sleep(0.1)
    term.engine.ledger.release(key)
    term.cluster.node_gained(new.node)
