"""Real schedulers against the simulated API server, on virtual time."""

import asyncio

from moorage.kube.client import Client
from moorage.kube.resources import NODES, PODS
from moorage.scheduler.service import Scheduler
from moorage.scheduler.settings import Settings
from tests.support.audit import overcommitments
from tests.support.fake_api import FakeApi
from tests.support.manifests import condition_of, shares_of
from tests.support.virtual_time import on_virtual_time, until


class Replica:
    def __init__(self, world, name, settings):
        self.wire = world.api.transport(name)
        self.scheduler = Scheduler(Client(self.wire, world.clock), settings, name)
        self.task = asyncio.create_task(self.scheduler.run())
        self.task.add_done_callback(lambda task: task.cancelled() or task.result())

    @property
    def term(self):
        return self.scheduler.current_term()

    async def stop(self):
        self.task.cancel()
        await asyncio.wait([self.task])

    async def kill(self):
        """Stop with no chance to write anything more."""
        self.wire.partition()
        await self.stop()


class World:
    def __init__(self, clock):
        self.clock = clock
        self.api = FakeApi(clock)

    def audit_every_change(self):
        def audit():
            assert overcommitments(self.api.all(NODES), self.api.all(PODS)) == {}

        self.api.on_commit.append(audit)

    def add(self, *manifests):
        for manifest in manifests:
            self.api.put(PODS if "containers" in manifest["spec"] else NODES, manifest)

    def edit(self, resource, name, section, **fields):
        manifest = self.api.get(resource, name)
        self.api.put(resource, manifest | {section: manifest.get(section, {}) | fields})

    def standby(self, name, **settings):
        return Replica(self, name, Settings(**settings))

    async def start(self, name="a", **settings):
        replica = self.standby(name, **settings)
        await self.until(lambda: replica.term)
        return replica

    async def until(self, predicate, within=60):
        return await until(predicate, clock=self.clock, within=within)

    async def pass_time(self, seconds=120):
        """For showing that something does not happen. The time is virtual."""
        await self.clock.sleep(seconds)

    def node_of(self, name):
        return self.api.get(PODS, name)["spec"].get("nodeName")

    def placements(self):
        return {pod["metadata"]["name"]: node for pod in self.api.all(PODS) if (node := pod["spec"].get("nodeName"))}

    def shares_of(self, name):
        return shares_of(self.api.get(PODS, name))

    async def bound(self, name, within=60):
        return await self.until(lambda: self.node_of(name), within)

    async def waiting(self, name, saying=""):
        """The pod's reason and message, once it has a message with that text."""

        def told():
            condition = condition_of(self.api.get(PODS, name))
            if condition and condition["status"] == "False" and saying in condition["message"]:
                return condition["reason"], condition["message"]
            return None

        return await self.until(told)

    def writes(self, path=""):
        """Clients' writes, but for those to Leases."""
        return [r for r in self.api.requests if r.method != "GET" and path in r.path and "/leases" not in r.path]


simulated = on_virtual_time(World)
