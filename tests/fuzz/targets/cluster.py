"""Objects as a watch brings them, through the scheduler's own decider, to a Binding and back."""

import msgspec
import numpy as np

from moorage.dialects import gang_objects, objects
from moorage.dialects.handover import handover
from moorage.dialects.names import is_dns_name
from moorage.dialects.pods import read_booking
from moorage.gangs.gang import Gang
from moorage.gangs.status import status_of
from moorage.kube.decoding import Unreadable, reader_for
from moorage.kube.errors import KubeError
from moorage.kube.feeds import Feed
from moorage.kube.resources import NODES, PODS, Ref
from moorage.model.requests import Request
from moorage.placement.reasons import explain
from moorage.placement.steps import finish
from moorage.replay.timed.clock import SimulatedClock
from moorage.scheduler.deciding.decider import Decider
from moorage.scheduler.deciding.outlet import Outlet
from moorage.scheduler.settings import Settings
from tests.fuzz.mutations import encode
from tests.fuzz.scenes.devices import FOREIGN, NATIVE
from tests.fuzz.scenes.gangs import GANG_OBJECTS, GANGS
from tests.fuzz.scenes.rules import RULES, SHARING
from tests.fuzz.target import LONGEST_ERROR, Target
from tests.support.manifests import as_node, as_pod, node, pod

_MOST_TURNS = 500
_APART = {"key": "apart", "effect": "NoSchedule"}
_SPARE_NODE = as_node(node("spare", labels={"apart": "yes"}, taints=[_APART]))
_BYSTANDER = pod("bystander", cpu=1, nodeSelector={"apart": "yes"}, tolerations=[_APART], priority=1000)
_BYSTANDER["metadata"]["namespace"] = "elsewhere"


class _Refusal(Exception):
    """Nothing is raised at the scheduler's edge, not even InvalidInput. This only counts the scenes that it faults."""


class _Stage(Outlet):
    def __init__(self):
        self.clock = SimulatedClock(1_700_000_000)
        self.decider = Decider(Settings(), self.clock, self)
        self.cluster = cluster = self.decider.cluster
        own = (
            Feed(NODES, objects.Node, cluster.apply_node, cluster.remove_node, cluster.unreadable_node),
            Feed(PODS, objects.Pod, cluster.apply_pod, cluster.remove_pod, cluster.unreadable_pod),
        )
        self.feeds = {str(feed.resource).encode(): feed for feed in (*self.decider.feeds(), *own)}
        for feed in self.feeds.values():
            feed.on_listed(True)
        self.pods, self.present, self.binds, self.unsaved = {}, [], [], []

    def bind(self, pod, booking, tenancy):
        self.binds.append((pod, booking))

    def gang_changed(self, gang):
        self.unsaved.append(gang)

    def tell(self, pod, waiting):
        assert len(waiting.message) <= LONGEST_ERROR

    def add(self, line):
        """What no API server would send is left out: bytes that are not JSON, and invalid or repeated names."""
        resource, uid, raw = [*line.split(b" ", 2), b"", b""][:3]
        if not (feed := self.feeds.get(resource)) or not uid.isalnum():
            return
        try:
            item = reader_for(feed.type).item(raw)
        except KubeError:
            return
        ref = Ref(item.metadata.namespace, item.metadata.name, uid.decode())
        if not is_dns_name(ref.name) or any(ref.uid == other.uid for _, other in self.present):
            return
        if isinstance(item, objects.Pod) and _repeats_a_container(item.spec):
            return
        self.present.append((feed, ref))
        if isinstance(item, Unreadable):
            feed.on_unreadable(ref, item.raw, item.error)
        else:
            item.metadata.uid = ref.uid
            self.pods[ref.uid] = item
            feed.on_change(item)

    def settle(self):
        for _ in range(_MOST_TURNS):
            if isinstance(turn := self.decider.next_turn(), Gang):
                finish(self.decider.attempt(turn))
            elif not (turn or self.binds or self.unsaved):
                if self.decider.work_due_at() > self.clock.seconds:
                    return
                self.decider.work()
            while self.unsaved:
                self._save(self.unsaved.pop())
            while self.binds:
                self._confirm(*self.binds.pop())
        raise AssertionError("the scheduler never comes to rest")

    def _save(self, gang):
        status = status_of(gang, self.cluster.ledger)
        body = msgspec.json.encode(gang_objects.status_body("g", "", "", status))
        assert gang_objects.read_status(msgspec.json.decode(body, type=gang_objects.GangObject)).seats == status.seats
        if gang.revision != gang.saved_revision:
            self.cluster.keeper.saved(gang, gang.revision)

    def _confirm(self, pending, booking):
        book, bound = self.cluster.ledger.nodes[booking.node], self.pods[pending.ref.uid]
        bound.metadata.annotations |= handover(pending.outline, book.node, booking, self.clock.now()).annotations
        bound.spec.node_name = booking.node
        assert _shares(read_booking(bound)) == _shares(booking), "the Binding does not read back as it was booked"
        self.cluster.apply_pod(bound)

    def check(self):
        table = self.cluster.ledger.table
        devices = table.arrays.devices
        assert ((table.arrays.free >= 0) & (table.arrays.free <= table.allocatable)).all()
        for free, total in ("free_memory", "memory"), ("free_cores", "cores"):
            assert ((devices[free] >= 0) & (devices[free] <= devices[total])).all()
        for pending in self.cluster.pending.values():
            if isinstance(pending.need, Request):
                assert not np.isnan(self.decider.engine.score(pending.need.anonymous()).costs).any()
                finish(explain(self.cluster.ledger, pending.need)).short_form()


def _repeats_a_container(spec):
    names = [container.name for container in (*spec.init_containers, *spec.containers)]
    return len(set(names)) < len(names)


def _shares(booking):
    return sorted((share.device, share.memory_mib) for grant in booking.grants for share in grant.shares)


def _schedule(data):
    stage = _Stage()
    for line in data.split(b"\n"):
        stage.add(line)
    stage.settle()
    stage.clock.seconds += 60
    stage.cluster.apply_node(_SPARE_NODE)
    stage.pods["bystander"] = as_pod(msgspec.json.decode(encode(_BYSTANDER)))
    stage.cluster.apply_pod(stage.pods["bystander"])
    stage.settle()
    assert stage.pods["bystander"].spec.node_name == "spare", "a bad object has stopped a good one"
    stage.check()
    waiting = stage.cluster.pending.keys() - stage.cluster.holds.by_heir.keys()
    problem = waiting or dict(stage.cluster.faults)
    for feed, ref in reversed(stage.present):
        feed.on_delete(ref)
    stage.settle()
    if problem:
        raise _Refusal(f"{problem!s:.1000}")


def _lines(scene):
    pairs = scene.items() if isinstance(scene, dict) else ()
    return b"\n".join(b"%s %s" % (label.encode(), encode(manifest)) for label, manifest in pairs)


TARGETS = {
    name: Target(_schedule, samples, _Refusal, _lines)
    for name, samples in {
        "native-devices": NATIVE,
        "foreign-devices": FOREIGN,
        "rules-and-volumes": RULES,
        "queues-and-moves": SHARING,
        "gang-declarations": GANGS,
        "gang-objects": GANG_OBJECTS,
    }.items()
}
