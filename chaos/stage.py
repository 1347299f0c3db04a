"""The real processes: a control plane, and two replicas of each service."""

import asyncio
import base64
import ssl
import sys
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager
from enum import StrEnum
from http import HTTPStatus
from pathlib import Path

import aiohttp
import yaml
from msgspec import Struct
from prometheus_client.parser import text_string_to_metric_families
from prometheus_client.samples import Sample

from moorage.kube.client import Client, connect
from moorage.kube.errors import Conflict, KubeError, NotFound
from moorage.sandbox.binaries import Binaries
from moorage.sandbox.control_plane import ETCD_SOCKET, ControlPlane
from moorage.sandbox.processes import LOOPBACK, free_port

POLL_SECONDS = 0.25
# The API server's cache hides a compaction from its clients, so these are served straight from etcd. Their watches
# expire through compaction and nothing else. The cached resources' watches expire when the API server restarts.
UNCACHED = ("nodes", "resourcequotas")
LIST_LOG = "lists.log"

_PROBE_TIMEOUT = aiohttp.ClientTimeout(total=5)
_LIST_POLICY = {
    "apiVersion": "audit.k8s.io/v1",
    "kind": "Policy",
    "omitStages": ["RequestReceived"],
    "rules": [{"level": "Metadata", "verbs": ["list"], "resources": [{"resources": list(UNCACHED)}]}],
}
_BRAKE_OFF = ("--evict-floor=10000", "--reset-floor=10000")


class Service(StrEnum):
    SCHEDULER = "scheduler"
    ASSEMBLER = "assembler"


class Replica(Struct, frozen=True):
    name: str
    url: str


class Stage:
    def __init__(
        self, plane: ControlPlane, client: Client, http: aiohttp.ClientSession, api: aiohttp.ClientSession
    ) -> None:
        self.client = client
        self.http = http  # For the services.
        self.api = api  # For the API server, without Moorage's client.
        self.plane = plane
        self.replicas: dict[Service, list[Replica]] = {service: [] for service in Service}

    def start_services(self, scheduler_flags: Sequence[str]) -> None:
        # Two schedulers with one policy mostly choose alike, which would hide a moment in which both lead.
        for letter, policy in (("a", "priced"), ("b", "spread")):
            self._start(Service.SCHEDULER, letter, f"--policy={policy}", *_BRAKE_OFF, *scheduler_flags)
            self._start(Service.ASSEMBLER, letter)

    async def leader(self, service: Service) -> Replica:
        """Waits until there is one."""
        while True:
            for replica in self.replicas[service]:
                if await _get(self.http, f"{replica.url}/leader") is not None:
                    return replica
            await asyncio.sleep(POLL_SECONDS)

    async def leader_metrics(self) -> list[Sample]:
        """The scheduler's. Empty while none leads."""
        for replica in self.replicas[Service.SCHEDULER]:
            families = text_string_to_metric_families(await _get(self.http, f"{replica.url}/metrics") or "")
            samples = [sample for family in families for sample in family.samples]
            if any(sample.name == "moorage_leader" and sample.value for sample in samples):
                return samples
        return []

    async def until_api_is_ready(self) -> None:
        while True:
            if await _get(self.api, "/readyz") is not None:
                return
            await asyncio.sleep(POLL_SECONDS)

    async def compact(self) -> None:
        """Have etcd forget all of its history."""
        connector = aiohttp.UnixConnector(str(self.plane.directory / ETCD_SOCKET))
        async with aiohttp.ClientSession("http://localhost", connector=connector, raise_for_status=True) as etcd:
            # A write of its own, since etcd refuses to compact twice at one revision.
            async with etcd.post("/v3/kv/put", json={"key": base64.b64encode(b"/chaos").decode()}) as answer:
                revision = (await answer.json())["header"]["revision"]
            async with etcd.post("/v3/kv/compaction", json={"revision": revision, "physical": True}):
                pass

    def _start(self, service: Service, letter: str, *flags: str) -> None:
        name, address = f"{service}-{letter}", f"{LOOPBACK}:{free_port()}"
        access = (f"--kubeconfig={self.plane.kubeconfig}", f"--listen={address}")
        self.plane.processes.start(name, [sys.executable, "-m", "moorage", service, *access, *flags])
        self.replicas[service].append(Replica(name, f"http://{address}"))


@asynccontextmanager
async def staged(binaries: Binaries, logs: Path) -> AsyncIterator[Stage]:
    """However it ends, every process ends too. Their logs stay in `logs`."""
    policy = logs / "lists-policy.yaml"
    policy.write_text(yaml.safe_dump(_LIST_POLICY))
    flags = (
        "--etcd-compaction-interval=0",
        f"--watch-cache-sizes={','.join(f'{resource}#0' for resource in UNCACHED)}",
        f"--audit-policy-file={policy}",
        f"--audit-log-path={logs / LIST_LOG}",
    )
    async with ControlPlane(binaries, controllers=False, apiserver_args=flags, logs=logs) as plane:
        trust = aiohttp.TCPConnector(ssl=ssl.create_default_context(cafile=plane.credentials.ca_file))
        headers = {"Authorization": f"Bearer {plane.credentials.token}", "User-Agent": "chaos"}
        async with (
            connect(plane.kubeconfig) as client,
            aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as http,
            aiohttp.ClientSession(plane.server, connector=trust, headers=headers) as api,
        ):
            yield Stage(plane, client, http, api)


async def insist(write: Callable[[], Awaitable[object]]) -> None:
    """Repeat a creation or a deletion until it is certain to have happened."""
    while True:
        try:
            await write()
        except (Conflict, NotFound):
            return
        except KubeError:
            await asyncio.sleep(POLL_SECONDS)
        else:
            return


async def _get(http: aiohttp.ClientSession, url: str) -> str | None:
    try:
        async with http.get(url, timeout=_PROBE_TIMEOUT) as answer:
            return await answer.text() if answer.status == HTTPStatus.OK else None
    except (aiohttp.ClientError, OSError):
        return None
