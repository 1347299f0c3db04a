"""Devices and pods as model objects, for the tests that need no dialect."""

from moorage.model.devices import Ask, Device, Grant, Kind, Role, Share
from moorage.model.nodes import Node
from moorage.model.partitions import Partitioning, Profile, Span
from moorage.model.requests import Booking, Policy, Request
from moorage.model.wiring import Wiring
from moorage.placement.engine import Engine
from moorage.placement.reasons import explain
from moorage.placement.steps import finish

GPU = Kind("acme", "GPU")


def _sliced(name, mib, cores, size, *starts):
    return Profile(name=name, memory_mib=mib, cores=cores, spans=tuple(Span(start, size) for start in starts))


_MIG = Partitioning(
    profiles=(
        _sliced("1g", 4864, 15, 1, 6, 5, 4, 3, 2, 1, 0),
        _sliced("2g", 9984, 29, 2, 0, 2, 4),
        _sliced("3g", 19968, 43, 4, 4, 0),
        _sliced("4g", 19968, 58, 4, 0),
        _sliced("7g", 40192, 100, 8, 0),
    ),
    required=True,
    falls_back=True,
    repeats=True,
)
_TEMPLATES = Partitioning(
    profiles=(
        Profile(name="small", memory_mib=16384, units=(5, 1)),
        Profile(name="large", memory_mib=32768, units=(10, 3)),
    ),
    units=(20, 4),
)
_BY_CORES = Partitioning(
    profiles=tuple(
        Profile(name=name, memory_mib=0, cores=cores * 5, units=(cores, cpus))
        for name, cores, cpus in [("t5", 5, 1), ("t10a", 10, 2), ("t10b", 10, 3), ("full", 20, 7)]
    ),
    units=(20, 7),
    required=True,
    by_cores=True,
)
MIG = {"memory_mib": 40960, "slots": 7, "mode": "mig", "partitioning": _MIG}
TEMPLATED = {"memory_mib": 65536, "slots": 4, "partitioning": _TEMPLATES}
HARD = {"memory_mib": 32768, "mode": "hard", "numbered": True, "partitioning": _BY_CORES}


def card(id, **fields):
    return Device(
        **{"id": id, "index": ord(id[0]), "kind": GPU, "model": "Z1", "memory_mib": 16000, "slots": 10} | fields
    )


def linked(size, scores):
    """`scores` go by pairs of positions."""
    members = tuple(range(size))
    closeness = tuple(tuple(scores.get((a, b)) or scores.get((b, a), 0) for b in members) for a in members)
    return (Wiring(kind=GPU, members=members, closeness=closeness, counts=tuple(range(1, size + 1))),)


def engine_of(*devices, held=(), wirings=(), policy=Policy.PRICED, device_policy=None):
    """One node, `n`. Each share that is `held` is a pod's."""
    engine = Engine(policy, device_policy)
    engine.set_node(Node(name="n", allocatable={}, devices=devices, wirings=wirings))
    for number, share in enumerate(held):
        engine.book(f"tenant {number}", holding(share))
    return engine


def holding(*shares: Share, **fields):
    return Booking(node="n", grants=(Grant("main", Role.APP, shares),), **fields)


def ask(mib=0, cores=0, **fields):
    return Ask(kind=GPU, memory_mib=mib, cores=cores, **fields)


def put(engine, *asks, **fields):
    """Place and book a pod. Returns its shares, or None."""
    booking = engine.choose(Request(asks=asks, **fields))
    if booking is None:
        return None
    engine.book(f"pod {engine.ledger.table.clock}", booking)
    return shares_of(booking)


def shares_of(booking):
    return [share for grant in booking.grants for share in grant.shares]


def ids(shares):
    return "".join(share.device for share in shares)


def refusal(engine, *asks):
    request = Request(asks=asks)
    assert engine.choose(request) is None
    return finish(explain(engine.ledger, request)).reasons[0].example
