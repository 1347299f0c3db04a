"""The search for a share of some device for every container of one pod."""

import itertools
from collections.abc import Container, Iterator, Mapping, Sequence
from typing import Any

from moorage.model.devices import Ask, Role, Share
from moorage.model.wiring import Wiring
from moorage.placement import links
from moorage.placement.books import DeviceBook, NodeBook
from moorage.placement.effort import Effort
from moorage.placement.loads import NO_LOAD, Load
from moorage.placement.misses import Cause, Miss
from moorage.placement.preferences import DeviceOrder, Preference
from moorage.placement.serving import device_miss, most_shares, plain_share, shares_on
from moorage.placement.sizes import size_on

# Assignments tried for one pod on one node. Only pods with many device-holding containers come near it.
SEARCH_LIMIT = 2000

Choice = Sequence[tuple[DeviceBook, Share]]  # For one ask.
Picks = dict[int, Choice]  # By index among the request's asks.
_Held = Mapping[DeviceBook, Load]
_Keys = Mapping[DeviceBook, Any]  # The devices that could serve, each with the policy's sort key.


class Search:
    """Depth-first search for devices, largest containers first.

    Init containers come last. They run one at a time, so each needs only to fit beside the sidecars before it.
    `peers` are the asks of pods that will follow, to which some devices may not be alike.
    """

    def __init__(self, book: NodeBook, asks: Sequence[Ask], prefer: Preference, peers: Sequence[Ask] = ()) -> None:
        self._book = book
        self._asks = asks
        self._peers = peers
        self._prefer = prefer
        self._by_links = isinstance(prefer, DeviceOrder) and prefer.by_links
        self._picks: Picks = {}
        self._steps = 0
        self._inits = [index for index, ask in enumerate(asks) if ask.role is Role.INIT]
        self._lasting = [index for index, ask in enumerate(asks) if ask.role is not Role.INIT]
        if len(self._lasting) > 1:
            largest = max((used.device.memory_mib for used in book.devices), default=0)
            self._lasting.sort(
                key=lambda index: (-asks[index].memory_on(largest), -asks[index].cores, -asks[index].count)
            )

    def run(self, effort: Effort) -> Picks | Miss:
        picks = next(self.solutions(), None)
        effort.spent += (1 + self._steps) * (1 + len(self._inits)) * len(self._book.devices)
        if picks is not None:
            return picks
        cause = Cause.SEARCH_LIMIT if self._steps > SEARCH_LIMIT else Cause.CONTAINERS_TOGETHER
        return Miss(cause, ask=self._asks[0])

    def solutions(self, depth: int = 0) -> Iterator[Picks]:
        if depth == len(self._lasting):
            if all(map(self._place_init, self._inits)):
                yield self._picks
            return
        index = self._lasting[depth]
        ask, held = self._asks[index], self._held(self._lasting[:depth])
        for choice in self._choices(ask, self._candidates(ask, held), held, held, by_links=self._by_links):
            self._steps += 1
            if self._steps > SEARCH_LIMIT:
                return
            self._picks[index] = choice
            yield from self.solutions(depth + 1)

    def _place_init(self, index: int) -> bool:
        ask = self._asks[index]
        held = self._held([other for other in self._lasting if other < index])
        # On a device that the pod holds anyway, only the excess over its other containers is charged.
        earlier = (*self._lasting, *self._inits[: self._inits.index(index)])
        reused = {used for other in earlier for used, _ in self._picks[other]}
        keys = {used: (used not in reused, key) for used, key in self._candidates(ask, held).items()}
        self._picks[index] = next(self._choices(ask, keys, held, reused, by_links=self._by_links and not reused), ())
        return len(self._picks[index]) == ask.count

    def _held(self, indexes: Sequence[int]) -> _Held:
        held: dict[DeviceBook, Load] = {}
        for index in indexes:
            for used, share in self._picks[index]:
                held[used] = held.get(used, NO_LOAD).plus(share, used.device)
        return held

    def _candidates(self, ask: Ask, held: _Held) -> _Keys:
        book, prefer = self._book, self._prefer
        return {
            used: prefer(used, ask, own)
            for used in book.devices
            if not device_miss(book, used, ask, own := held.get(used, NO_LOAD))
        }

    def _choices(
        self, ask: Ask, keys: _Keys, held: _Held, busy: Container[DeviceBook], *, by_links: bool
    ) -> Iterator[Choice]:
        """Shares for an ask, the preferred first, skipping those that only swap interchangeable devices."""
        book = self._book
        wiring = book.node.wiring_of(ask.kind)
        for pool in self._numa_pools(ask, keys, wiring if by_links else None) if ask.one_numa else (keys,):
            if book.partitioned and may_repeat(ask, list(pool), wiring):
                for choice in self._repeating(ask, sorted(pool, key=pool.__getitem__), held):
                    if wiring is None or len({used for used, _ in choice}) in wiring.counts:
                        yield choice
                continue
            for devices in self._sets(ask.count, pool, wiring, busy, by_links=by_links):
                ordered = sorted(devices, key=lambda used: used.position)
                if book.partitioned:
                    options = [list(shares_on(used, ask, held.get(used, NO_LOAD))) for used in ordered]
                    yield from (list(zip(ordered, shares, strict=True)) for shares in itertools.product(*options))
                else:
                    yield [(used, plain_share(ask, used.device)) for used in ordered]

    def _numa_pools(self, ask: Ask, keys: _Keys, by_links: Wiring | None) -> list[_Keys]:
        """The candidates by NUMA node, that with the best devices first."""
        if ask.count == 1:
            return [keys]
        by_numa: dict[int, dict[DeviceBook, Any]] = {}
        for used, key in keys.items():
            by_numa.setdefault(used.device.numa, {})[used] = key
        pools: list[_Keys] = sorted(by_numa.values(), key=lambda pool: sorted(pool.values())[: ask.count])
        if wiring := by_links:
            pools.sort(key=lambda pool: -links.inner(wiring, links.closest_set(wiring, ask.count, self._ranks(pool))))
        return pools

    def _sets(
        self, count: int, keys: _Keys, wiring: Wiring | None, busy: Container[DeviceBook], *, by_links: bool
    ) -> Iterator[Sequence[DeviceBook]]:
        if len(keys) < count:
            return
        if wiring:
            devices, ranks = self._book.devices, self._ranks(keys)
            if by_links:
                best = links.closest_set(wiring, count, ranks)
            else:
                best = links.best_set(wiring, count, ranks, self._idle(busy))
            if best:
                yield [devices[position] for position in best]
                numbers: dict[object, int] = {}
                states = [numbers.setdefault(state, len(numbers)) for state in self._states(devices, busy)]
                for other in links.other_sets(wiring, best, ranks, states):
                    yield [devices[position] for position in other]
            return
        candidates = sorted(keys, key=keys.__getitem__)
        yield (preferred := candidates[:count])
        groups: dict[object, list[DeviceBook]] = {}
        for used, state in zip(candidates, self._states(candidates, busy), strict=True):
            groups.setdefault(state, []).append(used)
        yield from (draw for draw in links.draws(list(groups.values()), count) if set(draw) != set(preferred))

    def _repeating(self, ask: Ask, devices: Sequence[DeviceBook], held: _Held) -> Iterator[Choice]:
        """Each device in turn gives as many partitions as it can, and then fewer."""
        states = self._states(devices, held)
        room = [shares_for_one(used, ask, held.get(used, NO_LOAD)) for used in devices]

        def from_device(start: int, wanted: int) -> Iterator[Choice]:
            if not wanted:
                yield []
                return
            tried = set()
            for at in range(start, len(devices)):
                if states[at] not in tried:
                    tried.add(states[at])
                    used = devices[at]
                    for count in range(min(wanted, room[at]), max(wanted - sum(room[at + 1 :]), 1) - 1, -1):
                        for shares in self._cuts(used, ask, held.get(used, NO_LOAD), count, frozenset()):
                            for rest in from_device(at + 1, wanted - count):
                                yield [*((used, share) for share in shares), *rest]

        return from_device(0, ask.count)

    def _cuts(
        self, used: DeviceBook, ask: Ask, own: Load, count: int, passed: frozenset[Share]
    ) -> Iterator[list[Share]]:
        """Every set of `count` shares of one device, but for those that have a share which was `passed` over."""
        for share in shares_on(used, ask, own):
            if share in passed or self._steps > SEARCH_LIMIT:
                continue
            if count == 1:
                yield [share]
            elif most_shares(used, ask, more := own.plus(share, used.device)) >= count - 1:
                yield from ([share, *rest] for rest in self._cuts(used, ask, more, count - 1, passed))
                self._steps += 1
            passed |= {share}

    def _ranks(self, keys: _Keys) -> tuple[int, ...]:
        """By position. Devices that the policy likes equally share a rank, and links choose among them."""
        order = sorted(set(keys.values()))
        return tuple([order.index(keys[used]) if used in keys else links.UNUSABLE for used in self._book.devices])

    def _idle(self, busy: Container[DeviceBook]) -> tuple[bool, ...]:
        return tuple([used.device.healthy and not (used.tenants or used in busy) for used in self._book.devices])

    def _states(self, devices: Sequence[DeviceBook], busy: Container[DeviceBook]) -> list[object]:
        """Equal for devices that could stand in for each other, their links aside."""
        asks = (*self._asks, *self._peers)
        selectors = [ask.selector for ask in asks if ask.selector.names_devices]
        by_numa = any(ask.one_numa for ask in asks)
        return [
            used
            if used in busy
            else (
                used.state(),
                by_numa and used.device.numa,
                *(selector.accepts_id(used.device.id) for selector in selectors),
            )
            for used in devices
        ]


def may_repeat(ask: Ask, devices: Sequence[DeviceBook], wiring: Wiring | None) -> bool:
    """Whether the ask's shares need not all be on different devices. Rings and modules are of distinct ones."""
    if ask.count == 1 or (wiring and (wiring.rings or wiring.modules)):
        return False
    return any(used.device.partitioning and size_on(ask, used.device).repeats for used in devices)


def shares_for_one(used: DeviceBook, ask: Ask, own: Load) -> int:
    """Never fewer than one container could have of a device that passes `device_miss`, if its shares may repeat."""
    return most_shares(used, ask, own) if size_on(ask, used.device).repeats else 1
