"""A kubelet's device manager and a container runtime, as far as a device plugin can tell: real gRPC, real files.

async with FakeKubelet() as kubelet:
    ...  # Run the plugins on kubelet.directory, with a route on kubelet.spec_dir and kubelet.state_dir.
    await kubelet.offered("nvidia.com/gpu")
    await kubelet.admit("uid", {"main": {"nvidia.com/gpu": 1}})
    container = await kubelet.start_container("uid", "main")
"""

import asyncio
import base64
import contextlib
import json
import os
import posixpath
import shutil
import tempfile
from dataclasses import dataclass, field
from pathlib import Path

import grpc

from moorage.agent.kubelet import wire
from moorage.kube.clock import SystemClock
from tests.support.virtual_time import until


class NotStarted(Exception):
    """With the text that the pod's owner would see."""


@dataclass
class Container:
    """What a started container sees."""

    env: dict = field(default_factory=dict)
    devices: dict = field(default_factory=dict)  # The host's path, by the container's.
    mounts: dict = field(default_factory=dict)  # The host's Path, by the container's.
    writable: set = field(default_factory=set)
    hooks: list = field(default_factory=list)

    def mount(self, path, source, writable):
        self.mounts[path] = Path(source).resolve()
        if writable:
            self.writable.add(path)


def note_node(path, node):
    """A `make_node` for DirectoryRoute that needs no root. FakeKubelet reads these notes as device nodes."""
    path.write_text(node.host_path)


async def eventually(predicate, within=20):
    return await until(predicate, clock=SystemClock(), within=within)


