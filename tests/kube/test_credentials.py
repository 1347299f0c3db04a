import asyncio
import base64
import json
import sys
from datetime import timedelta

import pytest
from aiohttp import web

from moorage.kube import exec_plugin, kubeconfig
from moorage.kube.client import Client, connect
from moorage.kube.clock import SystemClock
from moorage.kube.errors import ApiError, BadConfig
from moorage.kube.resources import NODES
from moorage.kube.transport import HttpTransport
from tests.kube.helpers import Named
from tests.support.virtual_time import VirtualClock, until

# Logs what it was asked, and prints the file `status` with its own run number in place of N.
PLUGIN = """
import os, pathlib, sys
folder = pathlib.Path(sys.argv[1])
with open(folder / "runs", "a") as runs:
    print(os.environ["KUBERNETES_EXEC_INFO"], file=runs)
number = str(len((folder / "runs").read_text().splitlines()))
print('{"status": %s}' % (folder / "status").read_text().replace("<N>", os.environ["PREFIX"] + number))
"""


def encoded(text):
    return base64.b64encode(text.encode()).decode()


def python(code, *args, **settings):
    command = {"apiVersion": "client.authentication.k8s.io/v1", "command": sys.executable, "interactiveMode": "Never"}
    return {"exec": command | {"args": ["-S", "-c", code, *args]} | settings}


def plugin(folder, status, **settings):
    (folder / "status").write_text(json.dumps(status))
    return python(PLUGIN, str(folder), env=[{"name": "PREFIX", "value": "run-"}], **settings)


@pytest.fixture
async def client_for():
    """Makes clients whose clock can be moved on with `suspend`."""
    transports = []

    def make(path):
        clock = VirtualClock()
        transports.append(HttpTransport(kubeconfig.load(path), clock))
        return Client(transports[-1], clock)

    yield make
    for transport in transports:
        await transport.close()


async def call(client):
    await client.get(NODES, "n", type=Named)


def refuse(server, *tokens):
    succeed = server.handler

    async def handler(request):
        refused = request.headers["Authorization"].removeprefix("Bearer ") in tokens
        return web.Response(status=401) if refused else await succeed(request)

    server.handler = handler


async def test_a_service_account_token_is_reread_each_minute_and_on_refusal(server, client_for, monkeypatch):
    account = kubeconfig.SERVICE_ACCOUNT
    account.mkdir()
    for name, text in {"namespace": "system", "ca.crt": server.authority.pem, "token": "one\n"}.items():
        (account / name).write_text(text)
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
    monkeypatch.setenv("KUBERNETES_SERVICE_PORT", str(server.port))
    client = client_for(None)
    await call(client)
    (account / "token").write_text("two")
    await call(client)
    client.clock.suspend(60)
    await call(client)
    (account / "token").write_text("three")
    refuse(server, "two")
    await call(client)
    (account / "token").write_text("")  # As if caught half way through a rotation.
    client.clock.suspend(60)
    await call(client)
    assert server.tokens == ["one", "one", "two", "two", "three", "three"]
    assert len({request.protocol for request in server.requests}) == 1, "a new token needs no new connection"


async def test_a_refused_token_says_what_to_do(server, client_for):
    refuse(server, "old")
    with pytest.raises(ApiError, match=r"401 Unauthorized.*Log in"):
        await call(client_for(server.kubeconfig({"token": "old"})))


async def test_a_certificate_given_as_data(server, client_for):
    certificate, key = map(encoded, server.authority.issue("me"))
    await call(client_for(server.kubeconfig({"client-certificate-data": certificate, "client-key-data": key})))
    assert (server.client_names, server.tokens) == (["me"], [""])


async def test_certificate_files_rotate(server, client_for, tmp_path):
    (tmp_path / "ca.pem").write_text(server.authority.pem, encoding="utf-8-sig", newline="\r\n")
    user = {"client-certificate": "me.crt", "client-key": "me.key"}
    client = client_for(server.kubeconfig(user, certificate_authority="ca.pem", certificate_authority_data=None))
    old, new = server.authority.issue("old"), server.authority.issue("new")
    for certificate, key in (old, (new[0], old[1]), new):
        (tmp_path / "me.crt").write_text(certificate)
        (tmp_path / "me.key").write_text(key)
        await call(client)
        client.clock.suspend(60)
    assert server.client_names == ["old", "old", "new"]


