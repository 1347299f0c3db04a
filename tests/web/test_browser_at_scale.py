"""Chromium against the real server, over a simulated API server."""

import re

import pytest
from playwright.async_api import expect

from moorage.http.listening import serving
from moorage.kube.clock import SystemClock
from moorage.kube.resources import NODES, PODS
from moorage.web.server import make_app
from tests.support.browser import chromium, visit
from tests.support.dashboard import RACK, following
from tests.support.fake_api import FakeApi
from tests.support.manifests import grant, node, pod

pytestmark = pytest.mark.lengthy

MOST_ELEMENTS = 3000  # There are 40,000 devices.


def large_cluster():
    """4,000 nodes in racks of 10, 1,000 in none, and 3,000 pods that wait."""
    api = FakeApi(SystemClock())
    for number in range(5000):
        api.put(NODES, node(f"n{number}", 8, labels={RACK: f"r{number // 10}"} if number < 4000 else {}))
    for number in range(3000):
        api.put(PODS, pod(f"w{number}", 9, priority=-number))
    return api


async def test_only_what_is_in_view_is_drawn_and_the_keyboard_reaches_the_rest():
    api = large_cluster()
    async with (
        following(api.transport()) as board,
        serving(make_app(board, "t"), ("127.0.0.1", 0)) as (host, port),
        chromium() as browser,
        visit(browser, f"http://{host}:{port}/#token=t") as page,
    ):
        await expect(page.get_by_role("region", name="Summary")).to_contain_text("0 of 40,000 devices")
        await page.get_by_role("link", name=re.compile("^n0,")).press("End")
        last = page.get_by_role("group", name="No rack").get_by_role("link", name="n4999")
        await expect(last).to_be_focused()
        await expect(last).to_be_in_viewport()
        api.put(PODS, pod("a", 1, nodeName="n4999", annotations=grant(main=[("n4999-gpu0", 16000, 0)])))
        await expect(last).to_have_accessible_name("n4999, 13% of 8 devices allocated")
        assert await page.locator("*").count() < MOST_ELEMENTS

        await page.keyboard.press("Enter")
        await expect(page.get_by_role("table", name="Devices")).to_contain_text("default/a")
        await page.go_back()
        await expect(last).to_be_in_viewport()
        await page.keyboard.press("Shift+Tab")
        await page.mouse.wheel(0, -1_000_000)
        await expect(page.get_by_role("link", name=re.compile("^n0,"))).to_be_in_viewport()
        await page.get_by_role("searchbox").fill("r399")
        await expect(page.locator("a.node")).to_have_count(10)

        await page.get_by_role("navigation").get_by_role("link", name="Waiting 3,000").click()
        await page.get_by_role("row", name="default/w0 ").press("End")
        focused = page.locator(":focus")
        await expect(focused).to_contain_text("3,000default/w2999")
        api.put(PODS, pod("urgent", 9, priority=1))
        await expect(focused).to_contain_text("3,001default/w2999")
        api.put(PODS, pod("w2999", 9, priority=-2999) | {"metadata": {"name": "w2999", "deletionTimestamp": "now"}})
        await expect(focused).to_contain_text("3,000default/w2998")
        assert await page.locator("*").count() < MOST_ELEMENTS


async def test_the_page_says_when_either_connection_is_lost_and_catches_up():
    api = FakeApi(SystemClock())
    api.put(NODES, node("before"))
    wire = api.transport()
    async with following(wire) as board, chromium() as browser:
        server = serving(make_app(board, "t"), ("127.0.0.1", 0))
        host, port = await server.__aenter__()
        async with visit(browser, f"http://{host}:{port}/#token=t", tolerating=["net::ERR_"]) as page:
            nodes, alarm = page.locator("a.node .name"), page.get_by_role("alert")
            await expect(nodes).to_have_text(["before"])
            await server.__aexit__(None, None, None)
            await expect(alarm).to_contain_text("connection to moorage dashboard is lost")
            api.put(NODES, node("during"))

            async with serving(make_app(board, "t"), (host, port)):
                await expect(nodes).to_have_text(["before", "during"])
                await expect(alarm).to_be_empty()
                wire.partition()
                await expect(alarm).to_contain_text("cannot reach the API server")
                api.remove(NODES, "before")
                wire.heal()
                await expect(nodes).to_have_text(["during"])
                await expect(page.get_by_text("Live", exact=True)).to_be_visible()
