"""A device with a network fault serves only work that lies on one node."""

from msgspec.structs import replace

from moorage.model.gangs import Strategy, Topology
from moorage.model.requests import Booking, Request
from moorage.placement.ledger import Ledger


def is_cut_off(ledger: Ledger, booking: Booking) -> bool:
    return booking.node in ledger.unnetworked and bool(_faulty_in(ledger, booking))


def describe_fault(ledger: Ledger, booking: Booking) -> str:
    device = min(_faulty_in(ledger, booking))
    return f"a gang that spans nodes cannot use devices with a network fault, such as {device} on {booking.node}"


def networked(request: Request) -> Request:
    asks = tuple(replace(ask, selector=replace(ask.selector, networked=True)) for ask in request.asks)
    return replace(request, asks=asks)


def on_one_node(topology: Topology) -> Topology | None:
    """The same demands, met on a single node. None if they keep the members apart."""
    if any(level.strategy is Strategy.STRICT_SPREAD for level in topology.levels):
        return None
    *wider, node = topology.levels
    levels = [level if level.strategy.packs else replace(level, strategy=Strategy.PACK) for level in wider]
    return replace(topology, levels=(*levels, replace(node, strategy=Strategy.STRICT_PACK)))


def _faulty_in(ledger: Ledger, booking: Booking) -> frozenset[str]:
    return ledger.unnetworked[booking.node] & {share.device for grant in booking.grants for share in grant.shares}
