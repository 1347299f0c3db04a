"""Whether a request fits one node, and on which devices. Exact, and the last word on both."""

import itertools
from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from moorage.model.devices import Ask, Grant, Kind, Role, Share
from moorage.model.nodes import Node
from moorage.model.requests import Booking, Request
from moorage.model.wiring import Wiring
from moorage.placement import counting, dead_ends, links
from moorage.placement.assignment import Picks, Search, may_repeat, shares_for_one
from moorage.placement.books import DeviceBook, NodeBook
from moorage.placement.effort import PER_NODE, Effort
from moorage.placement.loads import NO_LOAD, NO_MARKS, Load
from moorage.placement.misses import Cause, Miss
from moorage.placement.preferences import DeviceOrder, Preference, tightest
from moorage.placement.serving import device_miss, plain_share, shares_on
from moorage.placement.sizes import size_on

_DEAD_ENDS = dead_ends.DeadEnds()


def fit(
    book: NodeBook, request: Request, prefer: Preference, first_pick: int = -1, effort: Effort | None = None
) -> Booking | None:
    """Book nothing, but say what the pod would hold here. Its node rules are for the caller to check."""
    if book.closed or next(_node_misses(book, request), None):
        return None
    asks = request.asks
    if not asks:
        return _booking(book, request, {})
    if (
        first_pick >= 0
        and len(asks) == asks[0].count == 1
        and not isinstance(prefer, DeviceOrder)
        and not device_miss(book, book.devices[first_pick], asks[0], NO_LOAD)
    ):
        used = book.devices[first_pick]
        if book.node.wirings and (wiring := book.node.wiring_of(asks[0].kind)):
            if 1 not in wiring.counts:
                return None
            if not used.tenants:
                used = _least_missed(book, wiring, used, asks[0])
        share = next(shares_on(used, asks[0], NO_LOAD)) if book.partitioned else plain_share(asks[0], used.device)
        return _booking(book, request, {0: ((used, share),)})
    picks = _search(book, asks, prefer, effort)
    if prefer is not tightest and isinstance(picks, Miss) and picks.cause is Cause.SEARCH_LIMIT:
        picks = _search(book, asks, tightest, effort)
    return None if isinstance(picks, Miss) else _booking(book, request, picks)


def every_fit(book: NodeBook, request: Request, prefer: Preference, peers: Sequence[Ask] = ()) -> Iterator[Booking]:
    """Each way that the pod could lie here, the preferred first, but for those that only swap like devices.

    `book` may change between results, as long as it is changed back. `peers` are the asks of pods that will
    follow, if they tell devices apart by id or NUMA node.
    """
    if not (book.closed or next(_node_misses(book, request), None) or _too_many(book, request.asks)):
        for picks in Search(book, request.asks, prefer, peers).solutions():
            yield _booking(book, request, picks)


def might_serve(book: NodeBook, asks: Sequence[Ask]) -> bool:
    """False only if the node's devices cannot serve the asks. It does not search."""
    return not (any(_ask_miss(book, ask) for ask in asks) or _too_many(book, asks))


def booking_on(book: NodeBook, request: Request, indexes: Sequence[int]) -> Booking | None:
    """The booking that `device_indexes` described, room or no room. None if the node lacks those devices.

    Partitions are not described, so they are chosen afresh: where they are free, if they are anywhere.
    """
    remaining = iter(indexes)
    chosen: dict[int, list[DeviceBook]] = {}
    for position, ask in enumerate(request.asks):
        suited = {used.device.index: used for used in book.devices if used.device.kind == ask.kind}
        counted = [used for used in suited.values() if used.device.anonymous and ask.wants_whole]
        named = (suited.get(index) for index in itertools.islice(remaining, ask.count))
        chosen[position] = counted[: ask.count] or [used for used in named if used and not used.device.anonymous]
        if len(chosen[position]) < ask.count:
            return None
    picks = _cut_afresh(request.asks, chosen)
    return None if picks is None else _booking(book, request, picks)


def device_indexes(book: NodeBook, booking: Booking) -> tuple[int, ...]:
    shares = (share for grant in booking.grants for share in grant.shares)
    return tuple(used.device.index for share in shares if (used := book.device_named(share.device)))


