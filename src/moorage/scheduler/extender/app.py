"""The extender's routes. As kube-scheduler expects, /filter and /bind answer it 200 with any failure in `Error`."""

from http import HTTPStatus

import msgspec
from aiohttp import web
from aiohttp.typedefs import Handler

from moorage.dialects.extender import filter_result, read_bind, read_filter, read_refit
from moorage.http.bodies import read_body
from moorage.http.guard import Denied, Guard, bearer_token, certificate_holder, challenge
from moorage.kube.errors import KubeError
from moorage.kube.reviews import ResourceRight
from moorage.model.errors import InvalidInput
from moorage.scheduler.extender.refit import authorize, refit
from moorage.scheduler.service import Scheduler

FILTER_LIMIT_BYTES = 256 * 2**20  # A simulation of 5,000 nodes takes 30 to 150 MiB.
SMALL_LIMIT_BYTES = 2**20
_BIND = ResourceRight("create", "pods", "binding")
_FOLLOWER = "this replica is not the leader, or has not caught up with the cluster"


def add_extender_routes(app: web.Application, scheduler: Scheduler, guard: Guard | None) -> None:
    """With a guard, the holder of the client certificate must be allowed to bind pods itself."""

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

    def for_binders(handler: Handler) -> Handler:
        async def checked(request: web.Request) -> web.StreamResponse:
            try:
                if guard:
                    await guard.authorize(certificate_holder(request), _BIND)
            except Denied as denied:
                return denied.response()
            return await handler(request)

        return checked

    # /filter too: it books devices, and tells what is free.
    app.add_routes([web.post("/filter", for_binders(filter_nodes)), web.post("/bind", for_binders(bind))])


def add_refit_route(app: web.Application, scheduler: Scheduler, guard: Guard) -> None:
    async def move(request: web.Request) -> web.Response:
        try:
            caller = await guard.authenticate(bearer_token(request))
            call = read_refit(await read_body(request, SMALL_LIMIT_BYTES))
            await authorize(guard, caller, call)
            if (term := scheduler.current_term()) is None:
                raise Denied(HTTPStatus.SERVICE_UNAVAILABLE, _FOLLOWER)
            grant = await refit(term, call)
        except (Denied, InvalidInput, KubeError) as error:
            return _json(
                {"succeeded": False, "failureReason": str(error)}, error.status if isinstance(error, Denied) else 200
            )
        listed = "".join(f"{s.device},{call.device_type},{s.memory_mib},{s.cores}:" for s in grant.shares)
        return _json({"succeeded": True, "containerDevices": listed})

    app.router.add_post("/refit", move)


def _json(body: object, status: int = 200) -> web.Response:
    return web.Response(
        body=msgspec.json.encode(body), status=int(status), content_type="application/json", headers=challenge(status)
    )
