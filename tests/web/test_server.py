"""Who may read the dashboard, over real HTTP on loopback."""

import re
import subprocess
import sys

import aiohttp
import pytest

from moorage.http.listening import serving
from moorage.kube.clock import SystemClock
from moorage.kube.resources import NODES
from moorage.model.errors import InvalidInput
from moorage.web.server import STATIC, loopback_address, make_app
from tests.support.dashboard import following
from tests.support.fake_api import FakeApi
from tests.support.manifests import node

OWNER = {"Authorization": "Bearer secret"}


@pytest.fixture
async def http():
    api = FakeApi(SystemClock())
    api.put(NODES, node("private-node"))
    async with (
        following(api.transport()) as board,
        serving(make_app(board, "secret"), ("127.0.0.1", 0)) as (host, port),
        aiohttp.ClientSession(f"http://{host}:{port}") as session,
    ):
        yield session


CALLERS = {
    "the owner": ("GET", OWNER, 200),
    "the owner, through a tunnel": ("GET", OWNER | {"Host": "localhost:9", "Origin": "http://localhost:9"}, 200),
    "the owner, over IPv6": ("GET", OWNER | {"Host": "[::1]:9"}, 200),
    "no token": ("GET", {}, 401),
    "another token": ("GET", {"Authorization": "Bearer sécret"}, 401),
    "a name that was rebound": ("GET", OWNER | {"Host": "localhost.example.invalid"}, 403),
    "a garbled host": ("GET", OWNER | {"Host": "[::1"}, 403),
    "another site's page": ("GET", OWNER | {"Origin": "https://example.invalid"}, 403),
    "a page on another local port": ("GET", OWNER | {"Origin": "http://127.0.0.1:9"}, 403),
    "a page with no origin": ("GET", OWNER | {"Origin": "null"}, 403),
    "a preflight": ("OPTIONS", {}, 405),
    "a write": ("POST", OWNER, 405),
}


@pytest.mark.parametrize(("method", "headers", "status"), CALLERS.values(), ids=list(CALLERS))
async def test_only_the_owner_reads_the_cluster(http, method, headers, status):
    for path in ("/api/changes", "/api/details/node?name=private-node"):
        async with http.request(method, path, headers=headers) as answer:
            assert (answer.status, "private-node" in await answer.text()) == (status, status == 200)
            assert answer.headers["Content-Security-Policy"].startswith("default-src 'none'; script-src 'self';")
            assert not any(name.startswith("Access-Control") for name in answer.headers)


async def test_details_that_have_not_changed_are_not_sent_again(http):
    async with http.get("/api/details/node?name=private-node", headers=OWNER) as first:
        tag = {"If-None-Match": first.headers["ETag"]}
    for name, status in (("private-node", 304), ("other", 200)):
        async with http.get(f"/api/details/node?name={name}", headers=OWNER | tag) as answer:
            assert answer.status == status


async def test_pages_need_no_token_and_bad_requests_are_refused(http):
    statuses = {
        "/": 200,
        "/pages/map.js": 200,
        "/server.py": 404,
        "/api/details/secret": 404,
        "/api/changes?since=x": 400,
    }
    for path, status in statuses.items():
        async with http.get(path, headers=OWNER if path.startswith("/api/") else {}) as answer:
            assert answer.status == status


@pytest.mark.parametrize("address", ["0.0.0.0:80", "[::]:80", "192.0.2.1:80", "example.invalid:80"])
def test_any_address_but_loopback_is_refused_with_the_cure(address):
    with pytest.raises(InvalidInput, match=r"only on loopback.*ssh -L"):
        loopback_address(address)


def test_no_script_parses_html_or_names_another_origin():
    sources = {path.name: path.read_text() for path in STATIC.rglob("*.*") if path.suffix != ".svg"}
    assert "main.js" in sources
    assert [name for name, text in sources.items() if re.search(r"HTML|document\.write|https?://", text)] == []


def test_the_compiler_is_not_imported():
    check = "import sys, moorage.web.server; sys.exit('numba' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", check]).returncode == 0