def misses(book: NodeBook, request: Request, effort: Effort | None = None) -> list[Miss]:
    """Everything that `fit` would refuse this node for, devices first."""
    if book.closed:
        return [Miss(Cause.UNREADABLE_POD, subject=book.closed)]
    if effort:
        effort.spent += PER_NODE + len(request.asks) * len(book.devices)
    miss = next(filter(None, (_ask_miss(book, ask) for ask in request.asks)), None)
    if miss is None and (len(request.asks) > 1 or (request.asks and book.partitioned)):
        picks = _search(book, request.asks, tightest, effort)
        miss = picks if isinstance(picks, Miss) else None
    return ([miss] if miss else []) + list(_node_misses(book, request))


def _search(book: NodeBook, asks: tuple[Ask, ...], prefer: Preference, effort: Effort | None) -> Picks | Miss:
    effort = effort or Effort()
    effort.spent += len(book.devices)
    if len(asks) == 1:
        return Search(book, asks, prefer).run(effort)
    if known := _DEAD_ENDS.get(key := dead_ends.key_of(book, asks, prefer)):
        return known
    effort.spent += len(asks) * len(book.devices)
    if _too_many(book, asks):
        picks: Picks | Miss = Miss(Cause.CONTAINERS_TOGETHER, ask=asks[0])
    else:
        picks = Search(book, asks, prefer).run(effort)
    if isinstance(picks, Miss):
        _DEAD_ENDS.add(key, picks)
    return picks


def _too_many(book: NodeBook, asks: Sequence[Ask]) -> bool:
    return len(asks) > 1 and counting.too_many(
        (ask for ask in asks if ask.role is not Role.INIT),
        lambda ask: [used for used in book.devices if not device_miss(book, used, ask, NO_LOAD)],
    )


def _least_missed(book: NodeBook, wiring: Wiring, idle: DeviceBook, ask: Ask) -> DeviceBook:
    """Of the devices that the scorer cannot tell from an idle one, that which leaves the best sets whole."""
    like, ranks, all_idle = idle.device, [], []
    by_id = ask.selector.names_devices
    for used in book.devices:
        device = used.device
        all_idle.append(is_idle := device.healthy and not used.tenants)
        is_twin = (
            is_idle
            and device.model == like.model
            and device.memory_mib == like.memory_mib
            and device.slots == like.slots
            and device.cores == like.cores
            and device.mode == like.mode
            and device.partitioning == like.partitioning
            and not device.closed
            and (not by_id or ask.selector.accepts_id(device.id))
        )
        ranks.append(0 if is_twin else links.UNUSABLE)
    return book.devices[links.best_set(wiring, 1, tuple(ranks), tuple(all_idle))[0]]


def _node_misses(book: NodeBook, request: Request) -> Iterator[Miss]:
    for port in request.ports:
        if any(map(port.clashes_with, book.ports)):
            yield Miss(Cause.HOST_PORT, subject=f"{port.port}/{port.protocol}")
    for name, amount in request.resources:
        if (short := amount - book.free.get(name, 0)) > 0:
            yield Miss(Cause.RESOURCE, short, amount, name)
    if request.volumes:
        for driver, excess in book.over_attached(request.volumes):
            yield Miss(Cause.ATTACH_LIMIT, excess, len(request.volumes), driver)


def _ask_miss(book: NodeBook, ask: Ask) -> Miss | None:
    """The miss of the nearest device that does not serve, if too few do, or else that of the set."""
    verdicts = [device_miss(book, used, ask, NO_LOAD) for used in book.devices]
    refusals = [miss for miss in verdicts if miss]
    passing = [used for used, miss in zip(book.devices, verdicts, strict=True) if not miss]
    wiring = book.node.wiring_of(ask.kind)
    of_kind = [used for used in book.devices if used.device.kind == ask.kind]
    repeats = book.partitioned and may_repeat(ask, of_kind, wiring)
    room = {used: shares_for_one(used, ask, NO_LOAD) if repeats else 1 for used in passing}
    if repeats:
        wiring = None
        refusals += [Miss(Cause.NO_PARTITION, 1, 1)] * bool(passing)
    if (found := sum(room.values())) >= ask.count:
        return _set_miss(book, ask, room, wiring)
    present = ask.count if repeats else len(of_kind)
    if not present and book.node.device_fault:
        return Miss(Cause.UNREADABLE_INVENTORY, subject=book.node.device_fault, ask=ask)
    if present < ask.count:
        return Miss(Cause.TOO_FEW_DEVICES, ask=ask, found=present)
    nearest = min(refusals, key=lambda miss: (miss.distance, -miss.cause))
    if wiring and nearest.cause > Cause.DEVICE_COUNT and (miss := links.count_miss(wiring, ask)):
        return miss  # Waiting for devices to come free would not help.
    return Miss(nearest.cause, nearest.short, nearest.wanted, nearest.subject, ask, found)


