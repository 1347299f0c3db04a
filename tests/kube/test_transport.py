import asyncio
import json
import socket

import pytest
from aiohttp import web

from moorage.kube import client as client_module
from moorage.kube.client import connect
from moorage.kube.errors import ApiError, KubeError, Unreachable
from moorage.kube.resources import NODES
from tests.kube.helpers import WIDGETS, Named, Widget, widget
from tests.support.virtual_time import until

TRUSTED = {
    "the authority vouches for the address": {},
    "or for another name": {"tls_server_name": "api.test"},
    "or nothing is checked": {"certificate_authority_data": None, "insecure_skip_tls_verify": True},
}
UNTRUSTED = {
    "an unknown authority": {"certificate_authority_data": None},
    "a wrong name": {"tls_server_name": "other.test"},
}
STRANGERS = {
    "a proxy's error page": (502, "<h1>Bad\n gateway</h1>", ApiError, "502 Bad Gateway: <h1>Bad gateway</h1>"),
    "a redirect is not followed": (307, "", ApiError, "307 Temporary Redirect"),
    "a login page": (200, "<html>Sign in", KubeError, "expected a list .* got '<html>Sign in'"),
    "JSON that is no list": (200, "{}", KubeError, "expected a list"),
}


async def get(path):
    async with connect(path) as client:
        return await client.get(NODES, "n", type=Named)


async def watch(server, chunks, then=None):
    """The sizes that a client reads from a watch which is sent in these pieces."""

    async def handler(request):
        response = web.StreamResponse()
        await response.prepare(request)
        for chunk in chunks:
            await response.write(chunk)
            await asyncio.sleep(0)
        if then:
            await then(request)
        return response

    server.handler, events = handler, []
    async with connect(server.kubeconfig()) as client:
        await client.watch(WIDGETS, type=Widget, resource_version="1", on_event=events.append)
    return [event.object.size for event in events]


def line(size, **metadata):
    return json.dumps({"type": "ADDED", "object": widget("w", size, **metadata)}).encode() + b"\n"


async def drop(request):
    request.transport.abort()
    return web.Response()


@pytest.mark.parametrize("cluster", TRUSTED.values(), ids=list(TRUSTED))
async def test_a_trusted_server_is_used(server, cluster):
    assert (await get(server.kubeconfig(**cluster))).metadata.name == "ok"


@pytest.mark.parametrize("cluster", UNTRUSTED.values(), ids=list(UNTRUSTED))
async def test_an_untrusted_server_is_sent_nothing(server, cluster):
    with pytest.raises(Unreachable, match=f"cannot trust the API server at {server.url}: .*verify failed"):
        await get(server.kubeconfig({"token": "secret"}, **cluster))
    assert server.requests == []


async def test_a_closed_port_is_named(server):
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        url = f"https://127.0.0.1:{reserved.getsockname()[1]}"
        with pytest.raises(Unreachable, match=f"cannot reach the API server at {url}: connection refused"):
            await get(server.kubeconfig(server=url))


async def test_what_goes_on_the_wire(server):
    async with connect(server.kubeconfig(server=f"{server.url}/k8s/c 1/")) as client:
        await client.patch(NODES, "a b", {"x": "é"}, subresource="status", strategy="strategic")
    [request] = server.requests
    assert (request.method, request.raw_path) == ("PATCH", "/k8s/c%201/api/v1/nodes/a%20b/status")
    assert request.content_type == "application/strategic-merge-patch+json"
    assert request.headers["Accept-Encoding"] == "identity"
    assert await request.read() == '{"x":"é"}'.encode()


async def test_a_proxy_carries_the_connection(server):
    greetings = []

    async def pump(reader, writer):
        while data := await reader.read(65536):
            writer.write(data)
        writer.close()

    async def tunnel(reader, writer):
        greetings.append(await reader.readuntil(b"\r\n\r\n"))
        far_reader, far_writer = await asyncio.open_connection("127.0.0.1", server.port)
        writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
        await asyncio.gather(pump(reader, far_writer), pump(far_reader, writer), return_exceptions=True)

    async with await asyncio.start_server(tunnel, "127.0.0.1", 0) as proxy:
        url = f"http://me:word@127.0.0.1:{proxy.sockets[0].getsockname()[1]}"
        await get(server.kubeconfig({"token": "secret"}, proxy_url=url))
    [greeting] = greetings
    assert greeting.startswith(f"CONNECT 127.0.0.1:{server.port} ".encode())
    assert b"Proxy-Authorization: Basic bWU6d29yZA==" in greeting
    assert b"secret" not in greeting
    assert server.tokens == ["secret"]


@pytest.mark.parametrize("verb", ["replace", "patch", "delete"])
async def test_a_write_on_a_dropped_connection_is_sent_once(server, verb):
    async with connect(server.kubeconfig()) as client:
        await client.get(NODES, "n", type=Named)  # A reused connection is what tempts aiohttp to try again.
        server.handler = drop
        with pytest.raises(Unreachable, match=f"no answer from the API server at {server.url}"):
            await getattr(client, verb)(NODES, "n", *([] if verb == "delete" else [{}]))
    assert len(server.requests) == 2


async def test_no_request_waits_behind_stuck_ones(server):
    async def handler(request):
        if request.method == "POST":
            await server.closing.wait()
        return web.json_response({})

    server.handler = handler
    async with connect(server.kubeconfig()) as client:
        stuck = asyncio.gather(*(client.create(NODES, {}) for _ in range(120)))
        await until(lambda: len(server.requests) == 120, clock=client.clock)
        assert await client.replace(NODES, "n", {}) == b"{}"
        assert not stuck.done()
        server.closing.set()
        await stuck


@pytest.mark.parametrize(("status", "text", "kind", "complaint"), STRANGERS.values(), ids=list(STRANGERS))
async def test_an_answer_from_something_else_is_quoted(server, status, text, kind, complaint):
    async def handler(_):
        return web.Response(status=status, text=text, headers={"Location": f"{server.url}/elsewhere"})

    server.handler = handler
    async with connect(server.kubeconfig()) as client:
        with pytest.raises(kind, match=complaint):
            await client.list(NODES, type=Named)
    assert len(server.requests) == 1


async def test_watch_lines_of_any_length_and_in_any_pieces(server):
    huge = line(2, annotations={"a": "x" * 5_000_000})
    pieces = [line(1) + huge[:9], huge[9:-1], b"\n\n" + line(3) + line(4), line(5)[:20]]
    assert await watch(server, pieces) == [1, 2, 3, 4]


async def test_a_watch_that_is_reset_is_unreachable(server):
    with pytest.raises(Unreachable, match="no answer"):
        await watch(server, [line(1)], then=drop)


async def test_a_watch_that_falls_silent_is_unreachable(server, monkeypatch):
    monkeypatch.setattr(client_module, "WATCH_SECONDS", 0)
    monkeypatch.setattr(client_module, "WATCH_GRACE_SECONDS", 0.2)
    with pytest.raises(Unreachable, match="did not finish"):
        await watch(server, [line(1)], then=lambda _: server.closing.wait())
