"""Chromium against `moorage dashboard` and a sandbox: real Kubernetes and real services, on simulated nodes."""

import asyncio
import functools
import re
import sys
from contextlib import asynccontextmanager
from pathlib import Path
from types import SimpleNamespace

import pytest
import pytest_asyncio
import yaml
from playwright.async_api import expect

from moorage.kube.resources import PODS, QUEUES
from moorage.sandbox.fleet import RACK, racked_fleet
from moorage.sandbox.sandbox import Sandbox
from tests.support.browser import chromium, visit
from tests.support.live import moorage
from tests.support.manifests import pod
from tests.support.sandbox import kubectl

pytestmark = [pytest.mark.lengthy, pytest.mark.asyncio(loop_scope="module")]

EXAMPLES = Path(__file__).parents[2] / "examples"
H100 = "NVIDIA H100 80GB HBM3"


@asynccontextmanager
async def dashboard(kubeconfig):
    """Yields the address that it prints."""
    argv = [sys.executable, "-m", "moorage", "dashboard", "--kubeconfig", kubeconfig]
    process = await asyncio.create_subprocess_exec(*argv, stdout=asyncio.subprocess.PIPE)
    try:
        yield (await process.stdout.readline()).decode().removeprefix("Open ").strip()
    finally:
        process.terminate()
        await process.wait()
    assert process.returncode == 0


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def rig(binaries):
    """Six nodes. The instance trains on node-01, and each test that changes a node has one of its own."""
    instance, job = yaml.safe_load_all((EXAMPLES / "instances/training.yaml").read_text())
    job["spec"]["template"]["spec"]["nodeSelector"] = {"kubernetes.io/hostname": "node-01"}
    async with Sandbox(binaries, racked_fleet(6)) as box, chromium() as browser, dashboard(box.kubeconfig) as url:

        async def run(*arguments):
            done = await asyncio.to_thread(moorage, *arguments, "--kubeconfig", box.kubeconfig)
            assert done.returncode == 0, done.stderr

        control = functools.partial(asyncio.to_thread, kubectl, binaries, box.kubeconfig)
        await control("apply", "-f", "-", stdin=yaml.safe_dump_all([instance, job]))
        await box.client.create(PODS, pod("too-wide", 9))
        await box.client.create(PODS, pod("too-deep", 1, 999_999))
        yield SimpleNamespace(
            client=box.client, kubeconfig=box.kubeconfig, browser=browser, url=url, moorage=run, kubectl=control
        )


def on_node(name, node, *asks, **fields):
    return pod(name, *asks, nodeSelector={"kubernetes.io/hostname": node}, **fields)


def node_link(page, name):
    return page.get_by_role("link", name=re.compile(f"^{name},"))


def title(page):
    return page.get_by_role("heading", level=1)


def fact(page, name):
    return page.locator(f"dt:text-is('{name}') + dd")


async def test_the_map_follows_a_pod_and_leads_to_its_share(rig):
    async with visit(rig.browser, rig.url) as page:
        rack = page.get_by_role("group", name="rack-3", exact=True)
        await expect(node_link(rack, "node-05")).to_have_accessible_name("node-05, 0% of 2 devices allocated")
        assert "token" not in page.url

        await rig.client.create(PODS, on_node("half", "node-05", 1, 11517))
        await expect(node_link(page, "node-05")).to_have_accessible_name("node-05, 25% of 2 devices allocated")
        await node_link(page, "node-05").click()
        await page.get_by_role("table", name="Devices").get_by_role("link", name="default/half").click()
        await expect(page.get_by_role("table", name="Shares")).to_contain_text("11.2 GiB")
        await page.reload()
        await expect(fact(page, "Node")).to_have_text("node-05")

        await rig.client.delete(PODS, "half")
        await expect(page.get_by_text("There is no such pod now")).to_be_visible()
        await page.go_back()
        await expect(title(page)).to_have_text("Node node-05")
        await page.go_back()
        await expect(node_link(page, "node-05")).to_have_accessible_name("node-05, 0% of 2 devices allocated")


async def test_an_instance_leads_to_its_ranks_their_gang_and_its_domain(rig):
    async with visit(rig.browser, rig.url) as page:
        await page.get_by_role("navigation").get_by_role("link", name="Instances").click()
        await page.get_by_role("link", name="default/train").click()
        ranks = page.get_by_role("grid", name="Ranks")
        await expect(ranks.locator("[role=gridcell]:first-child")).to_have_text(["0", "1", "2", "3"])
        await expect(fact(page, "Restarts")).to_have_text("0")

        await ranks.get_by_role("link", name="default/train-2").click()
        await expect(fact(page, "Instance")).to_have_text("default/train")
        rack = await fact(page, "Rack").inner_text()
        await fact(page, "Gang").get_by_role("link").click()
        await expect(fact(page, "Domains")).to_have_text(f"{RACK}={rack}")
        await expect(page.get_by_role("grid", name="Members").get_by_role("link", name="default/")).to_have_count(4)

        await page.get_by_role("link", name="default/train-3").click()
        await expect(title(page)).to_contain_text("Pod default/train-3")
        victim = (await title(page).inner_text()).partition("/")[2]
        await fact(page, "Instance").get_by_role("link").click()
        await expect(page.locator(".heading .badge")).to_have_text("Running")
        await rig.client.delete(PODS, victim)
        await expect(fact(page, "Restarts")).to_have_text("1")


