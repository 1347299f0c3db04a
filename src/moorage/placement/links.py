"""Which sets of a node's devices its wiring allows, and which of them is best. docs/devices.md gives the rules.

Devices go by their position on the node, so that one answer serves every node of the same build in the same state.
"""

import functools
import itertools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple, TypeVar

from moorage.model.devices import Ask
from moorage.model.wiring import Group, Wiring
from moorage.placement.misses import Cause, Miss

UNUSABLE = -1  # The rank of a device that cannot serve.
# Up to this many equally tight sets are all compared, which covers any eight devices. More are searched locally.
EXACT_SETS = 70
_SEEDS = 16
_INNER_WEIGHT = 2**48  # More than all of a node's links, so a set's own links count before those that it breaks.

_Item = TypeVar("_Item")


class _Pool(NamedTuple):
    """Any `draw` of these units make an allowed set."""

    units: Sequence[Group]
    draw: int
    within: Group = ()  # The ring or module that holds them all, if one does.


@functools.lru_cache(maxsize=8192)
def best_set(wiring: Wiring, count: int, ranks: tuple[int, ...], idle: tuple[bool, ...]) -> Group:
    """The allowed set of the lowest ranks, and among those the best linked. Empty only if none is allowed."""
    free = frozenset(position for position in wiring.members if idle[position])
    # Where larger sets come only in twos, say, an odd device left in a ring can serve none of them.
    step = math.gcd(*(allowed for allowed in wiring.counts if allowed > 1)) or 1
    options = []
    for units, draw, within in _pools(wiring, count):
        costs = {unit: sum(ranks[position] for position in unit) for unit in _usable(units, ranks)}
        if len(costs) < draw:
            continue
        lowest = sorted(costs.values())[:draw]
        certain = tuple(position for unit, cost in costs.items() if cost < lowest[-1] for position in unit)
        tied = [unit for unit, cost in costs.items() if cost == lowest[-1]]
        chosen = _best_linked(wiring, free, certain, tied, lowest.count(lowest[-1]))
        left = len(free.intersection(within).difference(chosen))
        options.append((sum(lowest), left % step > 0, left, -_worth(wiring, free, chosen), chosen))
    return min(options)[-1] if options else ()


@functools.lru_cache(maxsize=8192)
def closest_set(wiring: Wiring, count: int, ranks: tuple[int, ...]) -> Group:
    """The best-linked allowed set of usable devices, with ranks only to break ties. Empty only if none is allowed.

    A single device is the one that is worst linked to the others, which leaves the best sets whole.
    """
    usable = frozenset(position for position in wiring.members if ranks[position] != UNUSABLE)
    options: list[Group] = []
    for pool in _pools(wiring, count):
        units = _usable(pool.units, ranks)
        if pool.draw == 1 or math.comb(len(units), pool.draw) <= EXACT_SETS:
            options += map(_joined, itertools.combinations(units, pool.draw))
        else:
            options.append(_best_linked(wiring, usable, (), units, pool.draw))

    def cost(chosen: Group) -> tuple[int, list[int]]:
        worth = _worth(wiring, usable, chosen) if count == 1 else inner(wiring, chosen)
        return -worth, sorted(ranks[position] for position in chosen)

    return min(options, key=cost, default=())


def inner(wiring: Wiring, chosen: Group) -> int:
    return sum(wiring.closeness[a][b] for a, b in itertools.combinations(chosen, 2))


def other_sets(wiring: Wiring, best: Group, ranks: Sequence[int], states: Sequence[int]) -> Iterator[Group]:
    """The allowed sets of the same size as `best`, but for those that leave the same room as one before.

    Devices with equal `states` are alike in all but their place in the wiring.
    """
    likeness = _likeness(wiring, states)

    def outline(positions: Group) -> tuple[tuple[int, ...], ...]:
        return tuple(sorted(likeness[position] for position in positions))

    seen = {outline(best)}
    for pool in _pools(wiring, len(best)):
        alike: dict[object, list[Group]] = {}
        for unit in sorted(_usable(pool.units, ranks), key=lambda unit: sum(ranks[position] for position in unit)):
            alike.setdefault(outline(unit), []).append(unit)
        for drawn in draws(list(alike.values()), pool.draw):
            if (shape := outline(chosen := _joined(drawn))) not in seen:
                seen.add(shape)
                yield chosen


def count_miss(wiring: Wiring, ask: Ask) -> Miss | None:
    """Why the node could not serve an ask even if it were idle."""
    if ask.count in wiring.counts:
        return None
    *others, last = map(str, wiring.counts or (0,))
    return Miss(Cause.DEVICE_COUNT, subject=f"{', '.join(others)} or {last}" if others else last, ask=ask)


def set_miss(wiring: Wiring, ask: Ask, usable: Sequence[bool]) -> Miss | None:
    """Why the usable devices make no allowed set, though there are enough of them."""
    for pool in _pools(wiring, ask.count):
        if sum(all(usable[position] for position in unit) for unit in pool.units) >= pool.draw:
            return None
    if (spanned := wiring.groups_for(ask.count)) == 1:
        where = "in one ring" if wiring.rings else "in one module"
    else:
        where = f"at the same places in {spanned} rings" if wiring.rings else f"that make {spanned} whole modules"
    return Miss(Cause.WIRING, 0, 1, where, ask)


