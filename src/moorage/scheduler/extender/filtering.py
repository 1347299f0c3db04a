"""Chooses among the nodes that a caller offers, in the cluster's ledger or in one made up for a simulation."""

from collections.abc import Sequence

import numpy as np
from msgspec import Raw, Struct

from moorage.dialects import objects
from moorage.dialects.catalog import Catalog
from moorage.dialects.extender import decode
from moorage.dialects.nodes import read_node
from moorage.model.errors import InvalidInput
from moorage.model.quotas import Account
from moorage.model.requests import Booking, Request
from moorage.placement.effort import Effort
from moorage.placement.engine import Engine
from moorage.placement.kernel import NO_FIT
from moorage.placement.ledger import Ledger
from moorage.placement.preferences import node_score
from moorage.placement.quotas import Excess, Quotas, narrowed_for, usage_of
from moorage.placement.steps import Steps
from moorage.scheduler.extender.failures import OVER_QUOTA, UNREGISTERED, failure_text
from moorage.scheduler.queues.register import Register

_NODES_PER_STEP = 64
_SCORES_SHOWN = 10
MAX_SIMULATED_DEVICES = 1_000_000  # A node of a few bytes can count a thousand.


class _Named(Struct):
    metadata: objects.Named


class Choice(Struct, frozen=True):
    booking: Booking | None
    failed: dict[str, str] = {}  # Filled only if there is no booking.
    excess: Excess | None = None


def choose_among(
    engine: Engine,
    quotas: Quotas,
    account: Account,
    request: Request,
    names: Sequence[str],
    queues: Register | None = None,
    uid: str = "",
) -> Steps[Choice]:
    """Books nothing. There is no pause between finding a booking and returning it."""
    ledger, narrowed = engine.ledger, request
    excess = quotas.least_excess(account, request)
    if queues and (refusal := queues.refusal(account)):
        excess = Excess(refusal)

    def excess_of(booking: Booking) -> Excess | None:
        over_quota = quotas.excess(account.namespace, [(account, usage_of(booking.grants))])
        return over_quota or (queues.excess(uid, [(account, booking)]) if queues else None)

    # Sorted, since the first row wins a tie and kube-scheduler's order changes from call to call.
    rows = np.sort(np.array([book.row for book in map(ledger.nodes.get, names) if book], np.intp))
    while not excess or narrowed is not request:
        booking = engine.choose(narrowed, rows, effort := Effort())
        if booking is None and not effort.exhausted:
            break
        if booking is None:
            rows = np.setdiff1d(rows, effort.refused)
            yield
        elif not (excess := excess_of(booking)):
            return Choice(booking)
        elif (narrower := narrowed_for(excess, narrowed, ledger.nodes[booking.node].node, booking)) is None:
            break
        else:
            narrowed = narrower
    failed = {}
    for done, name in enumerate(names, 1):
        book = ledger.nodes.get(name)
        failed[name] = UNREGISTERED if book is None else failure_text(book, request)
        if excess and failed[name] == OVER_QUOTA:
            failed[name] += f": {excess.text}"
        if done % _NODES_PER_STEP == 0 or len(request.asks) > 1:
            yield
    return Choice(None, failed, excess)


def lacking_resources(ledger: Ledger, request: Request, names: Sequence[str]) -> dict[str, str]:
    """The nodes that have none of some extended resource, with why.

    kube-scheduler may be told to ignore a vendor that Moorage does not know, and the kubelet would then start the pod
    with no device.
    """
    wanted = [resource for resource, amount in request.resources if amount and "/" in resource]
    failed = {}
    for book in filter(None, map(ledger.nodes.get, names if wanted else ())):
        if lacking := next((name for name in reversed(wanted) if not book.node.allocatable.get(name)), None):
            failed[book.node.name] = f"the node has no {lacking}"
    return failed


def success_text(engine: Engine, request: Request, names: Sequence[str], chosen: str) -> str:
    """For the FilteringSucceed event. Call it before the booking is made."""
    costs = engine.score(request).costs
    books = [book for book in map(engine.ledger.nodes.get, names) if book]
    fitting = [books[index] for index in np.flatnonzero(costs[[book.row for book in books]] != NO_FIT)]
    others = [book for book in fitting[:_SCORES_SHOWN] if book.node.name != chosen]
    shown = [*sorted(others, key=node_score), engine.ledger.nodes[chosen]]
    scores = ",".join(f"{book.node.name}:{node_score(book):.2f}" for book in shown)
    return f"find fit node({chosen}), {len(names) - len(fitting)} nodes not fit, {len(fitting)} nodes fit({scores})"


def load_nodes(engine: Engine, nodes: Sequence[Raw], catalog: Catalog) -> Steps[tuple[dict[str, Raw], dict[str, str]]]:
    """Fill an empty engine. Returns each node's own JSON by name, and what is wrong with those that cannot be used."""
    by_name, faults, devices = {}, {}, 0
    for index, raw in enumerate(nodes):
        try:
            node = read_node(decode(raw, objects.Node, "it"), catalog=catalog)
        except InvalidInput as error:
            name = decode(raw, _Named, f"Nodes.items[{index}]").metadata.name
            by_name[name], faults[name] = raw, f"the node cannot be read: {error}"
        else:
            if (devices := devices + len(node.devices)) > MAX_SIMULATED_DEVICES:
                raise InvalidInput(f"the nodes have more than the limit of {MAX_SIMULATED_DEVICES:,} devices")
            by_name[node.name] = raw
            engine.set_node(node)
        if index % _NODES_PER_STEP == 0:
            yield
    return by_name, faults