async def test_html_in_a_fault_and_in_a_cordon_reason_stays_text(rig):
    code, reason = "<img src=x onerror=alert(1)>", "<b>fan</b> & <script>alert(2)</script>"
    async with visit(rig.browser, rig.url) as page:
        await rig.moorage("sandbox", "fault", "device", "node-06", "0", "--code", code, "--incurable")
        await rig.moorage("device", "cordon", "node-06", "1", "--reason", reason)
        await page.get_by_role("combobox", name="Show").select_option("trouble")
        await expect(page.locator("a.node")).to_have_count(1)
        await expect(node_link(page, "node-06").locator(".cell")).to_have_text(["✕", "\N{EN DASH}"])

        await node_link(page, "node-06").click()
        await expect(page.get_by_role("table", name="Fault history")).to_contain_text(code)
        await expect(page.get_by_role("table", name="Devices")).to_contain_text(reason)
        await expect(page.locator("main :is(img, b, script)")).to_have_count(0)


async def test_the_keyboard_alone_gets_around_and_focus_outlasts_updates(rig):
    async with visit(rig.browser, rig.url) as page:

        async def press(*keys):
            for key in keys:
                await page.keyboard.press(key)

        await expect(node_link(page, "node-01")).to_be_visible()
        await press("/", "Tab", "Tab")
        await expect(node_link(page, "node-01")).to_be_focused()
        await press("ArrowDown", "ArrowRight")
        await expect(node_link(page, "node-04")).to_be_focused()

        before = await node_link(page, "node-04").get_attribute("aria-label")
        await rig.client.create(PODS, on_node("typist", "node-04", 1, 20000))
        await expect(node_link(page, "node-04")).not_to_have_accessible_name(before)
        await expect(node_link(page, "node-04")).to_be_focused()
        await expect(node_link(page, "node-04")).to_have_css("outline-style", "solid")

        await press("Enter")
        await expect(title(page)).to_be_focused()
        await page.go_back()
        await expect(node_link(page, "node-04")).to_be_focused()

        await press("Shift+Tab", "Shift+Tab", "Shift+Tab", "Enter")  # The last tile of the summary.
        await expect(title(page)).to_have_text("Waiting line")
        await press("Tab", *"too-deep", "Tab", "Enter")
        await expect(title(page)).to_have_text("Pod default/too-deep")
        await expect(page.get_by_role("region", name="Why it waits")).to_contain_text("Unschedulable")


async def test_a_queue_shows_its_use_against_its_guarantee_and_limit(rig):
    spec = {"namespaces": ["*"], "devices": [{"model": H100, "guarantee": 3, "limit": 5}]}
    queue = {"apiVersion": "moorage.dev/v1alpha1", "kind": "Queue", "metadata": {"name": "vision"}, "spec": spec}
    async with visit(rig.browser, rig.url) as page:
        await page.get_by_role("link", name="Queues").click()
        await expect(page.get_by_text("There are no queues")).to_be_visible()
        await rig.client.create(QUEUES, queue)
        await rig.client.create(PODS, on_node("queued", "node-02", 2, labels={"moorage.dev/queue": "vision"}))
        cells = page.get_by_role("row").filter(has_text="vision").filter(has_text=H100).get_by_role("cell")
        await expect(cells).to_have_text(["vision", H100, "", "2", "3", re.compile(r"\d"), "5", "0"])


async def test_a_browser_without_the_token_sees_nothing_until_it_is_given_one(rig):
    async with visit(rig.browser, rig.url.partition("#")[0], tolerating=["401"]) as page:
        await expect(page.get_by_role("alert")).to_contain_text("lacks the token")
        await expect(page.locator("a.node")).to_have_count(0)
        await page.goto(rig.url)
        await expect(page.locator("a.node")).to_have_count(6)


async def test_a_user_who_may_list_only_nodes_gets_the_map_and_is_told_what_it_lacks(rig, tmp_path):
    await rig.kubectl("create", "serviceaccount", "onlooker")
    await rig.kubectl("create", "clusterrole", "onlooker", "--verb=list,watch", "--resource=nodes")
    await rig.kubectl(
        "create", "clusterrolebinding", "onlooker", "--clusterrole=onlooker", "--serviceaccount=default:onlooker"
    )
    config = yaml.safe_load(rig.kubeconfig.read_text())
    config["users"][0]["user"] = {"token": (await rig.kubectl("create", "token", "onlooker")).strip()}
    (tmp_path / "kubeconfig").write_text(yaml.safe_dump(config))
    async with dashboard(tmp_path / "kubeconfig") as url, visit(rig.browser, url) as page:
        await expect(page.locator("a.node")).to_have_count(6)
        await expect(page.get_by_role("list", name="Notices")).to_contain_text("You may not list pods")
