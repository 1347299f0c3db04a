"""Instances whose owners may answer a loss by replacing every pod, under a new gang name."""

import itertools
import logging
import random

import pytest

from moorage.kube.resources import GANGS, INSTANCES, NODES, PODS
from tests.support.gangs import (
    IN_ONE_RACK,
    RACK,
    group,
    member,
    owned,
    rack,
    remove,
    status,
    succeed,
    tenant,
    terminating,
)
from tests.support.instance_gangs import instance
from tests.support.manifests import pod
from tests.support.world import simulated


class Users:
    """Plays users, controllers that replace lost members, and kubelets."""

    def __init__(self, world, rng):
        self.world, self.rng = world, rng
        self.nodes = [*rack("a", 3, 2), *rack("b", 2, 2)]
        self.gangs = {}  # Name to size and a builder of members.
        self.serial = itertools.count()
        world.add(*self.nodes)

    def pods(self, gang=None):
        everyone = self.world.api.all(PODS)
        return [p for p in everyone if gang is None or p["metadata"]["labels"].get("moorage.dev/gang") == gang]

    def ask(self):
        return self.rng.choice([(1, None), (2, None), (1, 6000), (2, 8000)])

    def new_gang(self):
        name, size, ask = f"i{next(self.serial)}", self.rng.randint(1, 3), self.ask()
        self.world.api.put(INSTANCES, instance(name, size, ask[0]))
        fields = {"labels": {"moorage.dev/instance": name}, "annotations": {"moorage.dev/repair-seconds": "20"}}
        self.run(name, size, ask, fields)

    def run(self, name, size, ask, fields):
        def build():
            return member(name, f"{name}-{next(self.serial)}", size, *ask, topology=IN_ONE_RACK, **fields)

        build.again = lambda: self.run(f"g{next(self.serial)}", size, ask, fields)
        self.gangs[name] = (size, build)

    def new_group(self):
        name = f"pg{next(self.serial)}"
        bundles = [{"GPU": self.rng.choice([0.5, 1, 2]), "CPU": 20} for _ in range(self.rng.randint(1, 3))]
        self.world.api.put(GANGS, group(name, *bundles, topology={RACK: "STRICT_PACK"}, repairSeconds=15))
        self.world.add(*(tenant(name, f"{name}-{n}", 1, 4000, cpu=9) for n in range(3)))

    def new_pod(self):
        self.world.add(pod(f"p{next(self.serial)}", *self.ask(), priority=self.rng.choice([0, 9])))

    def end_something(self):
        groups = [g["metadata"]["name"] for g in self.world.api.all(GANGS) if "bundles" in g["spec"]]
        if name := self.rng.choice([*self.gangs, *groups, None]):
            self.gangs.pop(name) if name in self.gangs else self.world.api.remove(GANGS, name)
            remove(self.world, *(p["metadata"]["name"] for p in self.pods(name)))

    def lose_pod(self):
        if not self.gangs or self.rng.random() < 0.3:
            self.lose_any_pod()
            return
        name = self.rng.choice(list(self.gangs))
        for each in self.pods(name):
            self.world.edit(PODS, each["metadata"]["name"], "metadata", deletionTimestamp="2026-01-01T00:00:00Z")
        if self.rng.random() < 0.5:
            self.gangs.pop(name)[1].again()

    def lose_any_pod(self):
        if pods := self.pods():
            name = self.rng.choice(pods)["metadata"]["name"]
            (succeed if name[1].isdigit() and name[0] == "p" and self.world.node_of(name) else remove)(self.world, name)

    def toggle_node(self):
        node = self.rng.choice(self.nodes)
        name = node["metadata"]["name"]
        if self.world.api.get(NODES, name):
            self.world.api.remove(NODES, name)
            remove(self.world, *(pod for pod, home in self.world.placements().items() if home == name))
        else:
            self.world.add(node)

    def reconcile(self):
        remove(self.world, *terminating(self.world))
        # A bind can land just after its node has gone. Kubernetes collects such pods.
        remove(
            self.world, *(pod for pod, home in self.world.placements().items() if not self.world.api.get(NODES, home))
        )
        for name, (size, build) in self.gangs.items():
            self.world.add(*(owned(build()) for _ in range(size - len(self.pods(name)))))


@pytest.mark.parametrize("seed", [0, 33])
@simulated
async def test_gangs_settle_whole_or_broken_and_leave_nothing_behind(world, seed, caplog):
    rng = random.Random(seed)
    users = Users(world, rng)
    world.audit_every_change()
    leader = await world.start()
    acts = [users.new_gang, users.new_group, users.new_pod, users.end_something, users.lose_pod, users.toggle_node]
    for step in range(50):
        rng.choice(acts)()
        if rng.random() < 0.7:
            users.reconcile()
        leader.wire.latency = rng.choice([0, 0.01, 0.3])
        if rng.random() < 0.2:
            rng.choice([leader.wire.lose_answer, leader.wire.lose_request])(path=rng.choice(["/binding", "/gangs/"]))
        await world.pass_time(rng.choice([0.02, 0.5, 8]))
        if rng.random() < 0.06:
            await leader.kill()
            leader = await world.start(f"replica-{step}")

    leader.wire.heal()
    for _ in range(12):
        users.reconcile()
        await world.pass_time(15)
    assert terminating(world) == []
    for name, (size, _) in users.gangs.items():
        homes = [home for p in users.pods(name) if (home := p["spec"].get("nodeName"))]
        state = status(world, name)["state"]
        assert state == {0: "PENDING", size: "CREATED"}.get(len(homes), "RESCHEDULING"), name
        if "moorage.dev/topology" in users.pods(name)[0]["metadata"]["annotations"]:
            assert len({home[0] for home in homes}) <= 1

    remove(world, *(p["metadata"]["name"] for p in users.pods()))
    for gang in world.api.all(GANGS):
        if "bundles" in gang["spec"]:
            world.api.remove(GANGS, gang["metadata"]["name"])
    await world.pass_time(60)
    cluster = leader.term.cluster
    assert (world.api.all(GANGS), cluster.ledger.bookings, cluster.keeper.gangs) == ([], {}, {})
    assert [record.getMessage() for record in caplog.records if record.levelno >= logging.ERROR] == []
