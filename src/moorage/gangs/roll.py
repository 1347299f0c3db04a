"""Who is in a gang of pods, whether they agree, and what rank each has."""

import itertools
from collections import Counter
from collections.abc import Callable, Collection, Container, Iterable, Mapping, Sequence

from moorage.gangs.gang import Gang, Member, Verdict
from moorage.model.gangs import Declaration, GangSpec, Obstacle
from moorage.model.natural import natural
from moorage.model.rules import UNREACHABLE_KEY
from moorage.placement.books import NodeBook

Disagreement = Callable[[Declaration, Declaration], str]


class Roll:
    def __init__(self, gang: Gang, nodes: Container[str]) -> None:
        members = gang.members.values()
        self.running = [m for m in members if m.node and m.active and m.node in nodes]
        self.pending = [m for m in members if not m.node]
        self.leaving = [m for m in members if m.leaving and not m.succeeded]
        self.succeeded = [m for m in members if m.succeeded]

    def agreed_spec(self, disagreement: Disagreement) -> GangSpec | Verdict:
        # A running member's word no longer counts once its owner is gone, or its labels are spoiled.
        voices = [m for m in self.running if m.declaration.spec] + self.pending or self.running
        for member in voices:
            if problem := member.declaration.problem:
                return Verdict(Obstacle.INVALID, f"cannot be placed, because of pod {member.name}: {problem}")
        for member in voices:
            if awaited := member.declaration.awaited:
                return Verdict(Obstacle.INCOMPLETE, f"waits, because {awaited}")
        first = next((member for member in voices if member.declaration.spec), None)
        if first is None or (spec := first.declaration.spec) is None:
            text = "is no placement group, and its pods have no moorage.dev/gang-size. Create the one or add the other"
            return Verdict(Obstacle.INCOMPLETE, text)
        for member in voices:
            if (other := member.declaration.spec) is not spec and other != spec:
                field = (
                    disagreement(first.declaration, member.declaration) if other else "one has no moorage.dev/gang-size"
                )
                return Verdict(
                    Obstacle.INVALID, f"has the pods {first.name} and {member.name}, which disagree: {field}"
                )
        return spec

    def spec_of_running(self, last_agreed: GangSpec | None) -> GangSpec | None:
        specs = {member.declaration.spec for member in self.running} - {None}
        return specs.pop() if len(specs) == 1 else last_agreed if self.running else None

    def turn_away_dissenters(self, verdict: Verdict, spec: GangSpec) -> None:
        for member in self.pending:
            member.verdict = verdict
        self.pending = [member for member in self.pending if member.declaration.spec == spec]

    def terminating(self, nodes: Mapping[str, NodeBook]) -> int:
        """A pod on a node that is gone or unreachable may never finish terminating, so it does not count."""
        books = (nodes.get(member.node) for member in self.leaving)
        return sum(all(taint.key != UNREACHABLE_KEY for taint in book.node.taints) for book in books if book)

    def finished_siblings(self) -> int:
        """Succeeded pods whose owner is still at work. Any others belong to an earlier run."""
        owners = {member.owner for member in (*self.running, *self.pending)} - {""} if self.succeeded else ()
        return sum(member.owner in owners for member in self.succeeded)


def in_rank_order(members: Iterable[Member]) -> list[Member]:
    members = list(members)
    ranks = {member.declaration.rank for member in members}
    if None not in ranks and len(ranks) == len(members):
        return sorted(members, key=lambda member: member.declaration.rank or 0)
    return sorted(members, key=lambda m: (m.declaration.role, m.declaration.rank or 0, natural(m.name)))


def ranks_for(members: Sequence[Member], taken: Collection[int]) -> list[int]:
    """The declared ranks if those are free and distinct, or else the lowest that are free."""
    declared = [rank for m in members if (rank := m.declaration.rank) is not None and rank not in taken]
    if len(set(declared)) == len(members):
        return declared
    return list(itertools.islice((rank for rank in itertools.count() if rank not in taken), len(members)))


def core_of(members: Sequence[Member], needed: int, role_minimums: Counter[str]) -> list[Member] | str:
    """Every instance's members, and the first others that make up the minimum, or what is missing."""
    owed = role_minimums.copy()
    first: list[Member] = []
    rest: list[Member] = []
    for member in members:
        owed[member.declaration.role] -= bool(member.instance)
    for member in members:
        (first if member.instance or owed[member.declaration.role] > 0 else rest).append(member)
        owed[member.declaration.role] -= not member.instance
    for role, missing in (+owed).items():
        return f"has {role_minimums[role] - missing:,} of the {role_minimums[role]:,} pods that its role {role} needs"
    if len(members) < needed:
        return f"has {len(members):,} of the {needed:,} pods that it needs"
    return first + rest[: max(needed - len(first), 0)]


def partial_instance(gang: Gang, members: Iterable[Member]) -> str:
    """What is missing, if these are only some of an instance's pods."""
    for name, count in Counter(member.instance for member in members if member.instance).items():
        if count < (pods := gang.instances[name].pods):
            return f"has {count:,} of the {pods:,} pods of the Instance {name}, which must all be in this gang"
    return ""
