"""Checks, once faults have stopped, that the teams' work that fits is placed and that no gang is partly bound."""

import itertools
from collections import Counter

from moorage.kube.resources import GANGS
from tests.simulation.accounts import GANG, SEAT, is_waiting, node_of
from tests.simulation.part import Part, Problem
from tests.simulation.parts.fleet import MODELS, Fleet, rack_of
from tests.simulation.parts.meters import Meters
from tests.simulation.parts.schedulers import Schedulers
from tests.simulation.parts.workloads import Workloads
from tests.simulation.room import Room, want_of, want_of_bundle
from tests.support.manifests import condition_of


class Progress(Part):
    def unsettled(self):
        workloads = self.run.part(Workloads)
        self._racks = self.run.part(Fleet).open_nodes()
        self._kept = {key: b for key, b in self.run.part(Schedulers).term().engine.ledger.bookings.items() if b.holder}
        for (namespace, name), shape in workloads.groups.items():
            yield from self._judge_group(self.api.stored(GANGS)[namespace, name], shape)
        for owner in workloads.owners.values():
            pods = owner.active()
            for pod in filter(is_waiting, pods):
                yield from _judge_status(pod)
            if not pods:
                continue
            if owner.shape:
                yield from self._judge_gang(owner, pods)
            elif GANG in pods[0]["metadata"]["labels"]:
                yield from self._judge_tenants(owner, pods)
            elif waiting := next(filter(is_waiting, pods), None):
                yield from self._judge_pod(waiting)

    def _judge_pod(self, pod):
        title = "pod {namespace}/{name}".format(**pod["metadata"])
        if nodes := self._room_for(title).place_all([want_of(pod)], self._nodes(), apart=False):
            yield Problem("not-placed", f"{title} fits on {nodes[0]}: {condition_of(pod)}")

    def _judge_gang(self, owner, pods):
        title, homes = f"gang {owner.namespace}/{owner.name}", [node_of(pod) for pod in pods if node_of(pod)]
        status = self.api.stored(GANGS).get((owner.namespace, owner.name), {}).get("status", {})
        yield from _judge_shape(title, homes, owner.shape)
        if not owner.replaces:
            return
        # One that was whole, and has lost members, keeps the others while it waits for room.
        if 0 < len(homes) < owner.size and not owner.was_whole:
            yield Problem("gang-partly-bound", f"{title} has {len(homes)} of {owner.size} pods bound: {status}")
        if status.get("state") != {0: "PENDING", owner.size: "CREATED"}.get(len(homes), "RESCHEDULING"):
            yield Problem("gang-state", f"{title} has {len(homes)} of {owner.size} pods bound: {status}")
        yield from self._judge_rest(title, [want_of(pod) for pod in pods if is_waiting(pod)], homes, owner.shape)

    def _judge_group(self, group, shape):
        metadata, bundles = group["metadata"], group["spec"]["bundles"]
        title = f"placement group {metadata['namespace']}/{metadata['name']}"
        seats = (seat.split("/") for seat in group.get("status", {}).get("seats", ()))
        homes = {int(seat[0]): seat[1] for seat in seats if seat[1:2] not in ([], [""])}
        yield from _judge_shape(title, list(homes.values()), shape)
        wants = [want_of_bundle(metadata["namespace"], each) for rank, each in enumerate(bundles) if rank not in homes]
        yield from self._judge_rest(title, wants, list(homes.values()), shape)

    def _judge_rest(self, title, wants, homes, shape):
        """Whether what a gang or a group lacks would fit beside what it has."""
        domains = [self._nodes()]
        if shape.in_one_rack:
            domains = [nodes for rack, nodes in self._racks.items() if not homes or rack == rack_of(homes[0])]
        for nodes in self._by_model(wants[0].namespace, domains) if wants else ():
            free = [node for node in nodes if not (shape.apart and node in homes)]
            if chosen := self._room_for(title).place_all(wants, free, apart=shape.apart):
                yield Problem("gang-not-placed", f"the rest of {title} fits on {chosen}")

    def _by_model(self, namespace, domains):
        """A plan that has too much of a model for some limit is made again without it, so no mix is promised."""
        meters = self.run.part(Meters)
        names = (namespace, *meters.queues.get(namespace, ()))
        if not any(meter.name in names for meter in meters.limits):
            return domains
        return [[n for n in nodes if meters.hardware[n][0].model == model] for nodes in domains for model in MODELS]

    def _judge_tenants(self, owner, pods):
        group = self.api.stored(GANGS).get((owner.namespace, owner.name))
        for pod in pods:
            seat = pod["metadata"]["annotations"].get(SEAT, "")
            if node_of(pod) and not (group and seat.startswith(f"{group['metadata']['uid']}/")):
                yield Problem("tenant-outlives-group", f"pod {pod['metadata']['name']} still runs in {seat}")
        if (waiting := next(filter(is_waiting, pods), None)) is None:
            return
        want, meters = want_of(waiting), self.run.part(Meters)
        for key, booking in self._kept.items():
            is_its = booking.holder == f"placement group {owner.namespace}/{owner.name}" and not booking.claim
            left = meters.holding_in(key, booking)
            if is_its and left.node in self._nodes() and left.millicores >= want.millicores:
                for id, mib, _ in itertools.chain(*left.stages):
                    crowd = self._room_for("").used["device", id, "tenants"]
                    if mib >= want.asks[0].mib and crowd <= meters.devices[id].slots:
                        yield Problem("not-placed", f"pod {waiting['metadata']['name']} fits in {key}")

    def _nodes(self):
        return list(itertools.chain(*self._racks.values()))

    def _room_for(self, title):
        """Room that is kept for others is taken. `Books` checks that it is kept for a reason."""
        meters = self.run.part(Meters)
        room = Room(meters, Counter(meters.used))
        for key, booking in self._kept.items():
            if not (booking.claim and booking.holder == title):
                holding = meters.holding_in(key, booking)
                if booking.claim:  # It counts against no limit.
                    holding = holding._replace(namespace="", in_group=False)
                room.add(holding._replace(in_group=booking.holder.startswith("placement") and not booking.claim))
        return room


def _judge_status(pod):
    name, condition = pod["metadata"]["name"], condition_of(pod)
    if not condition or condition.get("reason") == "SchedulerError":
        yield Problem("not-explained", f"pod {name} waits with the condition {condition}")
    if node := pod["status"].get("nominatedNodeName"):
        yield Problem("nomination-leaked", f"pod {name} is still nominated to {node}")


def _judge_shape(title, homes, shape):
    if (shape.in_one_rack and len(set(map(rack_of, homes))) > 1) or (shape.apart and len(set(homes)) < len(homes)):
        yield Problem("topology-broken", f"{title} is on {homes}, against {shape}")
