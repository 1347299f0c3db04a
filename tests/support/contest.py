"""The real Decider with no API server, and owners that replace their pods. Each preemption is checked as it is made.

    contest = Contest()
    contest.add(node("n"), pod("low", 1), pod("high", 1, priority=1))
    contest.settle()

Override `check_victims` where something other than priority may justify an eviction. Objects of other kinds go to
the decider's feeds through `feed`.
"""

import copy
import itertools
import json
from collections import Counter
from dataclasses import dataclass
from datetime import UTC, datetime

import msgspec

from moorage.gangs.gang import Gang
from moorage.kube.resources import BUDGETS, GANGS, Ref
from moorage.placement.steps import finish
from moorage.scheduler.deciding.decider import Decider
from moorage.scheduler.deciding.outlet import Outlet
from moorage.scheduler.settings import Settings
from tests.support.audit import overcommitments
from tests.support.manifests import as_node, as_pod, grant

GANG, GANG_SIZE = "moorage.dev/gang", "moorage.dev/gang-size"
GRACE_SECONDS = 3
_EPOCH = 1_800_000_000


class SteppedClock:
    seconds = 0.0

    def now(self):
        return datetime.fromtimestamp(_EPOCH + self.seconds, UTC)

    def monotonic(self):
        return self.seconds


@dataclass
class Eviction:
    heirs: list  # The uids of the pods that it is for.
    victims: list  # Their manifests.
    seconds: float


def budget(name, allowed, **labels):
    return {
        "metadata": {"name": name, "namespace": "default"},
        "spec": {"selector": {"matchLabels": labels}},
        "status": {"disruptionsAllowed": allowed},
    }


def priority_of(manifest):
    return manifest["spec"].get("priority", 0)