def _set_miss(book: NodeBook, ask: Ask, room: dict[DeviceBook, int], wiring: Wiring | None) -> Miss | None:
    """Why devices with room for enough shares make no allowed set."""
    if wiring:
        usable = [used in room for used in book.devices]
        if miss := links.count_miss(wiring, ask) or links.set_miss(wiring, ask, usable):
            return miss
    if not ask.one_numa:
        return None
    for numa in {used.device.numa for used in room}:
        usable = [used in room and used.device.numa == numa for used in book.devices]
        enough = sum(room[used] for used in itertools.compress(book.devices, usable)) >= ask.count
        if enough and not (wiring and links.set_miss(wiring, ask, usable)):
            return None
    return Miss(Cause.NUMA, 0, 1, ask=ask)


def _cut_afresh(asks: Sequence[Ask], chosen: dict[int, list[DeviceBook]]) -> Picks | None:
    """Shares of the chosen devices, by ask."""
    shares: dict[tuple[int, DeviceBook], list[Share]] = {}
    for used in dict.fromkeys(itertools.chain.from_iterable(chosen.values())):
        counts = {position: count for position, devices in chosen.items() if (count := devices.count(used))}
        cut = [position for position in counts if size_on(asks[position], used.device).profiles is not None]
        for position, count in counts.items():
            shares[position, used] = [plain_share(asks[position], used.device)] * count
        if cut:
            partitions = _cut_one(used, [replace(asks[position], count=counts[position]) for position in cut])
            if partitions is None:
                return None
            for index, position in enumerate(cut):
                shares[position, used] = [share for _, share in partitions[index]]
    return {at: [(used, shares[at, used].pop(0)) for used in devices] for at, devices in chosen.items()}


def _cut_one(used: DeviceBook, asks: Sequence[Ask]) -> Picks | None:
    """Partitions of one device: beside its tenants if there is room, or else as if it had none."""
    device = replace(used.device, healthy=True, closed="")
    alone = NodeBook(Node(name="", allocatable={}, devices=(device,)), -1, {})
    beside = alone.draft()
    marks = used.marks and replace(used.marks, sharings=frozenset())
    beside.devices[0].add(Load(used.memory_mib, marks=marks), 1)
    for trial in (beside, alone):
        if (picks := next(Search(trial, asks, tightest).solutions(), None)) is not None:
            return picks
    return None


def _booking(book: NodeBook, request: Request, picks: Picks) -> Booking:
    grants: list[Grant] = []
    unnamed: dict[Kind, set[int]] = {}
    for index, ask in enumerate(request.asks):
        shares: list[Share] = []
        for used, share in picks[index]:
            if used.device.anonymous:
                unnamed.setdefault(ask.kind, set()).add(used.position)
            else:
                shares.append(_numbered(used, share, grants, shares) if used.device.numbered else share)
        if shares:
            grants.append(Grant(ask.container, ask.role, tuple(shares), ask.family))
    return Booking(
        node=book.node.name,
        resources=request.resources,
        ports=request.ports,
        volumes=request.volumes,
        presence=request.presence,
        grants=tuple(grants),
        unnamed=tuple(sorted((kind, len(taken)) for kind, taken in unnamed.items())) if unnamed else (),
    )


def _numbered(used: DeviceBook, share: Share, earlier: Sequence[Grant], own: Sequence[Share]) -> Share:
    running = [*own, *(other for grant in earlier if grant.role is not Role.INIT for other in grant.shares)]
    taken = {*(used.marks or NO_MARKS).numbers, *(other.number for other in running if other.device == share.device)}
    return replace(share, number=next(number for number in itertools.count() if number not in taken))