async def test_impersonation_is_sent(server, client_for):
    user = {"as": "me", "as-uid": "7", "as-groups": ["a", "b"], "as-user-extra": {"x.dev/scope": ["read"]}}
    await call(client_for(server.kubeconfig(user)))
    assert [pair for pair in server.requests[0].headers.items() if pair[0].startswith("Impersonate")] == [
        ("Impersonate-User", "me"),
        ("Impersonate-Uid", "7"),
        ("Impersonate-Group", "a"),
        ("Impersonate-Group", "b"),
        ("Impersonate-Extra-x.dev%2Fscope", "read"),
    ]


async def test_a_plugin_runs_again_only_when_its_token_expires(server, client_for, tmp_path):
    expiry = VirtualClock().now() + timedelta(hours=1)
    user = plugin(tmp_path, {"token": "<N>", "expirationTimestamp": expiry.isoformat()}, provideClusterInfo=True)
    client = client_for(server.kubeconfig(user))
    for seconds in (0, 3000, 595):
        client.clock.suspend(seconds)
        await call(client)
    assert server.tokens == ["run-1", "run-1", "run-2"]
    assert json.loads((tmp_path / "runs").read_text().splitlines()[0])["spec"] == {
        "interactive": False,
        "cluster": {"server": server.url, "certificate-authority-data": encoded(server.authority.pem)},
    }


async def test_many_refusals_of_one_token_run_the_plugin_once(server, client_for, tmp_path):
    refuse(server, "run-1")
    answer = server.handler

    async def answer_the_first_last(request):
        if request is server.requests[0]:
            await until(lambda: "run-2" in server.tokens, clock=SystemClock())
        return await answer(request)

    server.handler = answer_the_first_last
    client = client_for(server.kubeconfig(plugin(tmp_path, {"token": "<N>"})))
    await asyncio.gather(*(call(client) for _ in range(20)))
    assert sorted(server.tokens) == ["run-1"] * 20 + ["run-2"] * 20


async def test_a_plugin_may_give_a_certificate(server, client_for, tmp_path):
    certificate, key = server.authority.issue("me")
    user = plugin(tmp_path, {"clientCertificateData": certificate, "clientKeyData": key})
    await call(client_for(server.kubeconfig(user)))
    assert server.client_names == ["me"]


async def test_a_plugin_that_hangs_is_ended(server, client_for, tmp_path, monkeypatch):
    started, spawn = [], asyncio.create_subprocess_exec

    async def record(*args, **options):
        started.append(await spawn(*args, **options))
        return started[0]

    monkeypatch.setattr(asyncio, "create_subprocess_exec", record)
    monkeypatch.setattr(exec_plugin, "_UNATTENDED_SECONDS", 0.05)
    with pytest.raises(BadConfig, match="gave no answer"):
        await call(client_for(server.kubeconfig(python("import time; time.sleep(600)"))))
    assert await until(lambda: started[0].returncode, clock=SystemClock()) < 0


UNUSABLE = {
    "a missing token file": ({"tokenFile": "absent"}, {}, "cannot read .*absent, the tokenFile of context 'test'"),
    "a token of two lines": ({"token": "a\nb"}, {}, "Authorization header .* has a line break"),
    "data that is not base64": ({"client-key-data": "-----BEGIN"}, {}, "client-key-data of .* is not base64"),
    "a key alone": ({"client-key-data": encoded("key")}, {}, "needs a PEM certificate and the matching key"),
    "an authority that is none": ({}, {"certificate_authority_data": encoded("x")}, "not a PEM certificate"),
    "trust and no trust": ({}, {"insecure_skip_tls_verify": True}, "sets both"),
    "an absent plugin": (python("", command="./absent", installHint="Ask ops."), {}, "cannot run .*absent.*Ask ops"),
    "a failing plugin": (python("raise SystemExit('log in first')"), {}, "exit status 1: log in first"),
    "a chatty plugin": (python("print('hello')"), {}, "printed no ExecCredential"),
    "an empty answer": (python("print('{\"status\": {}}')"), {}, "neither a token nor a certificate"),
    "a plugin that must ask": (python("", interactiveMode="Always"), {}, "needs a terminal"),
}


@pytest.mark.parametrize(("user", "cluster", "complaint"), UNUSABLE.values(), ids=list(UNUSABLE))
async def test_unusable_credentials_fail_on_connecting(server, user, cluster, complaint, monkeypatch):
    monkeypatch.setattr(sys, "stdin", None)
    with pytest.raises(BadConfig, match=complaint):
        async with connect(server.kubeconfig(user, **cluster)):
            pass