def draws(groups: Sequence[Sequence[_Item]], count: int) -> Iterator[list[_Item]]:
    """Every way to draw `count` items when only the number from each group matters."""
    if count == 0:
        yield []
    elif sum(map(len, groups)) >= count:
        for first, group in enumerate(groups):
            for taken in range(min(count, len(group)), 0, -1):
                for rest in draws(groups[first + 1 :], count - taken):
                    yield [*group[:taken], *rest]


@functools.lru_cache(maxsize=1024)
def _pools(wiring: Wiring, count: int) -> Sequence[_Pool]:
    if count not in wiring.counts:
        return []
    if not (groups := wiring.rings or wiring.modules):
        return [_Pool([(position,) for position in wiring.members], count)]
    if (spanned := wiring.groups_for(count)) == 1:
        return [_Pool([(position,) for position in group], count, group) for group in groups]
    if wiring.modules:
        return [_Pool(wiring.complete_groups, spanned)]
    choices = itertools.combinations(wiring.complete_groups, spanned)
    return [_Pool(list(zip(*rings, strict=True)), count // spanned) for rings in choices]


def _usable(units: Sequence[Group], ranks: Sequence[int]) -> list[Group]:
    return [unit for unit in units if all(ranks[position] != UNUSABLE for position in unit)]


def _joined(units: Sequence[Group]) -> Group:
    return tuple(sorted(itertools.chain.from_iterable(units)))


def _likeness(wiring: Wiring, states: Sequence[int]) -> dict[int, tuple[int, ...]]:
    """Equal for two devices if taking either leaves room for the same later sets."""
    likeness: dict[int, tuple[int, ...]] = {position: (states[position],) for position in wiring.members}
    for module in wiring.modules:
        for position in module:
            likeness[position] += tuple(sorted(states[other] for other in module))
    size = wiring.group_size
    # A place in a ring matters only if some set takes a part of several rings.
    facing = wiring.complete_groups if any(count > size and count % size for count in wiring.counts) else []
    for number, ring in enumerate(wiring.rings):
        for place, position in enumerate(ring):
            likeness[position] += (number, *(states[other[place]] for other in facing))
    return likeness


def _worth(wiring: Wiring, free: frozenset[int], chosen: Group) -> int:
    """A set's own links, and then how little it takes from the links among idle devices."""
    closeness, rest = wiring.closeness, free.difference(chosen)
    return inner(wiring, chosen) * _INNER_WEIGHT - sum(closeness[a][b] for a in chosen if a in free for b in rest)


def _best_linked(wiring: Wiring, free: frozenset[int], certain: Group, tied: Sequence[Group], draw: int) -> Group:
    """`certain` and the `draw` tied units that are worth most with it."""
    if draw == len(tied):
        return _joined([certain, *tied])
    # A set's worth is a constant, plus a term for each of its units, plus one for each pair of them.
    alone = [_worth(wiring, free, certain + unit) for unit in tied]
    together = [[_bond(wiring, free, one, other) for other in tied] for one in tied] if draw > 1 else []

    def worth(picks: Sequence[int]) -> int:
        return sum(alone[a] for a in picks) + sum(together[a][b] for a, b in itertools.combinations(picks, 2))

    if draw == 1 or math.comb(len(tied), draw) <= EXACT_SETS:
        picks: Sequence[int] = max(itertools.combinations(range(len(tied)), draw), key=worth)
    else:
        # Growing from one unit finds a set that stays close to it. Shrinking from all finds one of several clusters.
        starts = [[seed] for seed in range(0, len(tied), -(-len(tied) // _SEEDS))] + [list(range(len(tied)))]
        picks = max((_climb(alone, together, start, draw) for start in starts), key=worth)
    return _joined([certain, *(tied[pick] for pick in picks)])


def _bond(wiring: Wiring, free: frozenset[int], one: Group, other: Group) -> int:
    """What two units are worth together, beyond each alone: each counted its idle links to the other as broken."""
    return sum(wiring.closeness[a][b] * (_INNER_WEIGHT + 2 * (a in free and b in free)) for a in one for b in other)


def _climb(alone: Sequence[int], together: Sequence[Sequence[int]], start: Sequence[int], draw: int) -> list[int]:
    """Grow or shrink `start` by the best step each time, then swap its members out and keep the best seen.

    A swap is made even if it loses, as in Kernighan and Lin's method: a linked pair can only come in one at a time.
    """
    picks: list[int] = []
    rest, gains = list(range(len(alone))), list(alone)

    def move(unit: int, source: list[int], target: list[int], sign: int) -> None:
        source.remove(unit)
        target.append(unit)
        for other, bond in enumerate(together[unit]):
            if other != unit:
                gains[other] += sign * bond

    for unit in start:
        move(unit, rest, picks, 1)
    while len(picks) > draw:
        move(min(picks, key=gains.__getitem__), picks, rest, -1)
    while len(picks) < draw:
        move(max(rest, key=gains.__getitem__), rest, picks, 1)
    best, ahead = list(picks), 0
    swapped_in: list[int] = []
    while picks and rest:
        gain, old, new = max((gains[b] - gains[a] - together[a][b], a, b) for a in picks for b in rest)
        move(old, picks, [], -1)
        move(new, rest, swapped_in, 1)
        if (ahead := ahead + gain) > 0:
            best, ahead = picks + swapped_in, 0
    return best
