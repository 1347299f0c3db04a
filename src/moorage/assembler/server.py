"""The launchers' protocol over HTTP."""

import re
from collections.abc import Awaitable, Callable
from http import HTTPStatus

import msgspec
from aiohttp import hdrs, web

from moorage.assembler.refusals import Refusal
from moorage.assembler.service import Assembler
from moorage.http.bodies import read_body
from moorage.http.guard import Guard, bearer_token, challenge
from moorage.http.probes import probes_app
from moorage.model.errors import InvalidInput
from moorage.model.orders import PROTOCOL_VERSION, Report

_LARGEST_REPORT_BYTES = 16_384
_LAUNCHER = re.compile(r"[-\w.]{1,64}", re.ASCII)  # Each seat stores one.
_JSON = "application/json"

_Handler = Callable[[web.Request], Awaitable[web.Response]]


class _Versioned(msgspec.Struct):
    version: int = PROTOCOL_VERSION


def build_app(assembler: Assembler, guard: Guard | None) -> web.Application:
    """`guard` is for the metrics. Launchers always need their pod's token."""

    async def check_in(request: web.Request) -> web.Response:
        report = _read_report(await read_body(request, _LARGEST_REPORT_BYTES))
        order = await assembler.check_in(bearer_token(request), report)
        return web.Response(body=msgspec.json.encode(order), content_type=_JSON)

    async def rank_table(request: web.Request) -> web.Response:
        run = await assembler.run_with_rank_table(bearer_token(request), request.query.get("run", ""))
        if "gzip" in request.headers.get(hdrs.ACCEPT_ENCODING, ""):
            return web.Response(body=run.gzipped_rank_table, content_type=_JSON, headers={"Content-Encoding": "gzip"})
        return web.Response(body=run.rank_table, content_type=_JSON)

    def answering(handler: _Handler) -> _Handler:
        async def answer(request: web.Request) -> web.Response:
            try:
                response = await handler(request)
            except Refusal as refusal:
                response = _error(refusal.status, str(refusal))
            except InvalidInput as error:
                response = _error(HTTPStatus.CONFLICT, str(error))
            except web.HTTPException as error:
                response = _error(error.status, (error.text or error.reason).strip())
                response.force_close()  # The rest of the body may still be on its way.
            assembler.metrics.requests.labels(response.status).inc()
            return response

        return answer

    app = probes_app(assembler, guard)
    app.add_routes([web.post("/v1/check-in", answering(check_in)), web.get("/v1/rank-table", answering(rank_table))])
    return app


def _read_report(body: bytes) -> Report:
    try:
        if (version := msgspec.json.decode(body, type=_Versioned).version) != PROTOCOL_VERSION:
            problem = f"version is {version}, and this assembler speaks only version {PROTOCOL_VERSION}."
            raise Refusal(HTTPStatus.BAD_REQUEST, problem)
        report = msgspec.json.decode(body, type=Report)
    except (msgspec.DecodeError, RecursionError, UnicodeDecodeError) as error:
        raise Refusal(HTTPStatus.BAD_REQUEST, f"The body is not a report: {error}.") from None
    if not _LAUNCHER.fullmatch(report.launcher):
        raise Refusal(HTTPStatus.BAD_REQUEST, "launcher must be 1 to 64 letters, digits, dots, dashes or underscores.")
    return report


def _error(status: int, message: str) -> web.Response:
    return web.Response(
        status=int(status), body=msgspec.json.encode({"error": message}), content_type=_JSON, headers=challenge(status)
    )
