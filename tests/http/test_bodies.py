import asyncio
import gzip

import aiohttp
import pytest
from aiohttp import web

from moorage.http.bodies import read_body
from moorage.http.listening import serving

LIMIT = 1000


@pytest.fixture
async def address():
    async def echo(request):
        return web.Response(body=await read_body(request, LIMIT))

    app = web.Application()
    app.router.add_post("/", echo)
    async with serving(app, ("127.0.0.1", 0)) as address:
        yield address


async def post(address, **options):
    async with aiohttp.ClientSession() as session, session.post(f"http://127.0.0.1:{address[1]}/", **options) as reply:
        return reply.status, await reply.text()


@pytest.mark.parametrize("chunked", [None, True])
async def test_the_limit_is_exact(address, chunked):
    assert await post(address, data=b"x" * LIMIT, chunked=chunked) == (200, "x" * LIMIT)
    assert await post(address, data=b"x" * (LIMIT + 1), chunked=chunked) == (
        413,
        "The body is larger than the limit of 1000 bytes.\n",
    )


@pytest.mark.parametrize(
    "unfinished",
    [b"Content-Length: 999999999\r\n\r\n", b"Transfer-Encoding: chunked\r\n\r\nfffff\r\n" + b"x" * (LIMIT + 1)],
    ids=["declared", "chunked"],
)
async def test_the_refusal_does_not_wait_for_the_rest(address, unfinished):
    reader, writer = await asyncio.open_connection(*address)
    writer.write(b"POST / HTTP/1.1\r\nHost: localhost\r\n" + unfinished)
    assert (await asyncio.wait_for(reader.readline(), 5)).split()[1] == b"413"
    writer.close()


async def test_a_compressed_body_is_refused(address):
    status, text = await post(address, data=gzip.compress(b"x" * 100 * LIMIT), headers={"Content-Encoding": "gzip"})
    assert status == 415
    assert "Compressed bodies are not accepted" in text
