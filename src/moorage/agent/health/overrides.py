"""Follows the fault policy's ConfigMap, and remembers the last good one across restarts."""

import asyncio
import logging
from collections.abc import Callable
from pathlib import Path

from moorage.agent.state import StateFile
from moorage.dialects import objects
from moorage.dialects.fault_policy import read_policy
from moorage.health.policy import BUILT_IN
from moorage.kube.client import Client
from moorage.kube.informer import Informer
from moorage.kube.resources import CONFIG_MAPS
from moorage.model.errors import InvalidInput

log = logging.getLogger(__name__)


class Overrides:
    def __init__(self, client: Client, file: Path, on_change: Callable[[], None]) -> None:
        self.policy, self.problem = BUILT_IN, ""
        self._client = client
        self._on_change = on_change
        self._file = StateFile(file, dict[str, str])
        self._data = self._file.load() or {}
        self._source = ""
        self._moved = asyncio.Event()
        try:
            self.policy = read_policy(self._data)
        except InvalidInput as error:
            log.warning("the built-in fault policy applies, as %s cannot be used: %s", file, error)

    def follow(self, source: str) -> None:
        """`source` is NAMESPACE/NAME."""
        if source != self._source:
            self._source = source
            self._moved.set()

    def save(self) -> None:
        self._file.save(self._data)

    async def run(self) -> None:
        await self._moved.wait()
        while True:
            self._moved.clear()
            async with asyncio.TaskGroup() as tasks:
                watching = tasks.create_task(self._informer().run())
                await self._moved.wait()
                watching.cancel()

    def _informer(self) -> Informer[objects.ConfigMap]:
        """Not optional: a watch that is forbidden must not pass for a ConfigMap that was deleted."""
        namespace, _, name = self._source.partition("/")
        exists = False

        def see(config_map: objects.ConfigMap) -> None:
            nonlocal exists
            exists = True
            self._take(config_map.data)

        def see_unreadable(error: str) -> None:
            nonlocal exists
            exists = True
            self._refuse(error)

        return Informer(
            self._client,
            CONFIG_MAPS,
            type=objects.ConfigMap,
            on_change=see,
            on_delete=lambda _ref: self._take({}),
            on_unreadable=lambda _ref, _raw, error: see_unreadable(error),
            on_listed=lambda _available: None if exists else self._take({}),
            namespace=namespace,
            field_selector=f"metadata.name={name}",
        )

    def _take(self, data: dict[str, str]) -> None:
        try:
            self.policy, self._data, self.problem = read_policy(data), data, ""
        except InvalidInput as error:
            self._refuse(str(error))
        else:
            self._on_change()

    def _refuse(self, why: str) -> None:
        self.problem = f"cannot use the fault policy {self._source}: {why.rstrip('.')}. The last good policy stays"
        self._on_change()
