"""Checks at every commit that no device, node, quota or queue is over-committed."""

import math
from collections import Counter

from tests.simulation.accounts import (
    WHOLE,
    Meter,
    charges,
    devices_of,
    first_excess,
    holding_in,
    holding_of,
    millicores,
)
from tests.simulation.live import STRAY
from tests.simulation.part import Part
from tests.simulation.parts.schedulers import Schedulers
from tests.support.manifests import GPU_CORES, GPU_MEMORY

_QUOTA_UNITS = {f"limits.{GPU_MEMORY}": "MiB", f"limits.{GPU_CORES}": "cores"}
_GROUP = "placement group "


class Meters(Part):
    def __init__(self, run):
        super().__init__(run)
        self.devices, self.hardware = {}, {}  # By id, and by node.
        self.queues = {}  # By namespace: its queue, and any parent.
        self.limits = {}
        self.used = Counter()  # By bound pods.
        # A scheduler may not have heard that a limit is lower, and lowering one evicts nothing.
        self._highest = {}
        # Only a leader that saw a node can count its pods while it is away. Another may let their queue past its limit.
        self._witnesses = {}  # By node that is away: the leader when it was deleted.
        self._uncountable = set()  # Until the leader has heard that it is back, and every queue is within its limit.
        self._held = {}  # By uid: the holding, and its charges.
        self._enforced, self._enforced_in_ledger = Counter(), {}
        self._strays = set()

    def check(self, change):
        old, new = change.old, change.new
        self._review_witnesses()
        match change.plural:
            case "pods":
                self._see_pod((new or old)["metadata"], holding_of(new))
            case "nodes":
                self._see_node((new or old)["metadata"]["name"], new)
            case "resourcequotas":
                self._set_limits(_quota_limits(old), _quota_limits(new))
            case "queues" if not (old and new and old["spec"] == new["spec"]):
                self._see_queue(old, new)
            case "gangs":
                self._check_reservations()

    def holding_in(self, key, booking):
        held = self._held.get(key)
        return holding_in(booking, in_group=booking.holder.startswith(_GROUP) or not held or held[0].in_group)

    def _see_pod(self, metadata, holding):
        if STRAY in metadata.get("labels", {}):  # No scheduler placed it. The node's agent has the last word.
            self._strays.add(metadata["uid"])
            return
        before, charged = self._held.get(uid := metadata["uid"], (None, None))
        if holding == before:
            return
        if before:
            self.used.subtract(charged)
            self._enforced.subtract(self._enforceable(before, charged))
            del self._held[uid]
        if holding:
            charged = charges(holding, self.devices, self.queues)
            self._held[uid] = holding, charged
            self.used.update(charged)
            self._add(f"pod {metadata['name']}", self._enforceable(holding, charged), self._enforced, "")
            if not before:
                self._check_reservations()

    def _check_reservations(self):
        term = self.run.part(Schedulers).term()
        bookings = {key: b for key, b in term.engine.ledger.bookings.items() if not b.claim} if term else {}
        if not any(booking.holder for booking in bookings.values()):
            return
        used = Counter()
        for key, booking in bookings.items():
            if key in self._strays:
                continue
            if self._enforced_in_ledger.get(key, (None,))[0] is not booking:
                holding = self.holding_in(key, booking)
                charged = self._enforceable(holding, charges(holding, self.devices, self.queues))
                # What is left of a bundle shares its slot with its pods.
                self._enforced_in_ledger[key] = booking, {m: n for m, n in charged.items() if m.unit != "tenants"}
            self._add(f"the leader's booking {key}", self._enforced_in_ledger[key][1], used, "reserved-")

    def _add(self, who, charged, used, prefix):
        if meter := first_excess(charged, used, self._highest):
            amounts = f"{used[meter]} + {charged[meter]} of {self._highest[meter]} {meter.unit}"
            self.run.fail(f"{prefix}{meter.sort}-overcommitted", f"{who} takes {meter.name} to {amounts}")
        used.update(charged)

    def _enforceable(self, holding, charged):
        if holding.node not in self._uncountable:
            return charged
        return {meter: amount for meter, amount in charged.items() if meter.sort != "queue"}

    def _review_witnesses(self):
        if not (self._witnesses or self._uncountable):
            return
        leaders = self._leaders()
        uncountable = self._uncountable | {name for name, witness in self._witnesses.items() if leaders != [witness]}
        if len(leaders) == 1:
            ledger = leaders[0].engine.ledger
            back = {name for name in uncountable if name not in self._witnesses and name in ledger.nodes}
            if back and self._is_within_queues(ledger):
                uncountable -= back
        if uncountable != self._uncountable:
            self._uncountable, self._enforced, self._enforced_in_ledger = uncountable, Counter(), {}
            for holding, charged in self._held.values():
                self._enforced.update(self._enforceable(holding, charged))

    def _is_within_queues(self, ledger):
        booked = Counter()
        for key, booking in ledger.bookings.items():
            if not booking.claim:
                booked.update(charges(self.holding_in(key, booking), self.devices, self.queues))
        limits = ((meter, limit) for meter, limit in self._highest.items() if meter.sort == "queue")
        return all(max(booked[meter], self.used[meter]) <= limit for meter, limit in limits)

    def _leaders(self):
        programs = (replica.program for replica in self.run.part(Schedulers).replicas)
        return [term for program in programs if program and (term := program.current_term())]

    def _see_node(self, name, node):
        if node is None:
            witnesses = (term for term in self._leaders() if name in term.engine.ledger.nodes)
            self._witnesses[name] = next(witnesses, None)
            return
        self._witnesses.pop(name, None)
        self.hardware[name] = devices_of(node)
        limits = {Meter("node", name, "millicores"): millicores(node["status"]["allocatable"]["cpu"])}
        for device in self.hardware[name]:
            self.devices[device.id] = device
            amounts = {"MiB": device.mib, "cores": device.cores, "tenants": device.slots}
            limits |= {Meter("device", device.id, unit): amount for unit, amount in amounts.items()}
        self._set_limits({}, limits)

    def _see_queue(self, old, new):
        if new and new["spec"].get("default"):
            path = [new["metadata"]["name"], *filter(None, [new["spec"].get("parent")])]
            self.queues |= dict.fromkeys(new["spec"]["namespaces"], path)
        self._set_limits(_queue_limits(old), _queue_limits(new))

    def _set_limits(self, old, new):
        for meter, limit in (dict.fromkeys(old, math.inf) | new).items():
            self.limits[meter] = limit
            self._highest[meter] = max(limit, self._highest.get(meter, 0))


def _quota_limits(quota):
    hard = quota["spec"]["hard"] if quota else {}
    return {Meter("quota", quota["metadata"]["namespace"], _QUOTA_UNITS[key]): int(text) for key, text in hard.items()}


def _queue_limits(queue):
    limited = (terms for terms in (queue["spec"]["devices"] if queue else ()) if "limit" in terms)
    return {Meter("queue", queue["metadata"]["name"], terms["model"]): terms["limit"] * WHOLE for terms in limited}
