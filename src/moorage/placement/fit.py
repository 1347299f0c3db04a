"""Whether a request fits one node, and on which devices. Exact, and the last word on both."""

import itertools
from collections.abc import Container, Iterator, Mapping, Sequence
from typing import Any

from moorage.model.devices import WHOLE_CORES, Ask, Grant, Kind, Role, Share
from moorage.model.requests import Booking, Request
from moorage.model.wiring import Wiring
from moorage.placement import counting, dead_ends, links
from moorage.placement.books import NO_LOAD, DeviceBook, Load, NodeBook
from moorage.placement.effort import PER_NODE, Effort
from moorage.placement.misses import Cause, Miss
from moorage.placement.preferences import Preference, tightest

# Assignments tried for one pod on one node. Only pods with many device-holding containers come near it.
SEARCH_LIMIT = 2000

_Picks = dict[int, Sequence[DeviceBook]]  # By index among the request's asks.
_DEAD_ENDS = dead_ends.DeadEnds()


def fit(
    book: NodeBook, request: Request, prefer: Preference, first_pick: int = -1, effort: Effort | None = None
) -> Booking | None:
    """Book nothing, but say what the pod would hold here. Its node rules are for the caller to check."""
    if book.closed or next(_node_misses(book, request), None):
        return None
    asks = request.asks
    if not asks:
        return Booking(node=book.node.name, resources=request.resources, ports=request.ports)
    if (
        first_pick >= 0
        and len(asks) == asks[0].count == 1
        and not device_miss(book, book.devices[first_pick], asks[0], NO_LOAD)
    ):
        used = book.devices[first_pick]
        if book.node.wirings and (wiring := book.node.wiring_of(asks[0].kind)):
            if 1 not in wiring.counts:
                return None
            if not used.tenants:
                used = _least_missed(book, wiring, used)
        return _booking(book, request, {0: (used,)})
    picks = _search(book, asks, prefer, effort)
    if prefer is not tightest and isinstance(picks, Miss) and picks.cause is Cause.SEARCH_LIMIT:
        picks = _search(book, asks, tightest, effort)
    return None if isinstance(picks, Miss) else _booking(book, request, picks)


def every_fit(book: NodeBook, request: Request, prefer: Preference) -> Iterator[Booking]:
    """Each way that the pod could lie here, the preferred first, but for those that only swap like devices.

    `book` may change between results, as long as it is changed back.
    """
    if not (book.closed or next(_node_misses(book, request), None) or _too_many(book, request.asks)):
        for picks in _Search(book, request.asks, prefer).solutions():
            yield _booking(book, request, picks)


def might_serve(book: NodeBook, asks: Sequence[Ask]) -> bool:
    """False only if the node's devices cannot serve the asks. It does not search."""
    return not (any(_ask_miss(book, ask) for ask in asks) or _too_many(book, asks))


def booking_on(book: NodeBook, request: Request, indexes: Sequence[int]) -> Booking | None:
    """The booking that `device_indexes` described, room or no room. None if the node lacks those devices."""
    remaining = iter(indexes)
    picks: _Picks = {}
    for position, ask in enumerate(request.asks):
        suited = {used.device.index: used for used in book.devices if used.device.kind == ask.kind}
        counted = [used for used in suited.values() if used.device.anonymous and ask.wants_whole]
        named = (suited.get(index) for index in itertools.islice(remaining, ask.count))
        picks[position] = counted[: ask.count] or [used for used in named if used and not used.device.anonymous]
        if len(picks[position]) < ask.count:
            return None
    return _booking(book, request, picks)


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
    if miss is None and len(request.asks) > 1:
        picks = _search(book, request.asks, tightest, effort)
        miss = picks if isinstance(picks, Miss) else None
    return ([miss] if miss else []) + list(_node_misses(book, request))


def device_miss(book: NodeBook, used: DeviceBook, ask: Ask, own: Load) -> Miss | None:
    """Why one device cannot serve an ask, given what the same pod holds of it at the same time."""
    device = used.device
    if device.kind != ask.kind:
        return Miss(Cause.TOO_FEW_DEVICES)
    if not ask.selector.accepts(device.model):
        return Miss(Cause.MODEL, subject=device.model)
    if device.anonymous and not ask.wants_whole:
        return Miss(Cause.WHOLE_ONLY)
    if book.closed_kinds and ask.kind in book.closed_kinds:
        return Miss(Cause.UNACCOUNTED_DEVICES, subject=book.closed_kinds[ask.kind])
    if not device.healthy:
        return Miss(Cause.UNHEALTHY, subject=device.id)
    tenants = used.tenants + own.tenants
    if device.anonymous:
        return Miss(Cause.DEVICE_TAKEN, 1, 1) if tenants else None
    memory = ask.memory_on(device.memory_mib)
    if (short := used.memory_mib + own.memory_mib + memory - device.memory_mib) > 0:
        return Miss(Cause.DEVICE_MEMORY, short, memory)
    if used.sole_tenants or own.sole_tenants:
        return Miss(Cause.DEVICE_TAKEN, 1, 1)
    cores = max(ask.cores, 1)  # Reserving none is no use on a device that has none left.
    if (short := used.cores + own.cores + cores - device.cores) > 0:
        return Miss(Cause.DEVICE_CORES, short, cores)
    if tenants and ask.cores >= WHOLE_CORES:
        return Miss(Cause.DEVICE_SHARED, 1, 1)
    return Miss(Cause.DEVICE_SLOTS, 1, 1) if tenants >= device.slots else None


