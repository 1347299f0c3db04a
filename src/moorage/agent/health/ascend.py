"""Keeps the ConfigMap from which Ascend's tools read a node's health."""

import asyncio
import logging
from collections.abc import Container

from moorage.agent.ascend import health_records
from moorage.drivers.protocol import Survey
from moorage.kube.client import Client
from moorage.kube.errors import KubeError, NotFound
from moorage.kube.resources import CONFIG_MAPS
from moorage.model.health import Report

log = logging.getLogger(__name__)

_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 0.5, 60


class DeviceInfo:
    def __init__(self, client: Client, node: str) -> None:
        self._client = client
        self._name = health_records.DEVICE_INFO_PREFIX + node
        self._wanted: tuple[Survey, Report, Container[str]] | None = None
        self._written: dict[str, str] = {}
        self._has_work = asyncio.Event()

    def want(self, wanted: tuple[Survey, Report, Container[str]] | None) -> None:
        """The last are the busy devices. None stops the writes."""
        if wanted != self._wanted:
            self._wanted = wanted
            self._has_work.set()

    async def run(self) -> None:
        clock, pause = self._client.clock, _PAUSE_SECONDS
        while True:
            await self._has_work.wait()
            self._has_work.clear()
            # Compared at one fixed time, since the check code covers the time.
            if not self._wanted or (timeless := health_records.device_info(*self._wanted, 0)) == self._written:
                continue
            try:
                await self._write(health_records.device_info(*self._wanted, clock.now().timestamp()))
                self._written, pause = timeless, _PAUSE_SECONDS
            except KubeError as error:
                log.warning("cannot write the ConfigMap %s: %s", self._name, error)
                self._written, pause = {}, min(2 * pause, _LONGEST_PAUSE_SECONDS)
                self._has_work.set()
            await clock.sleep(pause)

    async def _write(self, data: dict[str, str]) -> None:
        namespace = health_records.DEVICE_INFO_NAMESPACE
        body = {"metadata": {"name": self._name, "labels": health_records.DEVICE_INFO_LABELS}, "data": data}
        try:
            await self._client.patch(CONFIG_MAPS, self._name, body, namespace=namespace)
        except NotFound:
            await self._client.create(CONFIG_MAPS, body, namespace=namespace)