class FakeKubelet:
    def __init__(self, *, cdi=True):
        self.root = Path(tempfile.mkdtemp(prefix="kubelet-"))  # pytest's paths are too long for a socket.
        self.directory, self.spec_dir, self.state_dir = self.root / "plugins", self.root / "cdi", self.root / "state"
        self.checkpoint = self.directory / "kubelet_internal_checkpoint"
        self.cdi = cdi  # Without it, CDI names are silently ignored.
        self.slots = {}  # The healthy ids of each resource whose plugin is connected.
        self.unhealthy = {}
        self.registrations = []
        self.refused = set()  # Resources that may not register.
        self.entries = []  # As in the checkpoint. Call save() after changing them.
        self._server = None
        self._channels = {}
        self._watches = []

    async def __aenter__(self):
        await self.start()
        return self

    async def __aexit__(self, *_):
        await self.stop()
        shutil.rmtree(self.root)

    async def start(self):
        self.directory.mkdir(exist_ok=True)
        for path in self.directory.glob("*.sock"):
            path.unlink(missing_ok=True)
        register = grpc.unary_unary_rpc_method_handler(self._register, wire.RegisterRequest.FromString, wire.serialize)
        handler = grpc.method_handlers_generic_handler("v1beta1.Registration", {"Register": register})
        self._server = grpc.aio.server(handlers=[handler])
        self._server.add_insecure_port(f"unix:{self.directory}/kubelet.sock")
        await self._server.start()

    async def stop(self):
        if self._server:
            await self._server.stop(None)
            self._server = None
        await self.hang_up()

    async def restart(self):
        await self.stop()
        await self.start()

    async def hang_up(self):
        watches, self._watches = self._watches, []
        for watch in watches:
            watch.cancel()
        await asyncio.gather(*watches, return_exceptions=True)

    async def offered(self, resource, slots=None):
        await eventually(lambda: resource in self.slots and slots in (None, len(self.slots[resource])))

    async def admit(self, pod_uid, containers, init=None):
        """Both map a container's name to its limits. Init containers pass their slots on; sidecars are not these."""
        reusable = {}
        for name, limits in {**(init or {}), **containers}.items():
            for resource, count in limits.items():
                taken = {id_ for e in self.entries if e["ResourceName"] == resource for id_ in e["DeviceIDs"]["-1"]}
                spare = reusable.setdefault(resource, [])
                ids = (spare + [id_ for id_ in self.slots.get(resource, ()) if id_ not in taken])[:count]
                if len(ids) < count:
                    raise NotStarted(f"UnexpectedAdmissionError: too few of {resource}")
                reusable[resource] = spare[count:] if name in containers else list(dict.fromkeys(spare + ids))
                entry = {"PodUID": pod_uid, "ContainerName": name, "ResourceName": resource}
                self.entries.append(entry := entry | {"DeviceIDs": {"-1": ids}, "AllocResp": None})
                request = wire.AllocateRequest(containers=[{"ids": ids}])
                (answer,) = (await self._call(resource, "Allocate", request, wire.AllocateResponse)).containers
                entry["AllocResp"] = base64.b64encode(answer.SerializeToString()).decode()
                self.save()

    def forget(self, pod_uid):
        self.entries = [entry for entry in self.entries if entry["PodUID"] != pod_uid]
        self.save()

    def save(self):
        data = {"PodDeviceEntries": self.entries or None, "RegisteredDevices": self.slots}
        draft = self.directory / ".checkpoint"
        draft.write_text(json.dumps({"Data": data, "Checksum": 1}))
        draft.rename(self.checkpoint)

    async def start_container(self, pod_uid, name, *, env=None, pre_start=True):
        """`env` is the image's. A kubelet skips PreStartContainer between its restart and the plugin's registration."""
        entries = [e for e in self.entries if (e["PodUID"], e["ContainerName"]) == (pod_uid, name)]
        assert entries, f"{pod_uid}/{name} was not admitted"
        for entry in entries if pre_start else ():
            request = wire.SlotIds(ids=entry["DeviceIDs"]["-1"])
            await self._call(entry["ResourceName"], "PreStartContainer", request, wire.Empty)
        return self._create([wire.Allocation.FromString(base64.b64decode(e["AllocResp"])) for e in entries], env or {})

    def _create(self, answers, image_env):
        # Where several answers name one path or variable, the kubelet keeps one and drops the rest.
        answers = answers[::-1]
        container = Container(image_env | {pair.key: pair.value for answer in answers for pair in answer.env})
        for mount in {mount.path: mount for answer in answers for mount in answer.mounts}.values():
            if not os.path.lexists(mount.host_path):
                Path(mount.host_path).mkdir(parents=True)  # As containerd does.
            container.mount(mount.path, mount.host_path, not mount.read_only)
        for device in {device.path: device for answer in answers for device in answer.devices}.values():
            if not (source := Path(device.host_path)).is_dir():
                raise NotStarted(f"lstat {source}: no such file or directory")
            for node in source.rglob("*"):
                if not node.is_dir():
                    path = posixpath.normpath(f"{device.path}/{node.relative_to(source)}")
                    container.devices[path] = node.read_text() if node.is_file() else str(node)
        for name in [device.name for answer in answers for device in answer.cdi] if self.cdi else ():
            edits = self._edits(name)
            container.env |= dict(pair.split("=", 1) for pair in edits.get("env", ()))
            container.devices |= {node["path"]: node["hostPath"] for node in edits.get("deviceNodes", ())}
            container.hooks += edits.get("hooks", ())
            for mount in edits.get("mounts", ()):
                container.mount(mount["containerPath"], mount["hostPath"], "ro" not in mount["options"])
        return container

    def _edits(self, name):
        specs = [json.loads(path.read_text()) for path in self.spec_dir.glob("*.json")]
        found = [d["containerEdits"] for s in specs for d in s["devices"] if f"{s['kind']}={d['name']}" == name]
        if len(found) != 1 or not found[0]:
            raise NotStarted(f"unresolvable CDI devices {name}")
        return found[0]

    async def _call(self, resource, method, request, answer):
        if resource not in self._channels:
            raise NotStarted(f"no plugin for {resource}")
        call = self._channels[resource].unary_unary(
            f"/v1beta1.DevicePlugin/{method}", wire.serialize, answer.FromString
        )
        try:
            return await call(request, timeout=30)
        except grpc.aio.AioRpcError as error:
            raise NotStarted(error.details()) from None

    async def _register(self, request, context):
        self.registrations.append(request)
        if request.version != "v1beta1" or request.resource in self.refused:
            await context.abort(grpc.StatusCode.UNKNOWN, f"the ResourceName {request.resource} is invalid")
        options = [("grpc.use_local_subchannel_pool", 1)]
        channel = grpc.aio.insecure_channel(f"unix:{self.directory / request.endpoint}", options)
        self._channels[request.resource] = channel
        assert (
            await self._call(request.resource, "GetDevicePluginOptions", wire.Empty(), wire.Options)
        ).pre_start_required
        self._watches.append(asyncio.create_task(self._watch(request.resource, channel)))
        return wire.Empty()

    async def _watch(self, resource, channel):
        watch = channel.unary_stream("/v1beta1.DevicePlugin/ListAndWatch", wire.serialize, wire.SlotList.FromString)
        try:
            with contextlib.suppress(grpc.aio.AioRpcError):
                async for listed in watch(wire.Empty()):
                    self.slots[resource] = [slot.id for slot in listed.slots if slot.health == "Healthy"]
                    self.unhealthy[resource] = [slot.id for slot in listed.slots if slot.health != "Healthy"]
                    self.save()
        finally:
            # The end of any watch, even an old one, drops the resource's newest connection.
            self.slots.pop(resource, None)
            newest = self._channels.pop(resource, channel)
            await channel.close()
            await newest.close()
