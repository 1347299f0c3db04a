"""How seldom the guard asks the API server, and what it does without an answer. The server is simulated."""

import asyncio

import pytest

from moorage.http import guard as guarding
from moorage.http.guard import Denied, Guard
from moorage.http.listening import serving
from moorage.http.probes import monitoring_app, plan_probes
from moorage.kube.client import Client
from moorage.model.errors import InvalidInput
from tests.support.tables import cases
from tests.support.world import simulated


class Rig:
    def __init__(self, world):
        self.wire = world.api.transport()
        self.guard = Guard(Client(self.wire, world.clock))

    async def status(self, token):
        try:
            await self.guard.authenticate(token)
        except Denied as denied:
            return denied.status
        return 200


@simulated
async def test_callers_share_a_verdict_until_it_is_stale(world):
    rig, token = Rig(world), world.api.token(seconds=1)
    assert await asyncio.gather(*(rig.status(token) for _ in range(20))) == [200] * 20
    assert (await rig.status(token), len(world.writes())) == (200, 1)
    await world.pass_time(guarding.TRUSTED_SECONDS + 1)
    assert (await rig.status(token), await rig.status(token), len(world.writes())) == (401, 401, 2)


@simulated
async def test_a_flood_of_bad_tokens_is_bounded_and_pushes_out_no_good_one(world, monkeypatch):
    monkeypatch.setattr(guarding, "MOST_REMEMBERED", 2)
    rig, token = Rig(world), world.api.token()
    await rig.status(token)
    statuses = await asyncio.gather(*(rig.status(f"bad-{n}") for n in range(guarding.MOST_WAITING + 1)))
    assert statuses == [401] * guarding.MOST_WAITING + [503]
    rig.wire.partition()
    assert (await rig.status(token), await rig.status("bad-0")) == (200, 503)


@pytest.mark.parametrize("hang", [False, True])
@simulated
async def test_with_no_verdict_nobody_gets_in_and_no_token_is_logged(world, caplog, hang):
    rig, token = Rig(world), world.api.token()
    rig.wire.partition(hang=hang)
    assert [await rig.status(token) for _ in range(2)] == [503, 503]
    assert [record.message for record in caplog.records] == ["cannot check a caller"]
    assert token not in repr(vars(caplog.records[0]))
    rig.wire.heal()
    assert await rig.status(token) == 200


async def test_a_malformed_request_leaves_its_token_out_of_the_log(caplog):
    async def unused(*_):
        raise AssertionError

    async with serving(monitoring_app(unused, unused, None), ("127.0.0.1", 0)) as address:
        reader, writer = await asyncio.open_connection(*address)
        writer.write(b"GET /metrics HTTP/1.1\r\nHost: a\r\nAuthorization: Bearer s3cret\0\r\n\r\n")
        assert b" 400 " in await reader.readline()
        writer.close()
    assert ("it is malformed" in caplog.text, "s3cret" in caplog.text) == (True, False)


@cases(
    "address, asked, guarded",
    {
        "the usual address": (None, None, False),
        "loopback": (("::1", 1), None, False),
        "every interface": (("0.0.0.0", 1), None, True),
        "turned off": (("0.0.0.0", 1), False, False),
        "turned on": (None, True, True),
    },
)
def test_metrics_need_a_token_beyond_loopback_unless_told_otherwise(address, asked, guarded):
    """Planning opens no socket."""
    assert plan_probes(address, guarded=asked, cert_file=None, key_file=None).guarded is guarded


def test_a_certificate_needs_its_key(tmp_path):
    with pytest.raises(InvalidInput, match="go together"):
        plan_probes(None, guarded=None, cert_file=tmp_path / "tls.crt", key_file=None)
