"""The dashboard's server over the simulated API server."""

import asyncio
from contextlib import asynccontextmanager

import msgspec

from moorage.kube.client import Client
from moorage.scheduler.settings import Settings
from moorage.web.board import Board
from moorage.web.details import DETAILS
from moorage.web.mirror import Mirror
from tests.support.virtual_time import until

RACK = "rack"


@asynccontextmanager
async def following(wire):
    """A board that has listed the cluster behind a simulated transport."""
    clock = wire.api.clock
    mirror = Mirror(Client(wire, clock), Settings())
    task = asyncio.create_task(mirror.run())
    try:
        await until(lambda: mirror.synced, clock=clock, within=200)
        yield Board(mirror, clock, cluster_name="simulated", rack_label=RACK)
    finally:
        task.cancel()
        await asyncio.wait([task])


def tables(board, since=0):
    return msgspec.to_builtins(board.changes(since).tables)


def details(board, kind, name):
    return msgspec.json.decode(msgspec.json.encode(DETAILS[kind](board, name)))
