import asyncio
import json

import aiohttp
from aiohttp import web
from aiohttp.test_utils import TestServer

from chaos.auditor.objects import Object
from chaos.auditor.watch import Watch


def item(name, version):
    return {"metadata": {"name": name, "uid": name, "resourceVersion": str(version)}}


def listed(version, *items):
    return web.json_response({"metadata": {"resourceVersion": str(version)}, "items": items})


def event(kind, body):
    return json.dumps({"type": kind, "object": body}) + "\n"


async def test_it_resumes_after_an_outage_and_counts_a_gap_when_history_is_lost():
    answers = [
        listed(1, item("a", 1)),
        web.Response(text=event("ADDED", item("b", 2)) + event("ADDED", item("cut short", 3))[:30]),
        web.Response(status=503),
        web.Response(text=event("DELETED", item("a", 3)) + event("ERROR", {"code": 410})),
        listed(9, item("c", 8)),
    ]
    asked, seen, finished = [], [], asyncio.Event()

    async def serve(request):
        asked.append(request.query.get("resourceVersion"))
        if not answers:
            finished.set()
        return answers.pop(0) if answers else web.Response()

    def note(*groups):
        seen.append([[each.metadata.name for each in group] for group in groups])

    app = web.Application()
    app.router.add_get("/things", serve)
    async with TestServer(app) as server, aiohttp.ClientSession(server.make_url("")) as http:
        watch = Watch(http, "/things", Object, note)
        task = asyncio.create_task(watch.run())
        await finished.wait()
        task.cancel()
        await asyncio.wait([task])

    assert asked == [None, "1", "2", "2", None, "9"]
    assert seen == [[["a"], []], [["b"], []], [[], ["a"]], [["c"], ["b"]]]
    assert (watch.events, watch.gaps) == (2, 1)
