"""Tells a pod that the watch has yet to show from one that is in no instance."""

import asyncio
from collections import OrderedDict
from http import HTTPStatus

from moorage.assembler.refusals import Refusal
from moorage.dialects import objects
from moorage.dialects.instances import keys
from moorage.dialects.instances.members import instance_name
from moorage.kube.client import Client
from moorage.kube.errors import KubeError, NotFound
from moorage.kube.resources import PODS, Ref

_READS_AT_ONCE = 8
_REMEMBERED_SECONDS, _MOST_REMEMBERED = 5, 16_384
_UNSEEN = HTTPStatus.SERVICE_UNAVAILABLE, "The assembler has not seen this pod yet."


class Outsiders:
    def __init__(self, client: Client) -> None:
        self._client = client
        self._turns = asyncio.Semaphore(_READS_AT_ONCE)
        self._answers: OrderedDict[Ref, tuple[float, tuple[HTTPStatus, str]]] = OrderedDict()

    async def refusal_for(self, pod: Ref) -> Refusal:
        now = self._client.clock.monotonic()
        if (known := self._answers.get(pod)) and now < known[0]:
            return Refusal(*known[1])
        if self._turns.locked():
            return Refusal(*_UNSEEN)
        async with self._turns:
            answer = await self._look(pod)
        self._answers[pod] = now + _REMEMBERED_SECONDS, answer
        if len(self._answers) > _MOST_REMEMBERED:
            self._answers.popitem(last=False)
        return Refusal(*answer)

    async def _look(self, ref: Ref) -> tuple[HTTPStatus, str]:
        gone = HTTPStatus.FORBIDDEN, f"Pod {ref.name} is gone."
        try:
            pod = await self._client.get(PODS, ref.name, type=objects.Pod, namespace=ref.namespace)
        except KubeError as error:
            return gone if isinstance(error, NotFound) else _UNSEEN
        if pod.metadata.uid != ref.uid:
            return gone
        if instance_name(pod.metadata) is None:
            return HTTPStatus.FORBIDDEN, f"Pod {ref.name} is in no instance. Give it the label {keys.INSTANCE}."
        return _UNSEEN
