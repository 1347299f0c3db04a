"""Has assumed pods' claims bound before the pods are. The members of a gang that is starting wait for one another's."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from functools import partial

from moorage.dialects.storage import writes
from moorage.gangs.gang import Gang
from moorage.gangs.pod_gangs import BIND_SECONDS
from moorage.kube.client import Client
from moorage.kube.clock import wait_for
from moorage.kube.errors import RequestFailed
from moorage.kube.resources import CLAIMS, VOLUMES
from moorage.model.gangs import State
from moorage.scheduler.state.cluster import Cluster
from moorage.scheduler.storage.claims import Unusable
from moorage.scheduler.storage.inventory import Choice
from moorage.scheduler.storage.volumes import Plan

PATIENCE_SECONDS = 600  # As kube-scheduler's.
_SLOW_SECONDS = BIND_SECONDS / 2
_WRITES_AT_ONCE = 16

Tell = Callable[[str], None]
Wait = Callable[[Tell], Awaitable[str]]  # Gives a refusal, or nothing once the pod may be bound.


@dataclass(slots=True, eq=False)
class _Party:
    """Pods that are bound together or not at all."""

    plans: Mapping[str, Plan]  # By uid.
    gang: Gang | None
    tells: dict[str, Tell] = field(default_factory=dict)
    news: asyncio.Event = field(default_factory=asyncio.Event)
    ended: asyncio.Event = field(default_factory=asyncio.Event)
    refusal: str = ""

    def __post_init__(self) -> None:
        for plan in self.plans.values():
            plan.on_news = self.news.set


class Preparer:
    def __init__(self, client: Client, cluster: Cluster) -> None:
        self._client = client
        self._cluster = cluster
        self._storage = cluster.storage
        self._expected: dict[str, _Party] = {}  # Members whose turn to be sent has yet to come, by uid.
        self._writing = asyncio.Semaphore(_WRITES_AT_ONCE)

    def wait_of(self, uid: str) -> Wait | None:
        """For a pod that has just been assumed, as have all that start with it. None if it can be bound at once."""
        plans = self._storage.plans
        self._storage.settle()
        party = self._expected.pop(uid, None)
        if party and (uid not in plans or plans[uid] is party.plans.get(uid)):
            return partial(self._join, party, uid)
        if not plans:
            return None
        found = self._cluster.roster.find(uid)
        if not found or found[0].state is not State.PREPARED:
            return partial(self._lead, _Party({uid: plans[uid]}, None), uid) if uid in plans else None
        gang = found[0]
        # A plan has one party, even if some members are sent after others.
        if not (unready := {one for one in plans.keys() & gang.members.keys() if plans[one].on_news is None}):
            return None
        party = _Party({one: plans[one] for one in sorted(unready)}, gang)
        self._expected |= {one: party for one, member in gang.members.items() if member.binding and one != uid}
        return partial(self._lead, party, uid)

    async def _join(self, party: _Party, uid: str, tell: Tell) -> str:
        party.tells[uid] = tell
        await party.ended.wait()
        return party.refusal

    async def _lead(self, party: _Party, uid: str, tell: Tell) -> str:
        party.tells[uid] = tell
        try:
            await self._write_choices(party)
            await self._until_ready(party)
        except Unusable as error:
            party.refusal = str(error)
        else:
            for one in party.gang.members if party.gang else ():
                self._expected.pop(one, None)
        party.ended.set()
        return party.refusal

    async def _write_choices(self, party: _Party) -> None:
        problems = [plan.problem for plan in party.plans.values() if plan.problem]
        # If members were planned onto the same volume, those that got one keep it. So each new plan knows more.
        choices = [choice for plan in party.plans.values() for choice in plan.choices if choice.volume or not problems]
        problems += filter(None, await asyncio.gather(*map(self._write, choices)))
        if problems:
            raise Unusable(problems[0])

    async def _write(self, choice: Choice) -> str:
        """Returns what went wrong. A write that lands unanswered does no harm: the next attempt finds it made."""
        claim, volume = choice.claim, choice.volume
        namespace, _, name = claim.key.partition("/")
        try:
            async with self._writing:
                if volume:
                    await self._client.patch(VOLUMES, volume.name, writes.keep_for(volume, claim))
                else:
                    await self._client.patch(CLAIMS, name, writes.select_node(claim, choice.node), namespace=namespace)
        except RequestFailed as error:
            return f"claim {claim.key} cannot be given {f'volume {volume.name}' if volume else 'its node'}: {error}"
        return ""

    async def _until_ready(self, party: _Party) -> None:
        clock = self._client.clock
        deadline, slow_at = clock.monotonic() + PATIENCE_SECONDS, clock.monotonic() + _SLOW_SECONDS
        while True:
            party.news.clear()
            if not (awaited := self._first_awaited(party)):
                return
            if clock.monotonic() >= deadline:
                raise Unusable(f"claim {awaited} was not bound in {PATIENCE_SECONDS} seconds. See the claim's events")
            if clock.monotonic() >= slow_at:
                slow_at += _SLOW_SECONDS
                self._bear_with(party, awaited)
            await wait_for(party.news, clock, min(slow_at, deadline) - clock.monotonic())

    def _first_awaited(self, party: _Party) -> str:
        """Every pod is looked at, so that one's failure is not hidden behind another's wait."""
        unbound = (
            uid for uid in party.plans if uid in self._cluster.assumed or uid not in self._cluster.ledger.bookings
        )
        return min((key for uid in unbound for key in self._storage.awaited_by(uid)), default="")

    def _bear_with(self, party: _Party, awaited: str) -> None:
        for uid, tell in party.tells.items():
            if uid in self._cluster.assumed:
                tell(f"it has a node, and waits for claim {awaited} to be bound")
        gang = party.gang
        if gang and gang.state is State.PREPARED and all(m.binding or not m.node for m in gang.members.values()):
            gang.unsettled_since = self._cluster.now()  # With no member bound, it is not late in binding the rest.
