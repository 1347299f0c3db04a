"""Turns what an inventory says of links into the model's wirings, whichever format it came in."""

import functools
from collections.abc import Sequence

from msgspec import Struct, structs

from moorage.model.devices import Kind
from moorage.model.errors import InvalidInput
from moorage.model.wiring import MAX_RINGS, MAX_WIRED_DEVICES, Group, Wiring

Scores = tuple[tuple[int, ...], ...]

# One point of link score outweighs a shared NUMA node for every pair on the node.
_SCORE_WEIGHT = MAX_WIRED_DEVICES**2


class Seat(Struct, frozen=True, gc=False):
    """Where one device sits in its node."""

    kind: Kind
    numa: int = 0
    ring: int | None = None
    module: int | None = None
    counts: tuple[int, ...] = ()  # Empty allows any.


@functools.lru_cache(maxsize=256)  # A fleet has few builds, and the nodes of each get the same objects.
def wirings_of(seats: tuple[Seat, ...], scores: Scores = ()) -> tuple[Wiring, ...]:
    """One for each kind whose devices are not all alike to choose from. Both arguments go by position."""
    if len(seats) > MAX_WIRED_DEVICES:
        if scores or any(map(_has_rules, seats)):
            raise InvalidInput(f"describes the links of {len(seats):,} devices, and the most is {MAX_WIRED_DEVICES}")
        return ()
    closeness = tuple(tuple(_closeness(seats, scores, a, b) for b in range(len(seats))) for a in range(len(seats)))
    wirings = []
    for kind in dict.fromkeys(seat.kind for seat in seats):
        members = tuple(position for position, seat in enumerate(seats) if seat.kind == kind)
        uneven = len({closeness[a][b] for a in members for b in members if a != b}) > 1
        if uneven or any(_has_rules(seats[position]) for position in members):
            wirings.append(_wiring([seats[position] for position in members], members, closeness))
    return tuple(wirings)


@functools.lru_cache(maxsize=256)
def joined(
    first: tuple[Wiring, ...], second: tuple[Wiring, ...], offset: int, kinds: tuple[Kind, ...]
) -> tuple[Wiring, ...]:
    """For two lists of devices put end to end. `offset` is where the second starts, and `kinds` goes by position."""
    wirings = []
    for wiring, start in (*((wiring, 0) for wiring in first), *((wiring, offset) for wiring in second)):
        if len(kinds) <= MAX_WIRED_DEVICES and kinds.count(wiring.kind) == len(wiring.members):
            wirings.append(_moved(wiring, start, len(kinds)))
        elif wiring.rings or wiring.modules or len(wiring.counts) < len(wiring.members):
            raise InvalidInput(f"adds devices that the rules for the node's {wiring.kind.noun}s cannot cover")
    return tuple(wirings)


def _moved(wiring: Wiring, start: int, total: int) -> Wiring:
    def shifted(group: Group) -> Group:
        return tuple(start + position for position in group)

    after = total - start - len(wiring.closeness)
    rows = tuple((0,) * start + row + (0,) * after for row in wiring.closeness)
    return structs.replace(
        wiring,
        members=shifted(wiring.members),
        closeness=((0,) * total,) * start + rows + ((0,) * total,) * after,
        rings=tuple(map(shifted, wiring.rings)),
        modules=tuple(map(shifted, wiring.modules)),
    )


def _has_rules(seat: Seat) -> bool:
    return seat.ring is not None or seat.module is not None or bool(seat.counts)


def _closeness(seats: Sequence[Seat], scores: Scores, a: int, b: int) -> int:
    if a == b:
        return 0
    # A link is as good as its worse direction.
    score = min(scores[a][b], scores[b][a]) if scores else 0
    return score * _SCORE_WEIGHT + (seats[a].numa == seats[b].numa)


def _wiring(seats: Sequence[Seat], members: Group, closeness: Scores) -> Wiring:
    kind, listed = seats[0].kind, seats[0].counts
    rings = _groups("ring", kind, members, [seat.ring for seat in seats])
    modules = _groups("module", kind, members, [seat.module for seat in seats])
    if rings and modules:
        raise InvalidInput(f"gives its {kind.noun}s both a ring and a module, and they may have only one")
    if len(rings) > MAX_RINGS:
        raise InvalidInput(f"has {len(rings)} rings of {kind.noun}s, and the most is {MAX_RINGS}")
    if any(seat.counts != listed for seat in seats):
        raise InvalidInput(f"allows different counts for {kind.noun}s that one container could ask for together")
    wiring = Wiring(kind=kind, members=members, closeness=closeness, counts=(), rings=rings, modules=modules)
    wanted = (count for count in range(1, len(members) + 1) if not listed or count in listed)
    return structs.replace(wiring, counts=tuple(filter(wiring.can_form, wanted)))


def _groups(field: str, kind: Kind, members: Group, numbers: Sequence[int | None]) -> tuple[Group, ...]:
    groups: dict[int | None, list[int]] = {}
    for position, number in zip(members, numbers, strict=True):
        groups.setdefault(number, []).append(position)
    if groups.pop(None, None) and groups:
        raise InvalidInput(f"gives a {field} to some of its {kind.noun}s and not to others")
    return tuple(map(tuple, groups.values()))
