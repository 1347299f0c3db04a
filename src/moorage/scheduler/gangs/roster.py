"""Tells the keeper which pods belong to which gang. It does no I/O."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial

from moorage.dialects import objects
from moorage.dialects.catalog import Catalog
from moorage.dialects.gang_objects import SEAT
from moorage.dialects.gangs import OwnerKey, OwnerKind, Owners, declare, instances, owner_keys
from moorage.dialects.instances.members import instance_name
from moorage.dialects.quotas import account_of
from moorage.gangs.gang import Gang, Member, Order
from moorage.gangs.keeper import Keeper
from moorage.kube.feeds import Feed
from moorage.kube.resources import Ref
from moorage.model.gangs import Declaration, State
from moorage.model.requests import Request
from moorage.scheduler.gangs.owners import resource_of

_NO_SPEC = objects.PodSpec()


@dataclass(slots=True)
class _Entry:
    """A pod that is in a gang, or would be if its owners changed."""

    pod: objects.Pod  # Only its metadata.
    owners: tuple[OwnerKey, ...]
    member: Member
    gang: Gang | None = None


class Roster:
    def __init__(
        self, keeper: Keeper, now: Callable[[], float], catalog: Catalog, on_rerouted: Callable[[str], None]
    ) -> None:
        """`on_rerouted` hears of each pod that joins or leaves a gang."""
        self._installed: dict[str, bool] = {}
        self.owners = Owners(lambda kind: self._installed.get(kind.noun, False), catalog)
        self._keeper = keeper
        self._now = now
        self._on_rerouted = on_rerouted
        self._entries: dict[str, _Entry] = {}
        self._dependants: dict[OwnerKey, set[str]] = {}

    def feed(self, kind: OwnerKind) -> Feed:
        return Feed(
            resource_of(kind),
            kind.type,
            partial(self.apply_owner, kind),
            lambda ref: self.owner_changed(self.owners.remove(kind, ref.namespace, ref.name)),
            partial(self.unreadable_owner, kind),
            on_listed=partial(self.set_installed, kind),
        )

    def find(self, uid: str) -> tuple[Gang, Member] | None:
        entry = self._entries.get(uid)
        return (entry.gang, entry.member) if entry and entry.gang else None

    def see(self, pod: objects.Pod, introduce: Callable[[objects.Pod], tuple[Order, Request | None]]) -> None:
        """Follow one of our pods that is pending, bound or has succeeded."""
        metadata = pod.metadata
        entry, owners = self._entries.get(metadata.uid), owner_keys(metadata)
        succeeded = pod.finished
        # A pod that is told to stop, and does so cleanly, also ends as Succeeded.
        disrupted = succeeded and (metadata.deletion_timestamp or pod.condition("DisruptionTarget"))
        if owners is None or (disrupted and not (entry and entry.member.succeeded)):
            if entry:
                self.remove(metadata.uid)
                self._on_rerouted(metadata.uid)
            return
        old = entry.pod.metadata if entry else None
        if entry is None:
            order, request = introduce(pod)
            member = Member(
                uid=metadata.uid,
                name=metadata.name,
                order=order,
                declaration=Declaration(gang="", source=""),
                request=request,
                account=account_of(pod),
                owner=next((owner.uid for owner in metadata.owner_references if owner.controller), ""),
            )
            entry = self._entries[metadata.uid] = _Entry(pod, (), member)
        entry.pod = objects.Pod(metadata, _NO_SPEC)
        if old is None or (old.labels, old.annotations) != (metadata.labels, metadata.annotations):
            self._depend(entry, owners)
            self._declare(entry)
            if not entry.member.node and (account := account_of(pod)) != entry.member.account:
                entry.member.account = account
                if entry.gang:
                    entry.gang.problems = []  # So that it is judged afresh.
                self._touch(entry)
        if pod.spec.node_name:
            self._see_bound(entry, pod.spec.node_name, succeeded=succeeded)

    def remove(self, uid: str) -> None:
        if entry := self._entries.pop(uid, None):
            self._depend(entry, ())
            self._move(entry, None)

    def node_returned(self, uids: Iterable[str]) -> None:
        """Its pods count again, though their gang may have given them up and have no seat there."""
        for entry in filter(None, map(self._entries.get, uids)):
            self._touch(entry)

    def set_request(self, uid: str, request: Request | None) -> None:
        if (entry := self._entries.get(uid)) and entry.member.request != request:
            entry.member.request = request
            self._touch(entry)

    def refuse(self, uid: str, refusal: str, seconds: float) -> None:
        """The member is not bound after all, and is not to be tried again for a while."""
        if entry := self._entries.get(uid):
            self._end_bind(entry)
            member = entry.member
            member.node, member.tenancy, member.refusal, member.retry_at = "", "", refusal, self._now() + seconds
            self._touch(entry)

    def owner_changed(self, key: OwnerKey | None) -> None:
        if key is None:
            return
        if key.kind == instances.NAME.noun:
            facts = self.owners.facts(key)
            ended = facts.ended if isinstance(facts, instances.Facts) else None
            self._keeper.succession.see_instance((key.namespace, key.name), ended=ended)
        for uid in list(self._dependants.get(key, ())):
            self._declare(self._entries[uid])

    def apply_owner(self, kind: OwnerKind, obj: object) -> None:
        self.owner_changed(self.owners.apply(kind, obj))

    def unreadable_owner(self, kind: OwnerKind, ref: Ref, _raw: bytes, error: str) -> None:
        self.owner_changed(self.owners.unreadable(kind, ref.namespace, ref.name, error))

    def set_installed(self, kind: OwnerKind, installed: bool) -> None:
        if self._installed.get(kind.noun, False) != installed:
            self._installed[kind.noun] = installed
            for entry in list(self._entries.values()):
                self._declare(entry)

    def _see_bound(self, entry: _Entry, node: str, *, succeeded: bool) -> None:
        member, gang, metadata = entry.member, entry.gang, entry.pod.metadata
        facts = (node, bool(metadata.deletion_timestamp), succeeded, metadata.annotations.get(SEAT, ""))
        news = facts != (member.node, member.leaving, member.succeeded, member.tenancy)
        member.node, member.leaving, member.succeeded, member.tenancy = facts
        if member.binding and gang:
            self._end_bind(entry)
            if gang.state is State.PREPARED:
                gang.unsettled_since = self._now()  # A large gang is not late while its binds go on landing.
            # A gang's tidying takes time in proportion to its size, so it waits for the last bind.
            news |= not gang.binding or bool(member.refusal)
        member.refusal = ""
        if news:
            self._touch(entry)

    def _declare(self, entry: _Entry) -> None:
        member, declaration = entry.member, declare(entry.pod, self.owners)
        was_in_gang = entry.gang is not None
        if declaration is None:
            self._move(entry, None)
        elif declaration != member.declaration or not was_in_gang:
            member.declaration = declaration
            member.instance = (declaration.instance and instance_name(entry.pod.metadata)) or ""
            self._move(entry, self._keeper.gang((entry.pod.metadata.namespace, declaration.gang)))
        if was_in_gang != (declaration is not None):
            self._on_rerouted(member.uid)

    def _move(self, entry: _Entry, gang: Gang | None) -> None:
        member = entry.member
        self._touch(entry)
        if entry.gang is not gang:
            if entry.gang:
                entry.gang.binding -= member.binding
                del entry.gang.members[member.uid]
            entry.gang = gang
            if gang:
                gang.members[member.uid] = member
                gang.binding += member.binding
                gang.last_joined = self._now()
                self._touch(entry)

    def _end_bind(self, entry: _Entry) -> None:
        if entry.gang:
            entry.gang.binding -= entry.member.binding
        entry.member.binding = False

    def _depend(self, entry: _Entry, owners: tuple[OwnerKey, ...]) -> None:
        for key in set(entry.owners):
            self._dependants[key].remove(entry.member.uid)
            if not self._dependants[key]:
                del self._dependants[key]
        entry.owners = owners
        for key in owners:
            self._dependants.setdefault(key, set()).add(entry.member.uid)

    def _touch(self, entry: _Entry) -> None:
        if entry.gang:
            self._keeper.touch(entry.gang)
