"""What a scheduler's users would notice while it is busy: its Lease, its webhook, and the wait of a small pod."""

import asyncio
import contextlib
import itertools
import ssl
import sys
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from pathlib import Path
from typing import Any

import aiohttp
from msgspec import Struct

from bench import machine
from bench.rig import Identity, Rig, running, until
from bench.workload import Job, pod_manifest
from moorage.dialects.admission.configuration import PATH
from moorage.kube.informer import Informer
from moorage.kube.resources import LEASES, PODS, Resource
from moorage.model.errors import MoorageError
from moorage.sandbox.processes import LOOPBACK, free_port
from moorage.sandbox.tasks import run_together
from moorage.scheduler.settings import Settings

SMALL_POD_SECONDS, REVIEW_SECONDS = 0.1, 0.02  # The pause after each.
_TIMED = "bench.moorage.dev/timed"
_LONGEST_WAIT_SECONDS = 180


class Replica:
    """A `moorage scheduler` process that serves the webhook too."""

    def __init__(self, rig: Rig, name: str) -> None:
        self.name = name
        self.probes, self.webhook = (f"{LOOPBACK}:{free_port()}" for _ in range(2))
        self._rig = rig

    def start(self, kubeconfig: Path) -> None:
        files = self._rig.plane.credentials
        flags: list[str | Path] = [
            "--kubeconfig",
            kubeconfig,
            "--listen",
            self.probes,
            "--webhook-listen",
            self.webhook,
        ]
        flags += ["--tls-cert-file", files.serving_certificate_file, "--tls-key-file", files.serving_key_file]
        self._rig.start(self.name, [sys.executable, "-m", "moorage", "scheduler", *flags])

    def usage(self) -> machine.Usage:
        return machine.usage(self._rig.plane.processes[self.name].pid)

    async def get(self, path: str) -> bytes:
        """Empty unless the answer is a good one."""
        try:
            async with aiohttp.request("GET", f"http://{self.probes}{path}") as reply:
                return await reply.read() if reply.ok else b""
        except aiohttp.ClientError:
            return b""

    async def until(self, path: str) -> None:
        await until(self._rig, f"{self.name} did not answer {path}", lambda: self.get(path))


class Strain(Struct, frozen=True, kw_only=True):
    """How long something took, and the worst that was seen meanwhile. All in seconds."""

    took: float
    renewal_gap: float
    webhook: float
    small_pod: float


class Probes:
    def __init__(self, rig: Rig) -> None:
        self.jobs: list[Job] = []  # All that were submitted.
        self._rig = rig
        self._renewals: list[float] = []
        self._bound_at: dict[str, float] = {}

    @contextlib.asynccontextmanager
    async def watching(self) -> AsyncIterator[None]:
        settings = Settings()
        lease = self._informer(
            LEASES,
            lambda _lease: self._renewals.append(time.monotonic()),
            namespace=settings.lease_namespace,
            field_selector=f"metadata.name={settings.lease_name}",
        )
        pods = self._informer(PODS, self._note_binding, label_selector=_TIMED, field_selector="spec.nodeName!=")
        async with running(lease.run()), running(pods.run()):
            await lease.synced.wait()
            await pods.synced.wait()
            yield

    async def submit(self, job: Job, manifest: dict[str, Any]) -> None:
        self.jobs.append(job)
        manifest["metadata"].setdefault("labels", {})[_TIMED] = "true"
        await self._rig.client.create(PODS, manifest)

    async def submit_small_pod(self) -> Job:
        job = Job(f"small-{len(self.jobs):05}", memory_mib=1024, cores=1)
        await self.submit(job, pod_manifest(job))
        return job

    async def binding(self, job: Job) -> float:
        """When the watch showed it bound."""
        await self._soon(f"{job.name} was not bound", lambda: job.name in self._bound_at)
        return self._bound_at[job.name]

    async def next_renewal(self) -> None:
        seen = len(self._renewals)
        await self._soon("the Lease was not renewed", lambda: len(self._renewals) > seen)

    async def during(self, leader: Replica, work: Callable[[], Awaitable[None]]) -> Strain:
        """The probes run from the renewal before the work to the renewal after it."""
        reviews: list[float] = []
        submitted: dict[Job, float] = {}
        done, took = asyncio.Event(), 0.0

        async def time_work() -> None:
            nonlocal took
            began = time.monotonic()
            await work()
            took = time.monotonic() - began
            await self.next_renewal()
            done.set()

        async def submit_small_pods() -> None:
            while not done.is_set():
                began = time.monotonic()
                submitted[await self.submit_small_pod()] = began
                await asyncio.sleep(SMALL_POD_SECONDS)

        await self.next_renewal()
        del self._renewals[:-1]
        await run_together([time_work(), submit_small_pods(), self._review(leader, reviews, done)])
        return Strain(
            took=took,
            renewal_gap=max(later - earlier for earlier, later in itertools.pairwise(self._renewals)),
            webhook=max(reviews),
            small_pod=max([await self.binding(job) - began for job, began in submitted.items()]),
        )

    async def _review(self, leader: Replica, seconds: list[float], done: asyncio.Event) -> None:
        pod = {"apiVersion": "v1", "kind": "Pod"} | pod_manifest(Job("reviewed", memory_mib=1024))
        request = {"uid": "1", "kind": {"kind": "Pod"}, "operation": "CREATE", "namespace": "default", "object": pod}
        review = {"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "request": request}
        trust = ssl.create_default_context(cafile=self._rig.plane.credentials.ca_file)
        async with aiohttp.ClientSession() as http:
            while not done.is_set():
                began = time.monotonic()
                async with http.post(f"https://{leader.webhook}{PATH}", json=review, ssl=trust) as reply:
                    if not reply.ok or not (await reply.json())["response"]["allowed"]:
                        raise MoorageError(f"the webhook did not admit a pod: {await reply.text()}")
                seconds.append(time.monotonic() - began)
                await asyncio.sleep(REVIEW_SECONDS)

    async def _soon(self, failure: str, condition: Callable[[], bool]) -> None:
        deadline = time.monotonic() + _LONGEST_WAIT_SECONDS
        while not condition():
            self._rig.plane.processes.check()
            if time.monotonic() > deadline:
                raise MoorageError(f"{failure} in {_LONGEST_WAIT_SECONDS} seconds.")
            await asyncio.sleep(0.005)

    def _note_binding(self, pod: Identity) -> None:
        self._bound_at.setdefault(pod.metadata.name, time.monotonic())

    def _informer(
        self,
        resource: Resource,
        on_change: Callable[[Identity], None],
        *,
        field_selector: str,
        label_selector: str = "",
        namespace: str | None = None,
    ) -> Informer[Identity]:
        return Informer(
            self._rig.client,
            resource,
            Identity,
            on_change=on_change,
            on_delete=lambda _ref: None,
            on_unreadable=lambda _ref, _raw, _error: None,
            namespace=namespace,
            label_selector=label_selector,
            field_selector=field_selector,
        )
