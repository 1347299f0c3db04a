"""The Lease by which this process shows that its placement groups are still wanted."""

import asyncio
import logging
import os
import secrets
import socket
from contextlib import suppress

from moorage.dialects.gang_objects import CREATOR_LABEL
from moorage.kube.client import Client
from moorage.kube.errors import Conflict, KubeError, NotFound
from moorage.kube.resources import LEASES

log = logging.getLogger(__name__)

LEASE_SECONDS = 20
RENEW_SECONDS = 5.0
RETRY_SECONDS = 1.0


class CreatorLease:
    def __init__(self, client: Client, namespace: str) -> None:
        self.name = f"moorage-creator-{secrets.token_hex(8)}"
        self._client = client
        self._namespace = namespace
        self._starting = asyncio.Lock()
        self._renewing: asyncio.Task[None] | None = None

    @property
    def held(self) -> bool:
        return self._renewing is not None

    async def hold(self) -> None:
        """Return once it exists. It is renewed from then on."""
        async with self._starting:
            if self._renewing is None:
                await self._create()
                self._renewing = asyncio.create_task(self._keep())

    async def release(self) -> None:
        if self._renewing:
            self._renewing.cancel()
            self._renewing = None
            with suppress(NotFound):
                await self._client.delete(LEASES, self.name, namespace=self._namespace)

    async def _keep(self) -> None:
        clock, problem = self._client.clock, ""
        while True:
            await clock.sleep(RETRY_SECONDS if problem else RENEW_SECONDS)
            try:
                async with clock.timeout(LEASE_SECONDS / 4):  # One hung request must not use up the whole Lease.
                    await self._renew()
            except (KubeError, TimeoutError) as error:
                previous, problem = problem, str(error) or "the API server did not answer."
                if problem != previous:
                    log.warning("cannot renew the Lease %s, so its placement groups may end: %s", self.name, problem)
            else:
                problem = ""

    async def _renew(self) -> None:
        try:
            await self._client.patch(LEASES, self.name, {"spec": {"renewTime": self._now()}}, namespace=self._namespace)
        except NotFound:
            await self._create()

    async def _create(self) -> None:
        body = {
            "apiVersion": "coordination.k8s.io/v1",
            "kind": "Lease",
            "metadata": {"name": self.name, "labels": {CREATOR_LABEL: self.name}},
            "spec": {
                "holderIdentity": f"{socket.gethostname()}_{os.getpid()}",
                "leaseDurationSeconds": LEASE_SECONDS,
                "renewTime": self._now(),
            },
        }
        try:
            await self._client.create(LEASES, body, namespace=self._namespace)
        except Conflict:  # An earlier attempt was applied, though its answer was lost.
            await self._renew()

    def _now(self) -> str:
        return self._client.clock.now().strftime("%Y-%m-%dT%H:%M:%S.%fZ")
