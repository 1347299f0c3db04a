"""The extender's routes. As kube-scheduler expects, /filter and /bind answer 200 with any failure in `Error`."""

import msgspec
from aiohttp import hdrs, web

from moorage.dialects.extender import filter_result, read_bind, read_filter, read_refit
from moorage.http.bodies import read_body
from moorage.kube.client import Client
from moorage.kube.errors import KubeError
from moorage.model.errors import InvalidInput
from moorage.scheduler.extender.refit import Denied, authenticate, authorize, refit
from moorage.scheduler.service import Scheduler

FILTER_LIMIT_BYTES = 256 * 2**20  # A simulation of 5,000 nodes takes 30 to 150 MiB.
SMALL_LIMIT_BYTES = 2**20
_FOLLOWER = "this replica is not the leader, or has not caught up with the cluster"


def add_extender_routes(app: web.Application, scheduler: Scheduler) -> None:
    async def filter_nodes(request: web.Request) -> web.Response:
        if not scheduler.extender():
            return _json(filter_result(error=_FOLLOWER))
        try:
            call = read_filter(await read_body(request, FILTER_LIMIT_BYTES))
            extender = scheduler.extender()
            return _json(await extender.filter(call) if extender else filter_result(error=_FOLLOWER))
        except InvalidInput as error:
            return _json(filter_result(error=str(error)))

    async def bind(request: web.Request) -> web.Response:
        try:
            call = read_bind(await read_body(request, SMALL_LIMIT_BYTES))
            extender = scheduler.extender()
            return _json({"Error": await extender.bind(call) if extender else _FOLLOWER})
        except (InvalidInput, KubeError) as error:
            return _json({"Error": str(error)})

    app.add_routes([web.post("/filter", filter_nodes), web.post("/bind", bind)])


def add_refit_route(app: web.Application, scheduler: Scheduler, client: Client) -> None:
    async def move(request: web.Request) -> web.Response:
        try:
            caller = await authenticate(client, request.headers.get(hdrs.AUTHORIZATION, ""))
            call = read_refit(await read_body(request, SMALL_LIMIT_BYTES))
            await authorize(client, caller, call)
            if (term := scheduler.current_term()) is None:
                raise Denied(503, _FOLLOWER)
            grant = await refit(term, call)
        except (Denied, InvalidInput, KubeError) as error:
            return _json(
                {"succeeded": False, "failureReason": str(error)}, error.status if isinstance(error, Denied) else 200
            )
        listed = "".join(f"{s.device},{call.device_type},{s.memory_mib},{s.cores}:" for s in grant.shares)
        return _json({"succeeded": True, "containerDevices": listed})

    app.router.add_post("/refit", move)


def _json(body: object, status: int = 200) -> web.Response:
    return web.Response(body=msgspec.json.encode(body), status=status, content_type="application/json")
