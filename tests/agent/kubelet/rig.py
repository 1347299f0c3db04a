"""Device plugins under the fake kubelet, with outfits from a table."""

import asyncio
import contextlib

from moorage.agent.handoff.cdi import CdiRoute
from moorage.agent.handoff.directory import DirectoryRoute
from moorage.agent.kubelet.plugins import DevicePlugins, Offer
from moorage.agent.outfits import DeviceNode, File, Outfit, Refusal, Standing
from tests.support.kubelet import note_node

GPU, NPU = "nvidia.com/gpu", "huawei.com/Ascend910"
LIMIT = "/etc/limit"
STANDING = Standing(blindfold={"NVIDIA_VISIBLE_DEVICES": "void"}, outline=Outfit(files=(File(LIMIT, ""),)))


class Rig:
    def __init__(self, kubelet):
        self.kubelet = kubelet
        self.outfits = {}  # By resource, pod and container: an outfit, None, an error, or a future of one.
        self.changes = []
        self.asked = set()
        self.plugins = self.route = self._task = None

    def start(self, slots=8):
        kubelet = self.kubelet
        if kubelet.cdi:
            self.route = CdiRoute(kubelet.spec_dir, kubelet.state_dir)
        else:
            self.route = DirectoryRoute(kubelet.state_dir, note_node)
        self.plugins = DevicePlugins(
            kubelet.directory, self.route, self._resolve, lambda: self.changes.append(set(self.plugins.registered))
        )
        self.plugins.offer({GPU: Offer(slots, STANDING)} if slots else {})
        self._task = asyncio.create_task(self.plugins.run())

    async def stop(self):
        self._task.cancel()
        with contextlib.suppress(asyncio.CancelledError):
            await self._task

    def grant(self, pod, container, card, limit):
        (host := self.kubelet.root / f"card{card}").touch()
        node = DeviceNode(f"/dev/card{card}", str(host))
        env = {"NVIDIA_VISIBLE_DEVICES": str(card)}
        self.outfits[GPU, pod, container] = Outfit(env=env, nodes=(node,), files=(File(LIMIT, str(limit)),))

    async def admit(self, pod, card=0, limit=1000):
        self.grant(pod, "main", card, limit)
        await self.kubelet.admit(pod, {"main": {GPU: 1}})

    async def sees(self, pod, container="main", **how):
        """Starts the container, and gives its one card and its limit."""
        started = await self.kubelet.start_container(pod, container, **how)
        ((path, host),) = started.devices.items()
        card = int(path.removeprefix("/dev/card"))
        assert host == str(self.kubelet.root / f"card{card}")
        return card, int(started.mounts[LIMIT].read_text())

    async def _resolve(self, *key):
        self.asked.add(key)
        answer = self.outfits.get(key, Refusal("the pod has no grant"))
        if isinstance(answer, Exception):
            raise answer
        return await answer if isinstance(answer, asyncio.Future) else answer
