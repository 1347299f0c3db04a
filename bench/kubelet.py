"""As much of a kubelet as an agent needs before it opens its devices: it takes up plugins, and starts nothing."""

import asyncio
import contextlib
from collections.abc import AsyncIterator
from pathlib import Path
from typing import Any

import grpc

from moorage.agent.kubelet import wire


@contextlib.asynccontextmanager
async def taking_up_plugins(directory: Path) -> AsyncIterator[None]:
    watches: list[asyncio.Task[None]] = []

    async def register(request: Any, _context: object) -> Any:
        watches.append(asyncio.create_task(_watch(directory / request.endpoint)))
        return wire.Empty()

    method = grpc.unary_unary_rpc_method_handler(register, wire.RegisterRequest.FromString, wire.serialize)
    server = grpc.aio.server(
        handlers=[grpc.method_handlers_generic_handler("v1beta1.Registration", {"Register": method})]
    )
    server.add_insecure_port(f"unix:{directory / wire.KUBELET_SOCKET}")
    await server.start()
    try:
        yield
    finally:
        await server.stop(None)
        for watch in watches:
            watch.cancel()
        await asyncio.gather(*watches, return_exceptions=True)


async def _watch(socket: Path) -> None:
    async with grpc.aio.insecure_channel(f"unix:{socket}") as channel:
        watch = channel.unary_stream("/v1beta1.DevicePlugin/ListAndWatch", wire.serialize, wire.SlotList.FromString)
        async for _slots in watch(wire.Empty()):
            pass
