"""How soon a device's fault evicts the gang member on it, and how soon that member's replacement is bound."""

import asyncio
import json
import statistics
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import uvloop
from msgspec import Struct
from msgspec.structs import replace

from bench.findings import Figure, Findings, Target
from bench.kubelet import taking_up_plugins
from bench.rig import Rig, for_each, running, until
from bench.suite import Suite, announce
from bench.workload import GPUS_PER_NODE, Job, pod_manifest, uniform_fleet
from moorage.dialects import native
from moorage.dialects.objects import Node, Pod
from moorage.kube.client import connect
from moorage.kube.informer import Informer
from moorage.kube.resources import NODES, PODS
from moorage.model.errors import MoorageError
from moorage.sandbox.binaries import Binaries, find_binaries
from moorage.sandbox.control_plane import ControlPlane
from moorage.sandbox.crds import install_crds
from moorage.sandbox.fleet import RACK, node_manifest
from moorage.sandbox.processes import LOOPBACK, free_port
from moorage.sandbox.sandbox import scheduler_leads

SECONDS = Target("<=", 1)

_MEMBERS = 2
_FAULTS = GPUS_PER_NODE - _MEMBERS  # Each uses up a device. The brake's default floor allows this many.
_NODE = _RACK = "ailing"
_MACHINE, _CODE = "h100", "Xid-48"
_QUIET_SECONDS = 2
_STALL_SECONDS = 30


class _Round(Struct):
    evictions: list[float] = []
    binds: list[float] = []
    faults: list[str] = []  # From the audit.


def run(suite: Suite) -> Findings:
    binaries, rounds = find_binaries(suite.binaries), []
    for number in range(1, suite.rounds + 1):
        announce(f"healing, round {number} of {suite.rounds}")
        rounds.append(uvloop.run(_run_round(binaries, suite.sizes.nodes)))
    paths = {
        "fault to eviction": [seconds for each in rounds for seconds in each.evictions],
        "replacement's creation to its binding": [seconds for each in rounds for seconds in each.binds],
    }
    figures = [
        Figure(f"{path}: {name}", summary(times), "s", SECONDS)
        for path, times in paths.items()
        for name, summary in (("median", statistics.median), ("worst", max))
    ]
    notes = [
        f"{_FAULTS} faults ({_CODE}) a round, each on the device of one member of a gang of {_MEMBERS}, on one node of "
        f"{suite.sizes.nodes:,}; rounds: {suite.rounds}. Each comes after {_QUIET_SECONDS} quiet seconds, but for the "
        "last: it follows a repair at once, and so meets the pause that an agent keeps between writes.",
        "The API server, the scheduler with its default brake, and that node's agent are real processes. The driver is "
        "simulated, and looks for faults in a file every 50 ms, which is on the clock. A stand-in kubelet only "
        "takes up the plugin: no container runs and nothing is reset. The other nodes are empty and have no agent.",
        "The clocks stop when a watch shows the pod terminating, or bound. The benchmark plays the pod's owner, and "
        "creates the replacement while the evicted pod still stands.",
    ]
    return Findings(figures=figures, notes=notes, faults=[fault for each in rounds for fault in each.faults])


async def _run_round(binaries: Binaries, nodes: int) -> _Round:
    with tempfile.TemporaryDirectory(prefix="bench-") as directory:  # Short enough for a socket's path.
        root = Path(directory)
        async with (
            taking_up_plugins(root),
            ControlPlane(binaries, controllers=False) as plane,
            connect(plane.kubeconfig) as client,
        ):
            rig = Rig(binaries, plane, client)
            await _prepare(rig, root, nodes)
            members = _Members(rig)
            async with running(members.informer.run()):
                await members.informer.synced.wait()
                return await _measure(members, root)


