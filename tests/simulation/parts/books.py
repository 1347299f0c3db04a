"""Checks that the leader's books equal ones built from scratch, and that nothing is left in them at the end."""

import contextlib

from msgspec.structs import replace

from moorage.kube.client import Client
from moorage.kube.resources import GANGS, PODS
from moorage.scheduler.views.snapshot import take_snapshot
from tests.simulation.accounts import is_waiting
from tests.simulation.part import Part, Problem
from tests.simulation.parts.schedulers import Schedulers
from tests.support.fake_api import FakeTransport

_ABOUT_ONE_POD = ("PendingPod", "Ref", "Occupant", "Preemption")


class _DirectWire(FakeTransport):
    async def send(self, request):
        return self.api._handle(request, self.name)


class Books(Part):
    def unsettled(self):
        cluster = self.run.part(Schedulers).term().cluster
        if cluster.assumed:
            yield Problem("booking-leaked", f"pods are still assumed: {sorted(cluster.assumed)}")
        if firm := [heir for heir, hold in cluster.holds.by_heir.items() if not hold.tentative]:
            yield Problem("hold-leaked", f"no pod is leaving, and room is still held for {firm}")
        waiting = self._waiting()
        for key, booking in cluster.ledger.bookings.items():
            if booking.claim and booking.holder not in waiting:
                yield Problem("hold-leaked", f"{key} is kept for {booking.holder}, which does not wait")
        kept, fresh = _contents(cluster), _contents(self._rebuilt())
        for key in sorted(kept.keys() | fresh.keys()):
            if kept.get(key) != fresh.get(key):
                yield Problem("ledger-differs", f"{key}: the leader has {kept.get(key)}, a list {fresh.get(key)}")

    def leftovers(self):
        schedulers = self.run.part(Schedulers)
        yield from schedulers.unsettled()
        cluster, lines = schedulers.term().cluster, schedulers.term().decider.lines
        remains = {
            "pods": self.api.stored(PODS),
            "Gang objects": self.api.stored(GANGS),
            "bookings": cluster.ledger.bookings,
            "pending pods": cluster.pending,
            "assumed pods": cluster.assumed,
            "holds": cluster.holds.by_heir,
            "gangs": cluster.keeper.gangs,
            "occupants": cluster.occupants.by_uid,
            "queues' demands": cluster.queues.demand.wishes,
            "parked lines": lines.parked,
            "tasks": [name for each in schedulers.replicas for name in _errands(each.process)],
        }
        for what, left in remains.items():
            if left:
                yield Problem("left-behind", f"{what}: {sorted(map(str, left))}")
        yield from self.unsettled()

    def _waiting(self):
        titles = set()
        for (namespace, name), pod in self.api.stored(PODS).items():
            titles.update([f"pod {namespace}/{name}"] * is_waiting(pod))
        for (namespace, name), gang in self.api.stored(GANGS).items():
            if gang.get("status", {}).get("state") != "CREATED":
                titles.add(f"{'placement group' if 'bundles' in gang['spec'] else 'gang'} {namespace}/{name}")
        return titles

    def _rebuilt(self):
        """At one instant: on this wire, a list never waits."""
        client = Client(_DirectWire(self.api, "checker"), self.run.clock)
        with contextlib.closing(take_snapshot(client, self.run.part(Schedulers).settings)) as listing:
            try:
                while True:
                    listing.send(None)
            except StopIteration as stop:
                return stop.value.cluster


def _contents(cluster):
    """Claims and holds are a leader's own, and are not stored."""
    ledger = cluster.ledger
    contents = {
        f"booking {key}": replace(b, rest_of=b.rest_of[:1]) for key, b in ledger.bookings.items() if not b.claim
    }
    contents |= {f"pending {uid}": pod.need for uid, pod in cluster.pending.items()}
    for name, book in ledger.nodes.items():
        book = book.unclaimed()
        contents[f"node {name}"] = book.node
        contents[f"use of {name}"] = dict(book.free), [used.state() for used in book.devices]
    for namespace, quotas in ledger.quotas.by_namespace.items():
        contents |= {f"quota {namespace}/{name}": (each, ledger.quotas.used(each)) for name, each in quotas.items()}
    if cluster.queues:
        contents["use of queues"] = {key: used for key, used in cluster.queues.books.usage.used.items() if used}
    return contents


def _errands(process):
    """Its tasks that were started for one pod."""
    for task in process.tasks():
        code, frame = task.get_coro().cr_code, task.get_coro().cr_frame
        if any(
            type(frame.f_locals.get(name)).__name__ in _ABOUT_ONE_POD for name in code.co_varnames[: code.co_argcount]
        ):
            yield code.co_qualname