def _search(book: NodeBook, asks: tuple[Ask, ...], prefer: Preference, effort: Effort | None) -> _Picks | Miss:
    effort = effort or Effort()
    effort.spent += len(book.devices)
    if len(asks) == 1:
        return _Search(book, asks, prefer).run(effort)
    if known := _DEAD_ENDS.get(key := dead_ends.key_of(book, asks, prefer)):
        return known
    effort.spent += len(asks) * len(book.devices)
    if _too_many(book, asks):
        picks: _Picks | Miss = Miss(Cause.CONTAINERS_TOGETHER, ask=asks[0])
    else:
        picks = _Search(book, asks, prefer).run(effort)
    if isinstance(picks, Miss):
        _DEAD_ENDS.add(key, picks)
    return picks


def _too_many(book: NodeBook, asks: Sequence[Ask]) -> bool:
    return len(asks) > 1 and counting.too_many(
        (ask for ask in asks if ask.role is not Role.INIT),
        lambda ask: [used for used in book.devices if not device_miss(book, used, ask, NO_LOAD)],
    )


def _least_missed(book: NodeBook, wiring: Wiring, idle: DeviceBook) -> DeviceBook:
    """Of the devices that the scorer cannot tell from an idle one, that which leaves the best sets whole."""
    like, ranks, all_idle = idle.device, [], []
    for used in book.devices:
        device = used.device
        all_idle.append(is_idle := device.healthy and not used.tenants)
        is_twin = (
            is_idle
            and device.model == like.model
            and device.memory_mib == like.memory_mib
            and device.slots == like.slots
            and device.cores == like.cores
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


def _ask_miss(book: NodeBook, ask: Ask) -> Miss | None:
    """The miss of the nearest device that does not serve, if too few do, or else that of the wiring."""
    verdicts = [device_miss(book, used, ask, NO_LOAD) for used in book.devices]
    refusals = [miss for miss in verdicts if miss]
    found = len(book.devices) - len(refusals)
    wiring = book.node.wiring_of(ask.kind)
    if found >= ask.count:
        if wiring is None:
            return None
        return links.count_miss(wiring, ask) or links.set_miss(wiring, ask, [not miss for miss in verdicts])
    present = len(book.devices) - sum(miss.cause is Cause.TOO_FEW_DEVICES for miss in refusals)
    if not present and book.node.device_fault:
        return Miss(Cause.UNREADABLE_INVENTORY, subject=book.node.device_fault, ask=ask)
    if present < ask.count:
        return Miss(Cause.TOO_FEW_DEVICES, ask=ask, found=present)
    nearest = min(refusals, key=lambda miss: (miss.distance, -miss.cause))
    if wiring and nearest.cause > Cause.DEVICE_COUNT and (miss := links.count_miss(wiring, ask)):
        return miss  # Waiting for devices to come free would not help.
    return Miss(nearest.cause, nearest.short, nearest.wanted, nearest.subject, ask, found)


def _booking(book: NodeBook, request: Request, picks: Mapping[int, Sequence[DeviceBook]]) -> Booking:
    grants = []
    unnamed: dict[Kind, set[int]] = {}
    for index, ask in enumerate(request.asks):
        shares = []
        for used in picks[index]:
            if used.device.anonymous:
                unnamed.setdefault(ask.kind, set()).add(used.position)
            else:
                shares.append(Share(used.device.id, ask.memory_on(used.device.memory_mib), ask.cores))
        if shares:
            grants.append(Grant(ask.container, ask.role, tuple(shares)))
    return Booking(
        node=book.node.name,
        resources=request.resources,
        ports=request.ports,
        grants=tuple(grants),
        unnamed=tuple(sorted((kind, len(taken)) for kind, taken in unnamed.items())) if unnamed else (),
    )


class _Search:
    """Depth-first search for devices, largest containers first.

    Init containers come last. They run one at a time, so each needs only to fit beside the sidecars before it.
    """

    def __init__(self, book: NodeBook, asks: Sequence[Ask], prefer: Preference) -> None:
        self._book = book
        self._asks = asks
        self._prefer = prefer
        self._picks: _Picks = {}
        self._steps = 0
        self._inits = [index for index, ask in enumerate(asks) if ask.role is Role.INIT]
        self._lasting = [index for index, ask in enumerate(asks) if ask.role is not Role.INIT]
        if len(self._lasting) > 1:
            largest = max((used.device.memory_mib for used in book.devices), default=0)
            self._lasting.sort(
                key=lambda index: (-asks[index].memory_on(largest), -asks[index].cores, -asks[index].count)
            )

    def run(self, effort: Effort) -> _Picks | Miss:
        picks = next(self.solutions(), None)
        effort.spent += (1 + self._steps) * (1 + len(self._inits)) * len(self._book.devices)
        if picks is not None:
            return picks
        cause = Cause.SEARCH_LIMIT if self._steps > SEARCH_LIMIT else Cause.CONTAINERS_TOGETHER
        return Miss(cause, ask=self._asks[0])

    def solutions(self, depth: int = 0) -> Iterator[_Picks]:
        if depth == len(self._lasting):
            if all(map(self._place_init, self._inits)):
                yield self._picks
            return
        index = self._lasting[depth]
        held = self._held(self._lasting[:depth])
        for choice in self._choices(self._asks[index], held):
            self._steps += 1
            if self._steps > SEARCH_LIMIT:
                return
            self._picks[index] = sorted(choice, key=lambda used: used.position)
            yield from self.solutions(depth + 1)

    def _place_init(self, index: int) -> bool:
        ask = self._asks[index]
        held = self._held([other for other in self._lasting if other < index])
        keys = self._candidates(ask, held)
        # On a device that the pod holds anyway, only the excess over its other containers is charged.
        reused = {
            used for other in (*self._lasting, *self._inits[: self._inits.index(index)]) for used in self._picks[other]
        }
        keys = {used: (used not in reused, key) for used, key in keys.items()}
        if wiring := self._book.node.wiring_of(ask.kind):
            best = links.best_set(wiring, ask.count, self._ranks(keys), self._idle(reused))
            chosen = [self._book.devices[position] for position in best]
        else:
            chosen = sorted(keys, key=keys.__getitem__)[: ask.count]
        self._picks[index] = sorted(chosen, key=lambda used: used.position)
        return len(chosen) == ask.count

    def _held(self, indexes: Sequence[int]) -> dict[DeviceBook, Load]:
        held: dict[DeviceBook, Load] = {}
        for index in indexes:
            ask = self._asks[index]
            for used in self._picks[index]:
                held[used] = held.get(used, NO_LOAD).plus(ask.memory_on(used.device.memory_mib), ask.cores)
        return held

    def _candidates(self, ask: Ask, held: Mapping[DeviceBook, Load]) -> dict[DeviceBook, Any]:
        """The devices that could serve, each with the policy's sort key."""
        book, prefer = self._book, self._prefer
        return {
            used: prefer(used, ask, own)
            for used in book.devices
            if not device_miss(book, used, ask, own := held.get(used, NO_LOAD))
        }

    def _choices(self, ask: Ask, held: Mapping[DeviceBook, Load]) -> Iterator[Sequence[DeviceBook]]:
        """Sets of devices for an ask, the preferred first, skipping those that only swap interchangeable devices."""
        keys = self._candidates(ask, held)
        if len(keys) < ask.count:
            return
        if wiring := self._book.node.wiring_of(ask.kind):
            yield from self._wired_choices(wiring, ask.count, self._ranks(keys), held)
            return
        candidates = sorted(keys, key=keys.__getitem__)
        yield (preferred := candidates[: ask.count])
        groups: dict[object, list[DeviceBook]] = {}
        for used in candidates:
            groups.setdefault(_state(used, held), []).append(used)
        yield from (draw for draw in links.draws(list(groups.values()), ask.count) if set(draw) != set(preferred))

    def _wired_choices(
        self, wiring: Wiring, count: int, ranks: tuple[int, ...], held: Mapping[DeviceBook, Load]
    ) -> Iterator[Sequence[DeviceBook]]:
        devices = self._book.devices
        if best := links.best_set(wiring, count, ranks, self._idle(held)):
            yield [devices[position] for position in best]
            numbers: dict[object, int] = {}
            states = [numbers.setdefault(_state(used, held), len(numbers)) for used in devices]
            for other in links.other_sets(wiring, best, ranks, states):
                yield [devices[position] for position in other]

    def _ranks(self, keys: Mapping[DeviceBook, Any]) -> tuple[int, ...]:
        """By position. Devices that the policy likes equally share a rank, and links choose among them."""
        order = sorted(set(keys.values()))
        return tuple([order.index(keys[used]) if used in keys else links.UNUSABLE for used in self._book.devices])

    def _idle(self, held: Container[DeviceBook]) -> tuple[bool, ...]:
        return tuple([used.device.healthy and not (used.tenants or used in held) for used in self._book.devices])


def _state(used: DeviceBook, held: Container[DeviceBook]) -> object:
    """Equal for devices that could stand in for each other, their links aside."""
    if used in held:
        return used
    device = used.device
    build = (device.model, device.memory_mib, device.cores, device.slots, device.healthy)
    return (*build, used.memory_mib, used.cores, used.tenants, used.sole_tenants)
