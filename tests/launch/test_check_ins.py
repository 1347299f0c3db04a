"""How a real launcher deals with an assembler that is away, refuses, or is not to be trusted."""

import gzip
import itertools

from aiohttp import web

from moorage.http.listening import serving
from moorage.http.tls import Certificates
from moorage.launch.client import LARGEST_ANSWER_BYTES, retry_pauses
from moorage.model.orders import Action
from tests.launch.rig import Assembler
from tests.support.certificates import Authority


async def test_a_refusal_is_printed_once_and_retried_until_it_is_lifted(pod):
    pod.assembler.refuse(lambda: web.json_response({"error": "spec.pods is 2,\nnot 3"}, status=409))
    await pod.launch()
    await pod.assembler.until(lambda: pod.assembler.refusals >= 3)
    pod.assembler.refuse(None)
    pod.assembler.order(Action.WAIT, message="has 1 of its 2 pods")
    assert await pod.prints("has 1 of") == [
        "moorage launch: the assembler answered 409: spec.pods is 2, not 3; retrying\n",
        "moorage launch: the assembler answers\n",
        "moorage launch: has 1 of its 2 pods\n",
    ]


async def test_the_engine_runs_on_through_every_kind_of_bad_answer(pod):
    [engine] = await pod.running()
    bomb = gzip.compress(bytes(LARGEST_ANSWER_BYTES + 1), compresslevel=1)
    for refusal, printed in [
        (lambda: web.json_response({"error": "no such member"}, status=403), "403: no such member"),
        (lambda: web.Response(status=307, headers={"Location": "/v1/rank-table?run=moved"}), "307"),
        (lambda: web.Response(text="<html>"), "cannot read the assembler's order"),
        (lambda: web.json_response({"version": 2, "action": "exit", "tag": "t"}), "it has version 2"),
        (lambda: web.Response(body=bomb, headers={"Content-Encoding": "gzip"}), "larger than the limit of 64 MiB"),
    ]:
        pod.assembler.refuse(refusal)
        await pod.prints(printed)
    assert await engine.do("ping") == "ping"
    assert pod.assembler.table_requests == []
    assert {report.activity for report in pod.assembler.reports[-4:]} == {"ready"}


async def test_a_new_assembler_learns_the_whole_state_with_the_newest_token(pod, tmp_path):
    first, second, claim = Assembler(), Assembler(), tmp_path / "restored"
    async with serving(first.app, ("127.0.0.1", 0)) as (host, port):
        await pod.launch(f"--assembler=http://{host}:{port}", MOORAGE_CLAIM_MASTER=str(claim))
        first.start("run-1")
        engine, before = await pod.engine(), await first.hears("ready")
        first.refuse(lambda: web.Response(status=503))
    await pod.prints("no answer from the assembler")
    claim.touch()
    pod.token_file.write_text("second")
    second.order(Action.RUN)
    async with serving(second.app, (host, port)):
        await second.until(lambda: second.reports)
        second.order(Action.RUN)
        after = await second.hears("ready")
        assert await engine.do("ping") == "ping"
        await pod.close()
    assert (after.launcher, after.run) == (before.launcher, "run-1")
    assert after.sequence > before.sequence
    assert (before.claims_master, after.claims_master) == (False, True)
    assert (first.tokens[-1], second.tokens[-1]) == ("Bearer first", "Bearer second")


async def test_the_token_goes_only_to_a_server_that_the_ca_vouches_for_and_past_any_proxy(pod, tmp_path):
    authority, stranger, secure = Authority(tmp_path), Authority(tmp_path, "stranger"), Assembler()
    files = authority.server()
    tls = Certificates(files.cert_file, files.key_file).context
    async with serving(secure.app, ("127.0.0.1", 0), ssl=tls) as (host, port):
        proxy = pod.environment["MOORAGE_ASSEMBLER"]
        await pod.launch(f"--assembler=https://{host}:{port}", f"--assembler-ca-file={stranger.ca_file}")
        await pod.prints("CERTIFICATE_VERIFY_FAILED")
        assert secure.tokens == []
        await pod.close()
        ca = authority.ca_file.read_text()
        await pod.launch(f"--assembler=https://{host}:{port}", MOORAGE_ASSEMBLER_CA=ca, https_proxy=proxy)
        secure.start("run-1")
        engine = await pod.engine()
        await secure.hears("ready")
        await engine.do("exit 1")
        await secure.hears("failed")  # It broke off a long poll to say so.
        await pod.close()


def test_retries_back_off_with_jitter_and_a_bound():
    pauses = list(itertools.islice(retry_pauses(), 2000))
    assert pauses[0] <= 0.1
    assert 1.5 <= min(pauses[5:]) < max(pauses) <= 3
