"""How soon the last member's check-in gives every member its start order, and what a steady instance writes."""

import asyncio
import itertools
import json
import statistics
import sys
import time
from collections import Counter
from typing import Any

import aiohttp
import msgspec
import uvloop
from msgspec import Struct

from bench.findings import Figure, Findings, Target
from bench.rig import Rig, for_each, running, until
from bench.suite import Sizes, Suite, announce
from bench.workload import Job, pod_manifest
from bench.writes import count_writes
from moorage.dialects.instances import keys
from moorage.dialects.instances.objects import KIND, Instance, read_status
from moorage.dialects.instances.routes import is_ready
from moorage.dialects.objects import API_VERSION, Pod
from moorage.kube.client import connect
from moorage.kube.resources import INSTANCES, PODS, Resource
from moorage.model.errors import MoorageError
from moorage.model.instances import InstanceStatus, Phase
from moorage.model.orders import Activity, Order, Report, Start
from moorage.sandbox.binaries import Binaries, find_binaries
from moorage.sandbox.control_plane import ControlPlane
from moorage.sandbox.crds import install_crds
from moorage.sandbox.processes import LOOPBACK, free_port
from moorage.sandbox.sandbox import scheduler_leads
from moorage.sandbox.tasks import run_together

SECONDS = Target("<=", 1)

_ACCOUNTS = Resource("", "v1", "serviceaccounts", namespaced=True)
_ACCOUNT = "bench"
_SHARES = (8, 4, 2, 1)  # The sizes are the largest divided by these.
_RETRY_SECONDS = 0.2
_STALL_SECONDS = 120


class _Round(Struct):
    seconds: dict[int, float] = {}  # By the number of members.
    steady_writes: Counter[str] = msgspec.field(default_factory=Counter)
    faults: list[str] = []


def run(suite: Suite) -> Findings:
    binaries, rounds = find_binaries(suite.binaries), []
    for number in range(1, suite.rounds + 1):
        announce(f"assembly, round {number} of {suite.rounds}")
        rounds.append(uvloop.run(_run_round(binaries, suite.sizes)))
    times = {size: statistics.median(each.seconds[size] for each in rounds) for size in rounds[0].seconds}
    least, most = min(times), max(times)
    writes = sum((each.steady_writes for each in rounds), Counter[str]())
    figures = [
        *(
            Figure(f"last check-in to last start order, {size:,} members", took, "s", SECONDS if size == most else None)
            for size, took in times.items()
        ),
        Figure(
            f"its growth from {least:,} to {most:,} members",
            times[most] / times[least],
            "times",
            Target("<=", most / least, "the members' own growth"),
        ),
        Figure(f"API writes in {suite.sizes.steady_seconds} steady seconds", writes.total(), "writes", Target("<=", 0)),
    ]
    notes = [
        "The API server and the assembler, with its default settings, are real processes. The members are simulated "
        "in the benchmark's process, each with a pod, a real pod-bound token and a connection of its own, without TLS.",
        "All members but one are waiting when the clock starts. It covers the last one's token review, the status "
        "write and every answer. Writes are the API server's own count with all members Running, without Leases.",
        *(f"A steady write: {kind}, {count} times." for kind, count in writes.items()),
    ]
    return Findings(figures=figures, notes=notes, faults=[fault for each in rounds for fault in each.faults])


class _Member:
    """A launcher with no engine."""

    def __init__(self, http: aiohttp.ClientSession, token: str, may_be_ready: asyncio.Event) -> None:
        self.start: Start | None = None
        self.started_at = 0.0
        self.heard = False
        self._http = http
        self._headers = {"Authorization": f"Bearer {token}"}
        self._may_be_ready = may_be_ready

    async def run(self) -> None:
        known = ""
        for sequence in itertools.count():
            activity, run = (Activity.READY, self.start.run) if self.start else (Activity.IDLE, "")
            report = Report(launcher="0123456789abcdef", sequence=sequence, activity=activity, run=run, known=known)
            async with self._http.post("/v1/check-in", data=msgspec.json.encode(report), headers=self._headers) as got:
                body = await got.read()
            if got.status != 200:
                await asyncio.sleep(_RETRY_SECONDS)
                continue
            order = msgspec.json.decode(body, type=Order)
            self.heard, known = True, order.tag
            if order.start and not self.start:
                self.start, self.started_at = order.start, time.monotonic()
                await self._may_be_ready.wait()  # Real engines take longer to load than orders take to arrive.


