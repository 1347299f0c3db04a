"""Launchers with no engines. Each checks in with the real assembler, using its pod's own token."""

import asyncio
import itertools
import json
import time
from collections.abc import Sequence
from http import HTTPStatus

import aiohttp
import msgspec

from chaos.auditor.objects import Metadata
from chaos.auditor.safety import Auditor
from chaos.workload import ACCOUNT, ACCOUNTS
from moorage.dialects.instances import keys
from moorage.kube.client import Client
from moorage.kube.errors import KubeError
from moorage.model.orders import Action, Activity, Order, Report

_RETRY_SECONDS = 0.5
_TIMEOUT = aiohttp.ClientTimeout(total=8)  # Longer than the assembler holds an answer back.
_TOKEN_SECONDS = 7 * 24 * 3600


class Members:
    def __init__(
        self, client: Client, http: aiohttp.ClientSession, assemblers: Sequence[str], auditor: Auditor
    ) -> None:
        self.served_since = 0.0  # When the latest check-in that has been answered was sent.
        self._client = client
        self._http = http
        self._assemblers = assemblers
        self._auditor = auditor

    async def run(self) -> None:
        """Keep a launcher in each running pod of an instance."""
        launchers: dict[str, asyncio.Task[None]] = {}
        async with asyncio.TaskGroup() as tasks:
            while True:
                running = {
                    uid: pod.metadata
                    for uid, pod in self._auditor.books.pods.items()
                    if keys.INSTANCE in pod.metadata.labels and pod.status.phase == "Running"
                }
                for uid in launchers.keys() - running.keys():
                    launchers.pop(uid).cancel()
                for uid in running.keys() - launchers.keys():
                    launchers[uid] = tasks.create_task(self._launch(running[uid]))
                await asyncio.sleep(_RETRY_SECONDS)

    async def _launch(self, pod: Metadata) -> None:
        token, replicas = await self._token(pod), itertools.cycle(self._assemblers)
        replica, activity, run, known = next(replicas), Activity.IDLE, "", ""
        for sequence in itertools.count():
            report = Report(launcher=pod.uid, sequence=sequence, activity=activity, run=run, known=known)
            if (order := await self._check_in(replica, token, report)) is None:
                replica = next(replicas)
                await asyncio.sleep(_RETRY_SECONDS)
                continue
            known = order.tag
            if order.action is not Action.RUN:
                activity = Activity.IDLE
            elif order.start:
                self._auditor.see_start(order.start.run, order.start.node_rank, f"{pod.name} ({pod.uid})")
                activity, run = Activity.READY, order.start.run

    async def _check_in(self, replica: str, token: str, report: Report) -> Order | None:
        sent, headers, body = time.monotonic(), {"Authorization": f"Bearer {token}"}, msgspec.json.encode(report)
        try:
            async with self._http.post(
                f"{replica}/v1/check-in", data=body, headers=headers, timeout=_TIMEOUT
            ) as answer:
                if answer.status != HTTPStatus.OK:
                    return None
                order = msgspec.json.decode(await answer.read(), type=Order)
        except (aiohttp.ClientError, OSError):
            return None
        self.served_since = max(self.served_since, sent)
        return order

    async def _token(self, pod: Metadata) -> str:
        wish = {
            "audiences": [keys.TOKEN_AUDIENCE],
            "expirationSeconds": _TOKEN_SECONDS,
            "boundObjectRef": {"apiVersion": "v1", "kind": "Pod", "name": pod.name, "uid": pod.uid},
        }
        while True:
            try:
                answer = await self._client.post(ACCOUNTS, ACCOUNT, "token", {"spec": wish})
            except KubeError:
                await asyncio.sleep(_RETRY_SECONDS)
            else:
                return str(json.loads(answer)["status"]["token"])
