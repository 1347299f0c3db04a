"""Real tokens, certificates and RBAC. Listeners are planned as for every interface, and then opened on loopback."""

import json
import socket
import sys
from contextlib import ExitStack, asynccontextmanager
from dataclasses import replace
from types import SimpleNamespace

import aiohttp
import pytest

from moorage.dialects.admission.admit import Options
from moorage.dialects.catalog import DEFAULT_CATALOG
from moorage.http.probes import plan_probes
from moorage.kube.client import connect
from moorage.kube.resources import Resource
from moorage.sandbox.processes import free_port
from moorage.scheduler.listeners import listening, plan_listeners
from tests.support.admission import review
from tests.support.certificates import Authority
from tests.support.live import LiveCluster
from tests.support.sandbox import wait_until

ACCOUNTS = Resource("", "v1", "serviceaccounts", namespaced=True)
ROLES, BINDINGS = (Resource("rbac.authorization.k8s.io", "v1", f"cluster{k}", False) for k in ("roles", "rolebindings"))
EVERYWHERE = "0.0.0.0:1"
FIGURES = "exceeding resource quota q, of which 7 are in use"


@pytest.fixture(scope="module")
def tokens(control_plane):
    """By account. The user api-server, which has only a certificate, has the same rights as `scraper`."""
    live, names = LiveCluster(control_plane), ("scraper", "idler")
    rules = [
        {"nonResourceURLs": ["/metrics"], "verbs": ["get"]},
        {"apiGroups": [""], "resources": ["resourcequotas"], "verbs": ["list"]},
    ]
    subjects = [
        {"kind": "ServiceAccount", "name": "scraper", "namespace": "default"},
        {"kind": "User", "name": "api-server"},
    ]
    with ExitStack() as stack:
        for resource, name, fields in (
            (ROLES, "scraper", {"rules": rules}),
            (BINDINGS, "scraper", {"subjects": subjects, "roleRef": {"kind": "ClusterRole", "name": "scraper"}}),
            *((ACCOUNTS, name, {}) for name in names),
        ):
            live.call("POST", resource.path("default"), {"metadata": {"name": name}} | fields)
            stack.callback(live.remove, resource, name)
        yield {
            n: live.call("POST", ACCOUNTS.path("default", n, "token"), {"spec": {}})["status"]["token"] for n in names
        }


@pytest.fixture
def authority(tmp_path):
    return Authority(tmp_path / "tls")


async def call(authority, port, path, *, token="", user="", body=None):
    context = authority.client_context(authority.client(user) if user else None)
    headers = {"Authorization": f"Bearer {token}"} if token else {}
    url, method = f"https://127.0.0.1:{port}{path}", "GET" if body is None else "POST"
    async with (
        aiohttp.ClientSession() as http,
        http.request(method, url, data=body, headers=headers, ssl=context) as got,
    ):
        return got.status, await got.text()


@pytest.fixture
def exposed(control_plane, tokens, authority):
    """The scheduler's own listeners, before a stand-in for the scheduler."""

    async def why_not_ready():
        return "a private reason"

    scheduler = SimpleNamespace(why_not_ready=why_not_ready, extender=lambda: None, over_quota=lambda _: FIGURES)

    @asynccontextmanager
    async def serve(**flags):
        files, ports = (
            vars(authority.server()),
            SimpleNamespace(probes=free_port(), extender=free_port(), webhook=free_port()),
        )
        probes = replace(plan_probes(("0.0.0.0", 1), guarded=None, **files), address=("127.0.0.1", ports.probes))
        flags |= files | {"extender": EVERYWHERE, "webhook": EVERYWHERE, "client_ca_file": authority.ca_file}
        planned = plan_listeners(probes=probes, admission=Options(), **flags)
        planned = replace(planned, extender=("127.0.0.1", ports.extender), webhook=("127.0.0.1", ports.webhook))
        async with connect(control_plane.kubeconfig) as client, listening(planned, scheduler, client, DEFAULT_CATALOG):
            yield ports

    return serve


@pytest.mark.parametrize("service", ["scheduler", "assembler", "agent"])
async def test_metrics_need_a_token_with_the_right(control_plane, tokens, authority, tmp_path, service):
    port, files = free_port(), authority.server()
    flags = {"kubeconfig": control_plane.kubeconfig, "listen": f"127.0.0.1:{port}", "metrics-auth": "kubernetes"}
    flags |= {"metrics-tls-cert-file": files.cert_file, "metrics-tls-key-file": files.key_file}
    if service == "agent":
        flags |= {f"{name}-dir": tmp_path / name for name in ("state", "plugin", "cdi", "dev")}
        flags |= {"node-name": "absent", "simulate": tmp_path / "devices.yaml"}
    argv = [sys.executable, "-m", "moorage", service, *(f"--{flag}={value}" for flag, value in flags.items())]
    process = control_plane.processes.start(f"guarded-{service}", argv)

    def is_listening():
        process.check()
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    try:
        wait_until(is_listening, 120)
        assert await call(authority, port, "/healthz") == (200, "ok\n")
        for token, status, text in (
            ("", 401, "as a bearer token"),
            ("forged", 401, "does not accept the token"),
            (tokens["idler"], 403, "idler may not get the non-resource URL /metrics"),
            (tokens["scraper"], 200, "# TYPE moorage_"),
        ):
            answer = await call(authority, port, "/metrics", token=token)
            assert (answer[0], text in answer[1]) == (status, True), answer
    finally:
        process.stop()


async def test_only_a_scraper_is_told_why_a_service_is_not_ready(exposed, authority, tokens):
    async with exposed() as ports:
        told = [
            await call(authority, ports.probes, "/readyz", token=t) for t in ("", tokens["idler"], tokens["scraper"])
        ]
    assert told == [(503, "not ready: see the log\n")] * 2 + [(503, "a private reason\n")]


async def test_the_extender_serves_only_a_certificate_whose_user_may_bind(exposed, authority):
    async with exposed() as ports:
        for path in ("/filter", "/bind"):
            status, text = await call(authority, ports.extender, path, user="idler", body=b"{}")
            assert (status, "idler may not create pods/binding" in text) == (403, True)
            assert (await call(authority, ports.extender, path, user="system:kube-scheduler", body=b"{}"))[0] == 200


async def denial(authority, ports, user=""):
    _, text = await call(authority, ports.webhook, "/webhook", user=user, body=review())
    return json.loads(text)["response"].get("status", {}).get("message")


async def test_the_webhook_tells_a_stranger_nothing_of_quotas_unless_they_are_open(exposed, authority):
    async with exposed() as closed, exposed(webhook_open_quota=True) as opened:
        assert (await denial(authority, closed), await denial(authority, opened)) == (None, "exceeding resource quota")


async def test_with_a_client_ca_the_webhook_demands_a_certificate_and_refit_does_not(exposed, authority):
    async with exposed(webhook_client_ca_file=authority.ca_file) as ports:
        assert (await call(authority, ports.webhook, "/webhook", body=review()))[0] == 403
        assert (await call(authority, ports.webhook, "/refit", body=b"{}"))[0] == 401
        assert [await denial(authority, ports, user) for user in ("idler", "api-server")] == [None, FIGURES]