async def _prepare(rig: Rig, root: Path, nodes: int) -> None:
    first, *others = uniform_fleet(nodes)
    ailing: Any = node_manifest(replace(first, name=_NODE, labels={RACK: _RACK}))
    ailing["metadata"]["annotations"] = {}  # Its agent writes them.
    await install_crds(rig.client)
    await for_each([ailing, *map(node_manifest, others)], lambda node: rig.client.create(NODES, node))

    (root / "dev").mkdir()
    for name in ("nvidiactl", "nvidia-uvm", *(f"nvidia{index}" for index in range(GPUS_PER_NODE))):
        (root / "dev" / name).touch()
    (root / "agent.yaml").write_text("handoff: cdi\n")
    _describe(root, [])
    flags = {
        "--node-name": _NODE,
        "--config": root / "agent.yaml",
        "--simulate": root / "devices.yaml",
        "--dev-dir": root / "dev",
        "--state-dir": root / "state",
        "--plugin-dir": root,
        "--cdi-dir": root / "cdi",
        "--listen": f"{LOOPBACK}:{free_port()}",
    }
    moorage, access = (sys.executable, "-m", "moorage"), f"--kubeconfig={rig.plane.kubeconfig}"
    rig.start("agent", [*moorage, "agent", access, *(f"{flag}={value}" for flag, value in flags.items())])
    address = f"{LOOPBACK}:{free_port()}"
    rig.start("moorage", [*moorage, "scheduler", access, "--listen", address])

    async def devices_are_open() -> bool:
        node = await rig.client.get(NODES, _NODE, type=Node)
        inventory = node.metadata.annotations.get(native.INVENTORY)
        return bool(inventory) and not any(each.get("closed") for each in json.loads(inventory or "")["devices"])

    await until(rig, "the scheduler did not lead", lambda: scheduler_leads(f"http://{address}"))
    await until(rig, "the agent did not open its devices", devices_are_open)


def _describe(root: Path, faulty: list[str]) -> None:
    faults = [{"device": device, "code": _CODE, "once": True} for device in faulty]
    (root / "draft").write_text(json.dumps({"machine": _MACHINE, "faults": faults}))
    (root / "draft").replace(root / "devices.yaml")


class _Members:
    """Plays the gang's owner, and notes when a watch first shows each member bound, and terminating."""

    def __init__(self, rig: Rig) -> None:
        self.devices: dict[str, str] = {}
        self.bound: dict[str, float] = {}
        self.evicted: dict[str, float] = {}
        self.informer = Informer(
            rig.client,
            PODS,
            Pod,
            on_change=self._note,
            on_unreadable=lambda *_: None,  # The wait for it fails.
            on_delete=lambda _ref: None,
        )
        self._rig = rig
        self._news = asyncio.Event()

    async def create(self, name: str) -> None:
        pod = pod_manifest(Job(name))
        pod["metadata"]["labels"] = {"moorage.dev/gang": "train"}
        pod["metadata"]["annotations"] = {
            "moorage.dev/gang-size": str(_MEMBERS),
            "moorage.dev/topology": f"{RACK}=STRICT_PACK",
        }
        pod["spec"]["nodeSelector"] = {RACK: _RACK}
        await self._rig.client.create(PODS, pod)

    async def time_of(self, name: str, times: dict[str, float], what: str) -> float:
        try:
            async with asyncio.timeout(_STALL_SECONDS):
                while name not in times:
                    self._news.clear()
                    await self._news.wait()
        except TimeoutError:
            self._rig.plane.processes.check()
            raise MoorageError(f"{name} was not {what} in {_STALL_SECONDS} seconds.") from None
        return times[name]

    def _note(self, pod: Pod) -> None:
        name, now = pod.metadata.name, time.monotonic()
        if pod.spec.node_name:
            self.bound.setdefault(name, now)
            self.devices[name] = json.loads(pod.metadata.annotations[native.GRANT])["containers"]["main"][0]["id"]
        if pod.metadata.deletion_timestamp:
            self.evicted.setdefault(name, now)
        self._news.set()


async def _measure(members: _Members, root: Path) -> _Round:
    names = [f"member-{number}" for number in range(_MEMBERS + _FAULTS)]
    await for_each(names[:_MEMBERS], members.create)
    for name in names[:_MEMBERS]:
        await members.time_of(name, members.bound, "bound")
    result, faulty = _Round(), list[str]()
    for victim, replacement in zip(names, names[_MEMBERS:], strict=False):
        if replacement != names[-1]:
            await asyncio.sleep(_QUIET_SECONDS)
        if victim in members.evicted:
            result.faults.append(f"{victim} was evicted before its device had a fault")
        faulty.append(members.devices[victim])
        injected = time.monotonic()
        _describe(root, faulty)
        result.evictions.append(await members.time_of(victim, members.evicted, "evicted") - injected)
        created = time.monotonic()
        await members.create(replacement)
        result.binds.append(await members.time_of(replacement, members.bound, "bound") - created)
    if len(set(members.devices.values())) < len(names):
        result.faults.append(f"a faulty or occupied device was granted: {members.devices}")
    result.faults += [f"{name} was evicted from a good device" for name in names[_FAULTS:] if name in members.evicted]
    return result
