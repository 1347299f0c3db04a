"""A connection to the API server that meets the run's weather."""

import asyncio
import contextvars

from moorage.kube.errors import Unreachable
from moorage.kube.transport import HttpResponse
from tests.simulation.weather import LONGEST_REQUEST_DELAY_SECONDS
from tests.support.fake_api import FakeTransport

_LONGEST_LAG_SECONDS = 20  # Of answers and watch events, which no guarantee depends on.


class StormyWire(FakeTransport):
    def __init__(self, run, name):
        super().__init__(run.api, name)
        self._run, self._weather = run, run.weather
        self._loop = asyncio.get_running_loop()
        self._network = contextvars.Context()  # What is on its way belongs to no process, so no pause stops it.
        self.faulted_at = {}  # By path: when a request last met a fault or a partition.

    async def send(self, request):
        if self._partition:
            self._note_fault(request)
        await self._enter()
        fault, answer = self._draw(request), self._loop.create_future()
        if request.method != "GET" and "/leases" not in request.path:
            self._run.wrote(self.name, request)
        delay = self._weather.latency
        if fault in ("delayed request", "late request"):
            delay = self._weather.seconds(LONGEST_REQUEST_DELAY_SECONDS)
        self._loop.call_later(delay, self._land, request, fault, answer, context=self._network)
        if fault == "late request" or (response := await answer) is None or self._partition:
            self._note_fault(request)
            raise Unreachable(f"no answer from the API server at {self.server}: connection reset")
        return response

    def _land(self, request, fault, answer):
        response = None
        if fault not in ("lost request", "409", "429", "500"):
            is_event = request.path.endswith("/events")  # Nothing reads those, so they are not stored.
            response = HttpResponse(201, request.body) if is_event else self.api._handle(request, self.name)
        if fault == "lost answer":
            response = None
        elif fault[:3].isdecimal():
            response = _refusal(int(fault[:3]))
        if fault == "delayed answer":
            self._loop.call_later(self._weather.seconds(_LONGEST_LAG_SECONDS), _deliver, answer, response)
        else:
            _deliver(answer, response)

    def _draw(self, request):
        fault = self._weather.draw(self._weather.wire_faults)
        # Only an update can lose a race inside the server. To a deletion, 409 says that the object is another.
        if not fault or (fault == "409" and request.method in ("GET", "DELETE")):
            return ""
        self._run.count(f"fault: {fault}", f"{self.name} {request.method} {request.path}")
        self._note_fault(request)
        return fault

    def _note_fault(self, request):
        self.faulted_at[request.path] = self._run.clock.monotonic()

    async def _enter(self):
        """What is sent into a partition never arrives, however long its sender is kept waiting."""
        if self._partition:
            while self._partition == "hang":
                await self.api._news()
            await asyncio.sleep(self._weather.latency)
            raise Unreachable(f"cannot reach the API server at {self.server}: the network is partitioned")

    async def _arrive(self, request):
        """Only watches come this way."""
        await self._enter()
        fault = self._weather.draw(self._weather.wire_faults)
        return _refusal(int(fault)) if fault in ("429", "500") else None

    async def _cross(self):
        """Before a watch looks for events."""
        if self._partition:
            await super()._cross()
        if fault := self._weather.draw(self._weather.watch_faults):
            self._run.count(f"fault: {fault}", self.name)
            if fault == "dropped watch":
                raise Unreachable(f"no answer from the API server at {self.server}: the watch was reset")
            await asyncio.sleep(self._weather.seconds(_LONGEST_LAG_SECONDS))


def _deliver(answer, response):
    if not answer.done():
        answer.set_result(response)


def _refusal(status):
    reason = {409: "Conflict", 429: "TooManyRequests", 500: "InternalError"}[status]
    body = f'{{"kind":"Status","status":"Failure","code":{status},"reason":"{reason}","message":"a simulated fault"}}'
    return HttpResponse(status, body.encode(), "1" if status == 429 else "")
