"""What pods' volumes mean for their placement. It does no I/O.

Each pod whose volumes matter follows the topics that they depend on. An event makes the followers of its topics stale,
and `settle` reads those again.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from itertools import chain

from msgspec.structs import replace

from moorage.dialects import objects, writes
from moorage.dialects.storage.sources import read_mounts
from moorage.dialects.writes import Waiting
from moorage.kube.feeds import Feed
from moorage.model.nodes import Node
from moorage.model.requests import Request
from moorage.model.storage import EVERYWHERE, Claim, DiskMount, Mounts, Terms
from moorage.model.volumes import Volume
from moorage.placement.ledger import Ledger, Observer
from moorage.scheduler.storage import claims
from moorage.scheduler.storage.claims import Unusable
from moorage.scheduler.storage.inventory import SIGHT, Choice, Index, Inventory, Topic
from moorage.scheduler.storage.limits import counted, drawn_from_stock, limits_of
from moorage.scheduler.storage.terms import all_but, includes


@dataclass(slots=True)
class Plan:
    """What must happen before an assumed pod is bound."""

    choices: list[Choice] = field(default_factory=list)  # To be written.
    problem: str = ""  # Why its node will not do after all.
    on_news: Callable[[], None] | None = None  # Hears when `Storage.awaited_by` may have a new answer.

    def stir(self) -> None:
        if self.on_news:
            self.on_news()


@dataclass(slots=True, eq=False)
class _User:
    uid: str
    mounts: Mounts
    pod: objects.Pod | None = None  # Until it is bound.
    node: str = ""  # Once it is assumed or bound.
    topics: frozenset[Topic] = frozenset()
    volumes: tuple[Volume, ...] = ()
    rules: tuple[tuple[str, Terms], ...] | Waiting = ()


class Storage(Observer):
    def __init__(
        self,
        ledger: Ledger,
        reread: Callable[[objects.Pod], None],
        rebook: Callable[[str, tuple[Volume, ...]], None],
        node_gained: Callable[[str], None],
    ) -> None:
        """`reread` hears of a pending pod whose need may have changed, and `rebook` of a bound pod's volumes."""
        self.plans: dict[str, Plan] = {}  # By uid, for assumed pods that cannot be bound at once.
        self._ledger = ledger
        self._reread = reread
        self._rebook = rebook
        self._node_gained = node_gained
        self._inventory = Inventory(self._changed, self.settle)
        self._users: dict[str, _User] = {}
        self._users_by_node: Index[_User] = Index()
        self._users_by_disk: Index[_User] = Index()  # Those that have a node.
        self._followers: dict[Topic, dict[_User, None]] = {}
        self._stale: dict[_User, None] = {}
        self._stale_limits: dict[str, None] = {}
        self._limits: dict[str, dict[str, int]] = {}  # As the ledger was last told them.

    def feeds(self) -> list[Feed]:
        return self._inventory.feeds()

    def need_of(self, pod: objects.Pod, need: Request | Waiting) -> Request | Waiting:
        """A pending pod's need, with its volumes."""
        if isinstance(need, Waiting) or not (user := self._user_of(pod)):
            return need
        user.pod = pod
        if not user.node:  # An assumed pod's own choices must not look like a change in what it needs.
            self._count(user)
            self._judge(user)
        if isinstance(user.rules, Waiting):
            return user.rules
        return replace(need, rules=replace(need.rules, volumes=user.rules), volumes=user.volumes)

    def held_by(self, pod: objects.Pod) -> tuple[Volume, ...]:
        """A bound pod's."""
        if not (user := self._user_of(pod)):
            return ()
        if user.pod or not user.node:
            user.pod = None
            self._drop_plan(user)
            self._move(user, pod.spec.node_name)
            self._count(user)
            self.settle()
        return user.volumes

    def assume(self, uid: str, node: str) -> None:
        """The pod has been given this node. Other pods hear of what it took at the next `settle`."""
        if not (user := self._users.get(uid)):
            return
        self._drop_plan(user)
        self._move(user, node)
        try:
            if choices := self._choose(user):
                self.plans[uid] = Plan(choices)
                for choice in choices:
                    self._inventory.choose(choice)
            elif self.awaited_by(uid):
                self.plans[uid] = Plan()
        except Unusable as error:
            self.plans[uid] = Plan(problem=str(error))
        self._follow(user, self._topics_of(user))

    def unassume(self, uid: str) -> None:
        """Its bind failed."""
        if (user := self._users.get(uid)) and user.pod and user.node:
            self._drop_plan(user)
            self._move(user, "")
            self._stale[user] = None
            self.settle()

    def forget(self, uid: str) -> None:
        if user := self._users.pop(uid, None):
            self._drop_plan(user)
            self._move(user, "")
            self._follow(user, ())
            self._stale.pop(user, None)
            self.settle()

    def awaited_by(self, uid: str) -> list[str]:
        """The claims of an assumed pod that are not ready. Raises Unusable if waiting will not help."""
        if not (user := self._users.get(uid)):
            raise Unusable("the pod has gone")
        node = self._node_of(user)
        return [claim.key for claim in self._claims_of(user) if not claims.is_ready(self._inventory, claim, node)]

    def settle(self) -> None:
        while self._stale:
            stale, self._stale = self._stale, {}
            for user in stale:
                self._refresh(user)
        while self._stale_limits:
            self._set_limits(self._stale_limits.popitem()[0])

    def node_changed(self, name: str) -> None:
        if ("node", name) in self._followers:
            self._changed(("node", name))
            self.settle()

    def _user_of(self, pod: objects.Pod) -> _User | None:
        uid = pod.metadata.uid
        if uid not in self._users and pod.spec.volumes and (mounts := read_mounts(pod)):
            self._users[uid] = _User(uid, mounts)
            if self not in self._ledger.observers:  # No sooner, so that a cluster without volumes pays nothing.
                self._ledger.observers.append(self)
        return self._users.get(uid)

    def _changed(self, topic: Topic) -> None:
        if topic[0] == "limits":
            self._stale_limits[topic[1]] = None
        self._stale.update(self._followers.get(topic, ()))

    def _refresh(self, user: _User) -> None:
        if user.pod is None:
            before = user.volumes
            self._count(user)
            if user.volumes != before:
                self._rebook(user.uid, user.volumes)
        elif not user.node:
            self._reread(user.pod)
        elif plan := self.plans.get(user.uid):
            self._follow(user, self._topics_of(user))
            plan.stir()

    def _count(self, user: _User) -> None:
        known = filter(None, (self._inventory.claims.get(mount.key) for mount in user.mounts.claims))
        volumes = (
            volume for claim in known for volume in counted(self._inventory, claim, pending=user.pod is not None)
        )
        user.volumes = tuple(sorted({*volumes, *user.mounts.attachments}))
        self._follow(user, self._topics_of(user))
        if user.node:
            self._stale_limits[user.node] = None

    def _judge(self, user: _User) -> None:
        if denied := self._inventory.denied:
            text = f"its volumes cannot be judged. Let the scheduler list and watch {', '.join(sorted(denied))}"
            user.rules = Waiting(writes.SCHEDULER_ERROR, text)
        elif user.mounts.problem:
            user.rules = Waiting(writes.INVALID_REQUEST, writes.clipped(user.mounts.problem))
        else:
            try:
                user.rules = tuple(rule for rule in self._rules_of(user) if rule[1] != EVERYWHERE)
                drawn = (drawn_from_stock(self._inventory, claim) for claim in self._claims_of(user))
                user.volumes = tuple(sorted(chain(user.volumes, *drawn)))
            except Unusable as error:
                user.rules = Waiting(writes.UNSCHEDULABLE, writes.clipped(str(error)))

    def _rules_of(self, user: _User) -> Iterator[tuple[str, Terms]]:
        inventory, own = self._inventory, self._claims_of(user)
        for mount, claim in zip(user.mounts.claims, own, strict=True):
            for terms in claims.allowed(inventory, claim, by_zone=not mount.ephemeral):
                yield claim.key, terms
        for disk in user.mounts.disks:
            if nodes := self._clashes(user, disk):
                yield disk.name, all_but(nodes)
        if inventory.limits.unreadable and (volume := next((v for v in user.volumes if v.driver), None)):
            yield volume.id, all_but(inventory.limits.unreadable)
        rivals = [claim for claim in own if claims.is_open(inventory, claim)]
        if short := list(claims.too_few_for(inventory, rivals, (book.node for book in self._ledger.nodes.values()))):
            # A node that comes later is not listed. If it has too few, `assume` finds out.
            self._follow(user, (*user.topics, *(("node", name) for name in short)))
            yield " and ".join(claim.key for claim in rivals), all_but(short)

    def _choose(self, user: _User) -> list[Choice]:
        """Its node may have been picked along with its gang's, or for room held earlier, so all is checked again."""
        inventory, node, own = self._inventory, self._node_of(user), self._claims_of(user)
        for disk in user.mounts.disks:
            if node.name in self._clashes(user, disk):
                raise Unusable(f"another pod on node {node.name} has {disk.name}")
        for claim in own:
            # What another pod chose for a shared claim may yet turn out to reach this node.
            if claim.key not in inventory.choices and not includes(
                claims.allowed(inventory, claim, by_zone=False)[0], node
            ):
                raise Unusable(f"node {node.name} has no volume left for claim {claim.key}")
        chosen = claims.choose(inventory, (claim for claim in own if claims.is_open(inventory, claim)), node)
        return [*chosen, *claims.confirm(inventory, own, node)]

    def _claims_of(self, user: _User) -> list[Claim]:
        return [claims.usable(self._inventory, mount, user.uid) for mount in user.mounts.claims]

    def _node_of(self, user: _User) -> Node:
        if book := self._ledger.nodes.get(user.node):
            return book.node
        raise Unusable(f"node {user.node} has gone")

    def _clashes(self, user: _User, disk: DiskMount) -> set[str]:
        """The nodes where another pod's use of the disk rules this one out."""
        others = (other for other in self._users_by_disk[disk.name].values() if other is not user)
        return {o.node for o in others if not disk.sharing or DiskMount(disk.name, sharing=False) in o.mounts.disks}

    def _topics_of(self, user: _User) -> Iterator[Topic]:
        for mount in user.mounts.claims:
            yield from claims.topics_of(self._inventory, mount.key)
        if user.pod:
            yield from (SIGHT, ("node", user.node), *(("disk", disk.name) for disk in user.mounts.disks))

    def _follow(self, user: _User, topics: Iterable[Topic]) -> None:
        before, user.topics = user.topics, frozenset(topics)
        for topic in before - user.topics:
            del self._followers[topic][user]
            if not self._followers[topic]:
                del self._followers[topic]
        for topic in user.topics - before:
            self._followers.setdefault(topic, {})[user] = None

    def _move(self, user: _User, node: str) -> None:
        if user.node:
            self._users_by_node.discard(user.node, user.uid)
            self._stale_limits[user.node] = None
        user.node = node
        if node:
            self._users_by_node.add(node, user.uid, user)
            self._stale_limits[node] = None
        for disk in user.mounts.disks:
            self._users_by_disk.discard(disk.name, user.uid)
            if node:
                self._users_by_disk.add(disk.name, user.uid, user)
            self._changed(("disk", disk.name))

    def _drop_plan(self, user: _User) -> None:
        if plan := self.plans.pop(user.uid, None):
            for choice in plan.choices:
                self._inventory.unchoose(choice)
            plan.stir()

    def _set_limits(self, node: str) -> None:
        used = {volume for user in self._users_by_node[node].values() for volume in user.volumes}
        before, limits = self._limits.pop(node, {}), limits_of(self._inventory, node, used)
        if limits:
            self._limits[node] = limits
        if limits != before:
            self._ledger.set_attach_limits(node, limits)
            if any(driver not in limits or limits[driver] > count for driver, count in before.items()):
                self._node_gained(node)
