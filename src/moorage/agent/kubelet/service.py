"""The calls that the kubelet makes to the device plugin of one resource."""

import asyncio
import logging
import re
from collections.abc import Callable
from typing import TypeAlias

import grpc
from msgspec import structs

from moorage.agent.handoff.route import Promise, draw_ticket
from moorage.agent.kubelet import wire
from moorage.agent.kubelet.checkpoint import ticket_variable
from moorage.agent.kubelet.desk import Desk
from moorage.agent.kubelet.wire import Message
from moorage.model.errors import MoorageError

log = logging.getLogger(__name__)

Context: TypeAlias = "grpc.aio.ServicerContext[Message, Message]"

PRE_START_SECONDS = 25.0  # The kubelet gives up after 30, and says less.

_SLOT = re.compile(r"slot-[0-9]+")


class Service:
    def __init__(self, resource: str, desk: Desk, on_watch: Callable[[], None]) -> None:
        self.resource = resource
        self.watches = 0  # How many ever began.
        self.watched = False  # The kubelet goes by its newest connection, so only the newest watch counts.
        self._desk = desk
        self._on_watch = on_watch
        self._slots = 0
        self._promiser: Callable[[str], Promise] = lambda _: Promise()
        self._resized = asyncio.Event()

    def offer(self, slots: int, promiser: Callable[[str], Promise]) -> None:
        self._promiser = promiser
        if slots != self._slots:
            self._slots = slots
            self._resized.set()
            self._resized = asyncio.Event()

    def forget_watches(self) -> None:
        if self.watched:
            self.watched = False
            self._on_watch()

    def handler(self) -> grpc.GenericRpcHandler:
        unary, stream = grpc.unary_unary_rpc_method_handler, grpc.unary_stream_rpc_method_handler
        return grpc.method_handlers_generic_handler(
            wire.DEVICE_PLUGIN,
            {
                "GetDevicePluginOptions": unary(self._options, wire.Empty.FromString, wire.serialize),
                "ListAndWatch": stream(self._list_and_watch, wire.Empty.FromString, wire.serialize),
                "Allocate": unary(self._allocate, wire.AllocateRequest.FromString, wire.serialize),
                "PreStartContainer": unary(self._pre_start, wire.SlotIds.FromString, wire.serialize),
            },
        )

    async def _options(self, request: Message, context: Context) -> Message:
        return wire.Options(pre_start_required=True)

    async def _list_and_watch(self, request: Message, context: Context) -> None:
        self.watches += 1
        number = self.watches
        try:
            while True:
                resized = self._resized
                await context.write(wire.SlotList(slots=self._listing()))
                if number == self.watches and not self.watched:
                    self.watched = True
                    self._on_watch()
                await resized.wait()
        finally:
            if number == self.watches:
                self.forget_watches()

    def _listing(self) -> list[dict[str, str]]:
        """When there are fewer than before, those in use stay: a restarted kubelet kills a pod whose slot is gone.

        Any that the new number has no room for are unhealthy, so that the kubelet does not give them out again.
        """
        held = {slot for entry in self._desk.entries() if entry.resource == self.resource for slot in entry.slots}
        ids = [f"slot-{number}" for number in range(self._slots)]
        if beyond := sorted(filter(_SLOT.fullmatch, held.difference(ids))):
            ids = beyond + sorted(ids, key=lambda slot: slot not in held)
        healthy = [{"id": slot, "health": wire.HEALTHY} for slot in ids[: self._slots]]
        return healthy + [{"id": slot, "health": wire.UNHEALTHY} for slot in ids[self._slots :] if slot in held]

    async def _allocate(self, request: Message, context: Context) -> Message:
        """It names no pod, and an error would fail the pod for good. So it only hands out tickets."""
        answers = []
        for _ in request.containers:
            ticket = draw_ticket()
            promise = self._promiser(ticket)
            env = {**promise.env, ticket_variable(self.resource): ticket}
            answers.append(wire.allocation_of(structs.replace(promise, env=env)))
        return wire.AllocateResponse(containers=answers)

    async def _pre_start(self, request: Message, context: Context) -> Message:
        try:
            async with asyncio.timeout(PRE_START_SECONDS):
                await self._desk.redeem(self.resource, frozenset(request.ids))
        except MoorageError as error:
            code, text = grpc.StatusCode.FAILED_PRECONDITION, str(error)
            log.warning("%s: %s", self.resource, text)
        except TimeoutError:
            code = grpc.StatusCode.UNAVAILABLE
            text = f"the devices were not ready within {PRE_START_SECONDS:g} s. The kubelet will try again"
            log.warning("%s: %s", self.resource, text)
        except Exception as error:
            code, text = grpc.StatusCode.INTERNAL, f"the node's agent failed, and its log has more: {error!r}"
            log.exception("%s: cannot prepare a container", self.resource)
        else:
            return wire.Empty()
        # The text travels in a header, which has a limit.
        return await context.abort(code, f"moorage: {text[:800]}")
