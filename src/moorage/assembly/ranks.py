"""Which member gets which node rank. The order in which they are given never matters."""

import math
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from types import MappingProxyType

from moorage.model.gangs import ends_with_leader
from moorage.model.instances import Member
from moorage.model.natural import natural

_NONE_KEPT: Mapping[str, int] = MappingProxyType({})


def rank(
    members: Iterable[Member], *, kept: Mapping[str, int] = _NONE_KEPT, claimants: Collection[str] = ()
) -> list[Member]:
    """The members by node rank. `kept` has survivors' earlier ranks, and `claimants` ask for rank 0, both by uid.

    Of several claimants, the one that would rank lowest wins. It changes places with rank 0.
    """
    members = sorted(members, key=lambda member: (natural(member.name), member.uid))
    seats = {at: member for member in members if 0 <= (at := kept.get(member.uid, -1)) < len(members)}
    ranked = _fill(seats, members)
    claiming = set(claimants)
    if at := next((at for at, member in enumerate(ranked) if member.uid in claiming), 0):
        if not seats and all(member.index is None for member in members):
            return _fill({0: ranked[at]}, members)  # Nothing pins the others, so they follow its domain.
        ranked[0], ranked[at] = ranked[at], ranked[0]
    return ranked


def _fill(taken: Mapping[int, Member], members: Sequence[Member]) -> list[Member]:
    """Give the free ranks to those who declare an index, and then to the rest by topology."""
    seats = dict(taken)
    seated = {member.uid for member in seats.values()}
    free = (at for at in range(len(members)) if at not in taken)
    for member in _in_declared_order(members):
        if member.uid not in seated:
            seats[next(free)] = member
    rest = [member for member in members if member.index is None and member.uid not in seated]
    seats.update(zip(free, _in_topology_order(rest, seats), strict=True))
    return [seats[at] for at in range(len(members))]


def _in_declared_order(members: Sequence[Member]) -> list[Member]:
    """As the scheduler seats them: templates count only where indexes repeat, and a JobSet's lone leader is first."""
    declared = [member for member in members if member.index is not None]
    repeated = len({member.index for member in declared}) < len(declared)
    declared.sort(key=lambda member: (member.template if repeated else "", member.index or 0))
    sizes = Counter(member.replicated_job for member in declared)
    if "" not in sizes and ends_with_leader(list(sizes.values())):
        return [declared[-1], *declared[:-1]]
    return declared


def _in_topology_order(members: Sequence[Member], seats: Mapping[int, Member]) -> list[Member]:
    """Each domain holds a run of ranks. Those with a seated member come first, in the order of their ranks."""
    lowest: dict[tuple[str, ...], int] = {}
    for at in sorted(seats) if members else ():
        for domain in _enclosing(seats[at]):
            lowest.setdefault(domain, at)
    return sorted(
        members,
        key=lambda m: [(lowest.get(domain, math.inf), natural(domain[-1]), domain[-1]) for domain in _enclosing(m)],
    )


def _enclosing(member: Member) -> list[tuple[str, ...]]:
    path = (*member.domains, member.node)
    return [path[: level + 1] for level in range(len(path))]