class Contest(Outlet):
    def __init__(self, **settings):
        self.clock = SteppedClock()
        self.decider = Decider(Settings(**{"reserve": True} | settings), self.clock, self)
        self.cluster = self.decider.cluster
        self.nodes, self.pods, self.budgets = [], {}, {}
        self.evictions = []
        self.ever_bound = set()
        self._templates, self._gone_at = {}, {}
        self._binds, self._unsaved = [], {}
        self._serial = itertools.count()
        self._feeds = {feed.resource: feed for feed in self.decider.feeds()}
        self._feeds[GANGS].on_listed(True)

    def add(self, *manifests):
        for manifest in manifests:
            if "containers" not in manifest["spec"]:
                self.nodes.append(manifest)
                self.cluster.apply_node(as_node(manifest))
                continue
            uid = f"{manifest['metadata']['name']}#{next(self._serial)}"
            self._templates[uid], self.pods[uid] = manifest, copy.deepcopy(manifest)
            self.pods[uid]["metadata"] |= {"uid": uid, "creationTimestamp": self._stamp()}
            self._show(uid)

    def feed(self, resource, manifest):
        feed = self._feeds[resource]
        feed.on_change(msgspec.json.decode(json.dumps(manifest), type=feed.type))

    def protect(self, manifest):
        """A budget that is never replenished."""
        self.budgets[manifest["metadata"]["name"]] = manifest
        self.feed(BUDGETS, manifest)

    def running(self):
        """Nodes by pod name."""
        bound = (pod for uid, pod in self.pods.items() if pod["spec"].get("nodeName") and uid not in self._gone_at)
        return {pod["metadata"]["name"]: pod["spec"]["nodeName"] for pod in bound}

    def evicted(self):
        return sorted(victim["metadata"]["name"] for eviction in self.evictions for victim in eviction.victims)

    def settle(self, quiet_seconds=12, within=600):
        """Run until nothing has been bound, evicted or removed for a while."""
        deadline, last, since = self.clock.seconds + within, None, self.clock.seconds
        while self.clock.seconds < since + quiet_seconds or self._gone_at:
            assert self.clock.seconds < deadline, f"it never settles: {self.evicted()}"
            self.decide()
            if last != (last := (len(self.ever_bound), len(self.evictions), len(self._gone_at))):
                since = self.clock.seconds
            self.clock.seconds += 1
            for uid in [uid for uid, moment in self._gone_at.items() if moment <= self.clock.seconds]:
                self._replace(uid)
        assert overcommitments(self.nodes, self.pods.values()) == {}

    def decide(self):
        """Everything that can be done without time passing."""
        decider = self.decider
        for _ in range(100_000):
            if isinstance(turn := decider.next_turn(), Gang):
                finish(decider.attempt(turn))
            elif not (turn or self._catch_up()):
                if decider.work_due_at() > self.cluster.now():
                    return
                decider.work()
                while decider.preemptor.preemptions:
                    self._carry_out(decider.preemptor.preemptions.popleft())
        raise AssertionError("the decider never rests")

    def check_victims(self, heirs, victims):
        assert max(map(priority_of, victims)) < max(map(priority_of, heirs))

    def bind(self, pod, booking, tenancy):
        self._binds.append((pod.ref.uid, booking))

    def gang_changed(self, gang):
        if gang.revision != gang.saved_revision:
            self._unsaved[gang] = None

    def _catch_up(self):
        binds, unsaved, self._binds, self._unsaved = self._binds, self._unsaved, [], {}
        for uid, booking in binds:
            shares = {g.container: [(s.device, s.memory_mib, s.cores) for s in g.shares] for g in booking.grants}
            self.pods[uid]["spec"]["nodeName"] = booking.node
            self.pods[uid]["metadata"]["annotations"] |= grant(**shares) if shares else {}
            self.ever_bound.add(uid)
            self._show(uid)
        for gang in unsaved:
            self.cluster.keeper.saved(gang, gang.revision)
        return bool(binds or unsaved)

    def _carry_out(self, preemption):
        heirs, victims = list(preemption.promise.nominees), [self.pods[pod.uid] for pod in preemption.victims]
        self.check_victims([self.pods[uid] for uid in heirs], victims)
        assert self.decider.preemptor.begin(preemption)
        self.evictions.append(Eviction(heirs, victims, self.clock.seconds))
        for victim in victims:
            metadata = victim["metadata"]
            self._spend_budget(metadata)
            self._gone_at[metadata["uid"]] = self.clock.seconds + GRACE_SECONDS
            metadata["deletionTimestamp"] = self._stamp(GRACE_SECONDS)
            self._show(metadata["uid"])
        self._check_gangs()

    def _spend_budget(self, metadata):
        for manifest in self.budgets.values():
            if manifest["spec"]["selector"]["matchLabels"].items() <= metadata["labels"].items():
                status = manifest["status"]
                assert status["disruptionsAllowed"] > 0, f"{metadata['name']} is protected"
                status["disruptionsAllowed"] -= 1
                status["disruptedPods"] = {metadata["name"]: self._stamp()}
                self.feed(BUDGETS, manifest)

    def _check_gangs(self):
        staying = [
            p["metadata"] for uid, p in self.pods.items() if p["spec"].get("nodeName") and uid not in self._gone_at
        ]
        sizes = Counter((m["labels"][GANG], int(m["annotations"][GANG_SIZE])) for m in staying if GANG in m["labels"])
        assert not [name for (name, minimum), size in sizes.items() if size < minimum]

    def _replace(self, uid):
        metadata = self.pods.pop(uid)["metadata"]
        del self._gone_at[uid]
        self.cluster.remove_pod(Ref(metadata["namespace"], metadata["name"], uid))
        if not (template := self._templates.pop(uid))["spec"].get("nodeName"):
            self.add(template)

    def _show(self, uid):
        self.cluster.apply_pod(as_pod(self.pods[uid]))

    def _stamp(self, later=0):
        return datetime.fromtimestamp(_EPOCH + self.clock.seconds + later, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
