"""The real agent and its driver process, between a fake kubelet and the simulated API server."""

import asyncio
import contextlib
import json

import yaml

from moorage.agent.platform import Host
from moorage.agent.service import Agent, Setup
from moorage.drivers.isolated import IsolatedDriver
from moorage.kube.client import Client
from moorage.kube.clock import SystemClock
from moorage.kube.resources import NODES, PODS
from tests.support.fake_api import FakeApi
from tests.support.kubelet import FakeKubelet, eventually
from tests.support.manifests import GPU, GRANT, INVENTORY, container, pod

_STAND_INS = (
    "nvidiactl",
    "nvidia-uvm",
    "davinci_manager",
    *(f"{name}{n}" for name in ("nvidia", "davinci") for n in range(8)),
)

# Two MIG partitions, as `share` takes them.
SMALL = {"mib": 4864, "cores": 15, "profile": "1g.5gb", "span": [6, 1]}
WHOLE = {"mib": 40320, "cores": 100, "profile": "7g.40gb", "span": [0, 8]}


class SimulatedNode:
    def __init__(self, kubelet):
        self.kubelet, self.root, self.api = kubelet, kubelet.root, FakeApi(SystemClock())
        self.api.put(NODES, {"metadata": {"name": "n", "labels": {"pool": "a"}}, "status": {"allocatable": {}}})
        (self.root / "dev").mkdir()
        for name in _STAND_INS:
            (self.root / "dev" / name).touch()
        self.describe(machine="a100")
        self.configure()
        self.agent = self._task = self._driver = None

    def describe(self, **description):
        self._write("devices.yaml", description)

    def configure(self, **settings):
        self._write("agent.yaml", {"handoff": "cdi"} | settings)

    def start(self, boot="first", deadline_seconds=20, driver=None, dev=None):
        kubelet = self.kubelet
        kubelet.state_dir.mkdir(exist_ok=True)
        self.wire = self.api.transport()
        arguments = (str(self.root / "devices.yaml"), "n", str(self.root / "made.json"))
        self._driver = driver or IsolatedDriver("simulated", *arguments, deadline_seconds=deadline_seconds)
        setup = Setup(
            node="n",
            boot=boot,
            settings_file=self.root / "agent.yaml",
            host=Host(dev=dev or self.root / "dev", state=kubelet.state_dir),
            plugin_dir=kubelet.directory,
            cdi_dir=kubelet.spec_dir,
            survey_seconds=0.1,
            lost_seconds=0.6,
        )
        self.agent = Agent(Client(self.wire, SystemClock()), self._driver, setup)
        self._task = asyncio.create_task(self.agent.run())

    async def stop(self):
        if task := self._task:
            self._task = None
            task.cancel()
            with contextlib.suppress(asyncio.CancelledError):
                await task
            await self._driver.close()

    async def until(self, predicate):
        return await eventually(lambda: (self._task and self._task.done() and self._task.result()) or predicate())

    async def ready(self):
        await self.until(lambda: self.devices() and not any("closed" in device for device in self.devices().values()))

    def annotation(self, key):
        return self.api.get(NODES, "n")["metadata"].get("annotations", {}).get(key, "")

    def devices(self):
        return {
            device["id"]: device for device in json.loads(self.annotation(INVENTORY) or '{"devices": []}')["devices"]
        }

    async def survey(self):
        return await self._driver.survey()

    def made(self):
        file = self.root / "made.json"
        return [each["partition"]["profile"] for each in json.loads(file.read_text() or "[]")] if file.exists() else []

    async def bind(self, name, shares, *, init=None, resource=GPU, granted=True):
        """`shares` and `init` give each container's shares, as in the grant."""
        await self.until(lambda: self.kubelet.slots.get(resource))  # Each resource registers on its own.
        limits = [{each: {resource: len(held) or 1} for each, held in group.items()} for group in (shares, init or {})]
        apps, inits = ([container(each, limits=wanted) for each, wanted in group.items()] for group in limits)
        grant = {GRANT: json.dumps({"version": 1, "containers": (init or {}) | shares})} if granted else {}
        manifest = pod(name, nodeName="n", annotations=grant, containers=apps, initContainers=inits)
        manifest["metadata"]["uid"] = name
        self.api.put(PODS, manifest)
        await self.kubelet.admit(name, *limits)

    async def run(self, name, *shares, **how):
        await self.bind(name, {"main": list(shares)}, **how)
        return await self.kubelet.start_container(name, "main")

    def _write(self, name, content):
        (self.root / "draft").write_text(yaml.safe_dump(content))
        (self.root / "draft").replace(self.root / name)


def share(index, mib=40960, cores=0, **fields):
    return {"id": f"GPU-n-{index}", "memoryMiB": mib, "cores": cores} | fields


@contextlib.asynccontextmanager
async def simulated_node():
    async with FakeKubelet() as kubelet:
        node = SimulatedNode(kubelet)
        try:
            yield node
        finally:
            await node.stop()


def cards(container):
    return sorted(path for path in container.devices if path[-1].isdigit())


def writes(node):
    return [request for request in node.api.requests if request.method != "GET"]


async def surveys(node, count):
    """Wait until the agent has looked at its devices so many more times."""
    for _ in range(count):
        stock = node.agent.stock
        await node.until(lambda stock=stock: node.agent.stock is not stock)
