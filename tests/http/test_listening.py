import pytest
from aiohttp import web

from moorage.http.listening import is_loopback, parse_address, serving
from moorage.model.errors import InvalidInput, MoorageError


def test_addresses_are_host_and_port():
    assert parse_address("localhost:80") == ("localhost", 80)
    assert parse_address("[::1]:443") == ("::1", 443)


@pytest.mark.parametrize("text", ["", "80", ":80", "localhost:", "localhost:65536", "localhost:http"])
def test_anything_else_is_not_an_address(text):
    with pytest.raises(InvalidInput, match="Write HOST:PORT"):
        parse_address(text)


def test_loopback_is_told_from_the_text_alone():
    assert all(map(is_loopback, ["127.0.0.1", "127.8.0.1", "::1", "localhost"]))
    assert not any(map(is_loopback, ["0.0.0.0", "::", "", "192.0.2.1", "localhost.example", "127.0.0.1.example"]))


async def test_a_port_in_use_is_named():
    async with serving(web.Application(), ("127.0.0.1", 0)) as taken:
        with pytest.raises(MoorageError, match=rf"cannot listen on 127\.0\.0\.1:{taken[1]}"):
            async with serving(web.Application(), taken):
                pass
