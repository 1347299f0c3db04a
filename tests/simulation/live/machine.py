"""A node with the real agent. Only gRPC is left out: its kubelet calls the device plugin's handlers directly."""

import asyncio
import base64
import json
import shutil
from collections import Counter
from types import SimpleNamespace

from moorage.agent.kubelet import wire
from moorage.agent.kubelet.checkpoint import CHECKPOINT
from moorage.agent.kubelet.plugins import DevicePlugins
from moorage.agent.platform import Host
from moorage.agent.service import Agent, Setup
from moorage.kube.resources import NODES
from tests.simulation.live import FLEET, STRAY
from tests.simulation.live.calls import call
from tests.simulation.live.hardware import Driver, Hardware
from tests.simulation.live.kubelet import Kubelet
from tests.simulation.loop import PROCESS
from tests.support.manifests import GPU, INVENTORY, node, shares_of

_SLOTS = 3
_PRE_START_SECONDS = 30
_SETTINGS = {"handoff": "cdi", "slots": _SLOTS, "health": {"reset": True}}


class _Plugins(DevicePlugins):
    """Real but for the sockets."""

    def __init__(self, machine, *arguments):
        super().__init__(*arguments)
        self._machine = machine

    async def run(self):
        await self._offered.wait()
        await asyncio.sleep(0.1)
        await self._machine.watch(self._plugins[GPU].service)


class _Agent(Agent):
    def _open_plugins(self):
        real = super()._open_plugins()
        return _Plugins(self.machine, real._directory, real._route, self._resolve, self._plugins_changed)