async def _run_round(binaries: Binaries, sizes: Sizes) -> _Round:
    address, result = f"{LOOPBACK}:{free_port()}", _Round()
    async with (
        ControlPlane(binaries, controllers=False) as plane,
        connect(plane.kubeconfig) as client,
        aiohttp.ClientSession(f"http://{address}", connector=aiohttp.TCPConnector(limit=0)) as http,
    ):
        rig = Rig(binaries, plane, client)
        await install_crds(client)
        await client.create(_ACCOUNTS, {"metadata": {"name": _ACCOUNT}})
        flags = (f"--kubeconfig={plane.kubeconfig}", f"--listen={address}")
        rig.start("assembler", [sys.executable, "-m", "moorage", "assembler", *flags])
        await until(rig, "the assembler did not lead", lambda: scheduler_leads(f"http://{address}"))
        for size in (sizes.members // share for share in _SHARES):
            await _measure(rig, http, size, sizes.steady_seconds if size == sizes.members else 0, result)
    return result


async def _measure(rig: Rig, http: aiohttp.ClientSession, size: int, steady_seconds: int, result: _Round) -> None:
    name, may_be_ready = f"of-{size}", asyncio.Event()
    *waiting, last = members = [_Member(http, token, may_be_ready) for token in await _create(rig, name, size)]

    async def all_but_one_wait() -> bool:
        return (
            all(member.heard for member in waiting) and f"pod {name}-{size - 1} " in (await _status(rig, name)).message
        )

    async def all_started() -> bool:
        return all(member.start for member in members)

    async with running(run_together(member.run() for member in waiting)):
        await until(rig, "the members did not check in", all_but_one_wait)
        began = time.monotonic()
        async with running(last.run()):
            await until(rig, "the members did not start", all_started)
            result.seconds[size] = max(member.started_at for member in members) - began
            if [member.start and member.start.node_rank for member in members] != list(range(size)):
                result.faults.append(f"the ranks of {name} are not its pods' indexes")
            if steady_seconds:
                may_be_ready.set()
                await _watch_steady(rig, name, size, steady_seconds, result)
    await rig.client.delete(INSTANCES, name)


async def _watch_steady(rig: Rig, name: str, size: int, seconds: int, result: _Round) -> None:
    deadline = time.monotonic() + _STALL_SECONDS
    while sum(map(is_ready, await rig.client.list(PODS, type=Pod, label_selector=keys.SERVING))) < size:
        if time.monotonic() > deadline:
            raise MoorageError(f"the pods of {name} were not routed to in {_STALL_SECONDS} seconds.")
        await asyncio.sleep(1)
    before = await count_writes(rig.plane)
    await asyncio.sleep(seconds)
    writes = await count_writes(rig.plane) - before
    result.steady_writes.update({kind: count for kind, count in writes.items() if not kind.endswith(" leases")})
    if ((status := await _status(rig, name)).phase, status.restarts) != (Phase.RUNNING, 0):
        result.faults.append(f"{name} is {status.phase} after {status.restarts} restarts: {status.last_failure}")


async def _create(rig: Rig, name: str, size: int) -> list[str]:
    """The Instance and its running pods. Returns their tokens, by index."""
    spec = {"model": "bench", "pods": size, "parallel": {"data": size}}
    await rig.client.create(
        INSTANCES, {"apiVersion": API_VERSION, "kind": KIND, "metadata": {"name": name}, "spec": spec}
    )
    tokens = [""] * size

    async def create(index: int) -> None:
        pod: Any = pod_manifest(Job(pod_name := f"{name}-{index}"))
        pod["metadata"]["labels"] = {keys.INSTANCE: name, "moorage.dev/rank": str(index)}
        pod["spec"] |= {"nodeName": f"node-{index}", "serviceAccountName": _ACCOUNT}
        await rig.client.create(PODS, pod)
        status = {"phase": "Running", "podIP": f"2001:db8::{index + 1:x}"}
        await rig.client.patch(PODS, pod_name, {"status": status}, subresource="status")
        wish = {
            "audiences": [keys.TOKEN_AUDIENCE],
            "boundObjectRef": {"apiVersion": "v1", "kind": "Pod", "name": pod_name},
        }
        tokens[index] = json.loads(await rig.client.post(_ACCOUNTS, _ACCOUNT, "token", {"spec": wish}))["status"][
            "token"
        ]

    await for_each(range(size), create)
    return tokens


async def _status(rig: Rig, name: str) -> InstanceStatus:
    return read_status(await rig.client.get(INSTANCES, name, type=Instance)) or InstanceStatus()
