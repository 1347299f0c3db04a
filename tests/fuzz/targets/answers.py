"""Answers that a client reads for itself: the API server's, and the assembler's as they come off the wire."""

import base64
import gzip
import http.client
import io
import json
import math
import threading
from unittest import mock

from moorage.assembler.metrics import Metrics
from moorage.assembler.refusals import Refusal
from moorage.assembler.tokens import Tokens
from moorage.dialects.instances.keys import TOKEN_AUDIENCE
from moorage.kube.client import Client
from moorage.kube.errors import KubeError
from moorage.kube.lease import LeaderElector
from moorage.kube.transport import HttpResponse
from moorage.launch import client as launch_client
from moorage.launch.errors import NoAnswer
from moorage.launch.rank_tables import RankTableFile, fetch_attempts
from moorage.launch.settings import build_parser, read_settings
from moorage.model.errors import MoorageError
from moorage.scheduler.healing.brake import Brake, Demand
from moorage.scheduler.healing.limits import Limits
from tests.fuzz.mutations import as_text, encode
from tests.fuzz.target import Target, saved
from tests.support.fake_api import FakeApi, FakeTransport
from tests.support.virtual_time import run_virtual

_METADATA = b'"metadata": {"name": "n", "resourceVersion": "1"}'
_DEMAND = Demand(to_empty=["n/a", "n/c"], to_reset=["n/2"], open_requests={"n/1"}, marked=2, devices=8, nodes=1)


class _Parrot(FakeTransport):
    """It gives one answer to every request."""

    def __init__(self, clock, answer):
        super().__init__(FakeApi(clock), "parrot")
        self._answer = answer

    async def send(self, request):
        return HttpResponse(200, self._answer)


def _answered(answer, ask):
    async def main(clock):
        return await ask(Client(_Parrot(clock, answer), clock))

    return run_virtual(main)


def _brake(data):
    answer = b'{%s, "data": %s}' % (_METADATA, data)
    spent, held = _answered(answer, lambda client: Brake(client, "ns", "n", Limits()).spend(_DEMAND))
    assert held or ("n/c" in spent.emptied and "n/2" in spent.resets)
    assert all(map(math.isfinite, [*spent.emptied.values(), *spent.resets.values()]))


def _lease(data):
    async def bid(client):
        elector = LeaderElector(client, name="n", namespace="ns", identity="me")
        await elector._acquire()
        assert not (elector.held() and elector._seen.spec.holder_identity), "it has taken a lease that is held"

    _answered(b'{%s, "spec": %s}' % (_METADATA, data), bid)


def _pod_of(token, review):
    assert _answered(review, lambda client: Tokens(client, Metrics()).pod_of(token)).namespace


def _token(claims):
    return f"h.{base64.urlsafe_b64encode(claims).decode().rstrip('=')}.s"


class _Socket:
    """It is connected to nothing, and has an answer waiting."""

    def __init__(self, answer):
        self.makefile = lambda _mode: io.BytesIO(answer)
        self.settimeout = self.sendall = self.close = lambda *_: None


def _rank_table(data):
    connection = http.client.HTTPConnection("assembler.invalid")
    connection.sock = _Socket(data)
    with saved(b"token") as token, mock.patch.object(launch_client.Client, "_connect", return_value=connection):
        flags = ["--assembler", "https://assembler.invalid", "--token-file", str(token), "--", "run"]
        attempts = fetch_attempts(read_settings(build_parser({}).parse_args(flags)), "r", threading.Event())
        table = next(attempts)
        attempts.close()
        if isinstance(table, NoAnswer):
            raise table
        json.loads(RankTableFile(None, token.parent).write(table).read_bytes())


def _packed(value):
    return b"HTTP/1.1 200 OK\r\nContent-Encoding: gzip\r\n\r\n" + gzip.compress(encode(value), mtime=0)


def _as_response(value):
    """The lines of its head, and then its body."""
    if not (isinstance(value, list) and value):
        return as_text(value)
    return b"\r\n".join(map(as_text, [*value[:-1], "", value[-1]]))


_SPENT = {"version": 1, "emptied": {"n/a": 1.7e9, "n/b": 5}, "resets": {"n/1": 1.7e9}}
_TIMES = {"acquireTime": "2023-11-14T22:13:20.000000Z", "leaseDurationSeconds": 15, "leaseTransitions": 3}
_POD = {f"authentication.kubernetes.io/pod-{field}": ["p"] for field in ("name", "uid")}
_USER = {"username": "system:serviceaccount:ns:a", "groups": ["g"], "extra": _POD}
_REVIEW = {"status": {"authenticated": True, "audiences": [TOKEN_AUDIENCE], "user": _USER}}
_TABLE = {"version": "1.0", "server_list": [{"server_id": "a", "device": [{"rank_id": "0"}]}]}
_RESPONSES = (
    ["HTTP/1.1 200 OK", "Content-Type: application/json", _TABLE],
    ["HTTP/1.1 200 OK", "Content-Length: 2", "Content-Encoding: identity", {}],
    ["HTTP/1.1 200 OK", "Transfer-Encoding: chunked", "1\r\n[\r\n1\r\n]\r\n0\r\n\r\n"],
    ["HTTP/1.1 200 OK", {"error": "With another status, this is quoted."}],
)

TARGETS = {
    "brake": Target(_brake, ({"spent.json": json.dumps(_SPENT)},), MoorageError),
    "lease": Target(_lease, (_TIMES, _TIMES | {"holderIdentity": "rival"}), KubeError),
    "token-review": Target(lambda data: _pod_of("token", data), (_REVIEW,), Refusal),
    "token-claims": Target(lambda data: _pod_of(_token(data), encode(_REVIEW)), ({"exp": 1.8e9, "sub": "s"},), Refusal),
    "assembler-answer": Target(_rank_table, _RESPONSES, NoAnswer, write=_as_response),
    "packed-rank-table": Target(_rank_table, (_TABLE,), NoAnswer, write=_packed),
}