class Machine(Kubelet):
    def __init__(self, run, name, root, on_reset):
        super().__init__(run, name)
        self._on_reset = on_reset
        self.hardware = Hardware(run, name, self._see_reset)
        self.permits = set()  # All that it was ever given.
        self._resets = 0
        self._root = root
        self._boots = 0
        self._plugin = None  # Its process and service, while it is connected.
        self._slots = []
        self._entries = {}  # The checkpoint's, by uid.
        for directory in ("state", "plugins"):
            (root / directory).mkdir(parents=True)
        nvidia = {"cdiSpecDirs": [], "hamiCore": str(root / "none")}  # The host's own must not matter.
        (root / "agent.yaml").write_text(json.dumps(_SETTINGS | {"nvidia": nvidia}))
        self._save_checkpoint()
        manifest = node(name, 0, labels=FLEET)
        del manifest["status"]["allocatable"][GPU]
        run.api.put(NODES, manifest)
        self.agent = run.start(f"agent-{name}", self._build)

    @property
    def annotations(self):
        return self._api.stored(NODES)["", self.node]["metadata"]["annotations"]

    def files_of_tickets(self):
        return sorted(path.name for path in (*self._root.glob("cdi/*"), *self._root.glob("state/tickets/*/*")))

    def reboot(self, seconds):
        self.agent.crash(seconds)
        self._boots += 1
        self.hardware.reboot()
        shutil.rmtree(self._root / "cdi", ignore_errors=True)  # It is under /run.
        for uid in list(self.containers):
            self.crash(uid)

    def stop(self, uid):
        if (container := super().stop(uid)) and container.computes:
            self.hardware.computing.subtract(container.devices)

    async def watch(self, service):
        """ListAndWatch, in the agent's process."""
        self._plugin = plugin = PROCESS.get(), service

        async def write(listing):
            self._slots = [slot.id for slot in listing.slots]
            self._run.later(self._lag(), self._report_slots)

        try:
            await service._list_and_watch(wire.Empty(), SimpleNamespace(write=write))
        finally:
            if self._plugin is plugin:
                self._plugin = None
                self._run.later(self._lag(), self._report_slots)

    def _build(self, client, _identity):
        root = self._root
        setup = Setup(
            node=self.node,
            boot=str(self._boots),
            settings_file=root / "agent.yaml",
            host=Host(dev=root / "dev", state=root / "state"),
            plugin_dir=root / "plugins",
            cdi_dir=root / "cdi",
            survey_seconds=40,
            checkup_seconds=20,
            lost_seconds=10,
        )
        agent = _Agent(client, Driver(self._run, self.hardware, lambda: INVENTORY in self.annotations), setup)
        agent.machine = self
        return agent

    def _report_slots(self):
        slots = str(len(self._slots))
        status = {"capacity": {GPU: slots}, "allocatable": {GPU: slots if self._plugin else "0"}}
        self._api.patch(NODES, self.node, {"status": status})

    async def _admit(self, pod):
        uid, count = pod["metadata"]["uid"], int(pod["spec"]["containers"][0]["resources"]["limits"][GPU])
        taken = {slot for entry in self._entries.values() for slot in entry["DeviceIDs"]["-1"]}
        if not self._plugin or len(ids := [slot for slot in self._slots if slot not in taken][:count]) < count:
            return False
        answer = await self._plugin[1]._allocate(wire.AllocateRequest(containers=[{"ids": ids}]), None)
        self._entries[uid] = {
            "PodUID": uid,
            "ContainerName": "main",
            "ResourceName": GPU,
            "DeviceIDs": {"-1": ids},
            "AllocResp": base64.b64encode(wire.serialize(answer.containers[0])).decode(),
        }
        self._save_checkpoint()
        return True

    async def _prepare(self, pod):
        """With no plugin connected, a kubelet that has restarted goes straight to the runtime."""
        entry = self._entries[pod["metadata"]["uid"]]
        if (self._plugin or self._rng.random() < 0.5) and not await self._pre_start(pod, entry):
            return None
        [name] = wire.Allocation.FromString(base64.b64decode(entry["AllocResp"])).cdi
        try:
            spec = json.loads((self._root / f"cdi/moorage-{name.name.partition('=')[2]}.json").read_bytes())
        except FileNotFoundError:
            return None
        paths = [each["path"] for each in spec["devices"][0]["containerEdits"]["deviceNodes"]]
        return [device for index, device in enumerate(self.hardware.devices) if f"/dev/nvidia{index}" in paths]

    async def _pre_start(self, pod, entry):
        if not self._plugin:
            return False
        (process, service), name, hardware = self._plugin, pod["metadata"]["name"], self.hardware

        async def abort(_code, text):
            self._run.count("pods: start refused", f"{name}: {text}")

        async def ask():
            granted = [share[0] for share in shares_of(pod)["main"]]
            known = [(device, code) for device in granted for code in hardware.known_to_evict(device)]
            request = wire.SlotIds(ids=entry["DeviceIDs"]["-1"])
            if await service._pre_start(request, SimpleNamespace(abort=abort)) is None:
                return False
            for device, code in known:
                if code in hardware.known_to_evict(device):
                    self._run.fail("start-on-bad-device", f"{name} may start on {device}, whose {code} is known")
            return True

        task = call(process, ask())
        await asyncio.wait([task], timeout=_PRE_START_SECONDS)
        return not task.cancel() and not task.cancelled() and task.result()

    def _release(self, uid):
        if self._entries.pop(uid, None):
            self._save_checkpoint()

    def _save_checkpoint(self):
        data = {"Data": {"PodDeviceEntries": list(self._entries.values())}}
        (self._root / "plugins" / CHECKPOINT).write_text(json.dumps(data))

    def _run_container(self, container):
        super()._run_container(container)
        name = container.pod["metadata"]["name"]
        if container.computes:
            self.hardware.computing.update(container.devices)
        if STRAY in container.pod["metadata"]["labels"]:
            self._run.count("pods: stray started", name)
        if resetting := sorted(self.hardware.resetting.intersection(container.devices)):
            self._run.fail("start-during-reset", f"{name} starts on {resetting}")
        # Nothing can wait for a pod that was deleted by force.
        used = Counter()
        for other in (other for other in self.containers.values() if self.exists(other.pod)):
            for device, mib, cores in shares_of(other.pod)["main"]:
                used.update({(device, "MiB"): mib, (device, "cores"): cores, (device, "slots"): 1})
        most = {"MiB": self.hardware.memory_mib, "cores": 100, "slots": _SLOTS}
        if over := {key: amount for key, amount in used.items() if amount > most[key[1]]}:
            self._run.fail("containers-overcommit", f"with {name}, running containers have {over}")

    def _see_reset(self, devices):
        self._on_reset(self)
        self._resets += 1
        if self._resets > len(self.permits):
            self._run.fail("reset-without-permit", f"{self.node} begins reset {self._resets} with {len(self.permits)}")
        for container in self.containers.values():
            if used := sorted(set(devices).intersection(container.devices)):
                self._run.fail("reset-in-use", f"{used} are reset under {container.pod['metadata']['name']}")
