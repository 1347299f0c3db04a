"""Real agents on virtual time. Their drivers and kubelets are played here, and know what truly uses each device."""

import asyncio
import contextlib

from msgspec.structs import replace

from moorage.agent.outfits import Refusal
from moorage.agent.platform import Host
from moorage.agent.service import Agent, Setup
from moorage.drivers.protocol import DriverError
from moorage.drivers.simulated import Description, survey_of
from moorage.kube.client import Client
from moorage.kube.errors import KubeError
from moorage.model.health import Change, Checkup, Scope, Signal
from tests.support.manifests import GPU, node, shares_of

DEVICES = 4


class Plugins:
    """In place of DevicePlugins, whose gRPC needs real time."""

    def __init__(self, machine, resolve):
        self.registered, self._machine = set(), machine
        machine.resolve = resolve

    def offer(self, offers):
        self.registered = set(offers)

    def served(self):
        return {(uid, "main") for uid in self._machine.containers}

    async def run(self):
        await asyncio.Event().wait()

    def sweep(self, _live):
        """There are no tickets to remove."""

    revoke = sweep


class MachineAgent(Agent):
    def _open_plugins(self):
        self._host = replace(self._host, cdi=True)
        return Plugins(self._driver, self._resolve)


class Machine:
    """A node, and its agent's driver. Its first two devices can only be reset together."""

    def __init__(self, world, rng, tally, name, root):
        self.world, self.rng, self.tally, self.name, self.root = world, rng, tally, name, root
        whole = survey_of(Description(machine="a100"), name)
        found = tuple(replace(one, reset_group="pair" * (one.index < 2)) for one in whole.devices[:DEVICES])
        self._survey = replace(whole, devices=found, links=())
        self.devices = [one.id for one in found]
        self.containers = {}  # The devices of each that runs, by its pod's uid.
        self.computing = set()  # The uids of those whose process the driver lists. The others have yet to open one.
        self.resetting = ()
        self.resolve = None
        self.violations = []
        self._faults, self._events, self._boots = [], asyncio.Queue(), 0
        (root / "dev").mkdir(parents=True)
        (root / "state").mkdir()
        for file in ("nvidiactl", "nvidia-uvm", *(f"nvidia{index}" for index in range(DEVICES))):
            (root / "dev" / file).touch()
        (root / "agent.yaml").write_text("{handoff: cdi, health: {reset: true}}")
        manifest = node(name, DEVICES)
        manifest["metadata"]["annotations"] = {}
        world.add(manifest)
        self._start()

    def _start(self):
        root, self.wire = self.root, self.world.api.transport(self.name)
        setup = Setup(
            node=self.name,
            boot=str(self._boots),
            settings_file=root / "agent.yaml",
            host=Host(dev=root / "dev", state=root / "state"),
            plugin_dir=root / "plugins",
            cdi_dir=root / "cdi",
        )
        self._task = asyncio.create_task(MachineAgent(Client(self.wire, self.world.clock), self, setup).run())
        self._task.add_done_callback(lambda task: task.cancelled() or task.result())

    async def restart(self, reboot):
        """The agent is killed, and the next one has only the files that it left."""
        self.wire.partition()
        self.resolve = None
        self._task.cancel()
        await asyncio.wait([self._task])
        if reboot:
            self._boots += 1
            self._faults.clear()
            self.containers.clear()
        self._start()

    def fail(self, device, code):
        self.tally["faults"] += 1
        signal = Signal(device=device, code=code, change=Change.ONCE, serial=str(self.tally["faults"]))
        self._faults.append(signal)
        if self.rng.random() < 0.8:  # Else the event is lost, and a checkup must find it.
            self._events.put_nowait(signal)

    async def start_container(self, pod):
        uid = pod["metadata"]["uid"]
        if uid in self.containers or not self.resolve:
            return
        try:
            with contextlib.suppress(KubeError):
                await self.resolve(GPU, uid, "main")
                self.containers[uid] = {share[0] for share in shares_of(pod)["main"]}
                self.tally["starts"] += 1
                self._audit()
        except Refusal:
            self.tally["refused starts"] += 1

    def _audit(self):
        for uid, devices in self.containers.items():
            if used := devices.intersection(self.resetting):
                self.violations.append(f"at {self.world.clock.monotonic()}: {used} in reset while {uid} runs there")

    # The driver.

    async def survey(self):
        return self._survey

    async def separate_dies(self, _separate):
        """GPUs have none."""

    async def await_reset(self):
        """A reset ends with its agent here."""

    async def signals(self):
        self._events = events = asyncio.Queue()
        while True:
            yield await events.get()

    async def checkups(self):
        if self.rng.random() < 0.05:
            raise DriverError("no answer")
        used = {device for uid, devices in self.containers.items() if uid in self.computing for device in devices}
        return tuple(
            Checkup(
                device=device,
                standing={Scope.CHIP: ()},
                missed=tuple(signal for signal in self._faults if signal.device == device),
                processes=(1,) * (device in used),
            )
            for device in self.devices
        )

    async def reset(self, devices, _faulty):
        self.tally["resets"] += 1
        pair = self.devices[:2]
        self.resetting = {*devices, *(pair if set(pair) & set(devices) else ())}
        try:
            self._audit()
            await self.world.clock.sleep(self.rng.uniform(1, 10))
        finally:
            self.resetting = ()
        if self.rng.random() < 0.2:
            raise DriverError("the device did not come back")
        self._faults = [signal for signal in self._faults if signal.device not in devices]
