"""The webhook's side of the wire."""

import base64
import io
import json

import aiohttp
import pytest

from moorage.dialects.admission.admit import Options
from moorage.dialects.catalog import DEFAULT_CATALOG
from moorage.http.listening import serving
from moorage.scheduler.webhook import BODY_LIMIT_BYTES, webhook_app
from tests.support.admission import as_sent, asking, limits_of, patched, review
from tests.support.manifests import GPU, GPU_CORES

POD = as_sent(asking({GPU: 1}))


@pytest.fixture
def shown():
    """The pods that reached the quota check."""
    return []


@pytest.fixture
async def post(shown):
    def over_quota(pod):
        shown.append(pod)
        return "team has no cores left" if pod.metadata.namespace == "team" else ""

    async def post(body):
        async with session.post(f"http://127.0.0.1:{port}/webhook", data=io.BytesIO(body)) as reply:
            return reply.status, await reply.text()

    app = webhook_app(DEFAULT_CATALOG, Options(), over_quota)
    async with serving(app, ("127.0.0.1", 0)) as (_, port), aiohttp.ClientSession() as session:
        yield post


@pytest.mark.parametrize("version", ["v1", "v1beta1"])
async def test_the_answer_is_in_the_version_of_the_question(post, version):
    status, text = await post(review(version))
    answer = json.loads(text)
    patch = json.loads(base64.b64decode(answer["response"].pop("patch")))
    assert status == 200
    assert answer == {
        "apiVersion": f"admission.k8s.io/{version}",
        "kind": "AdmissionReview",
        "response": {"uid": "r-1", "allowed": True, "patchType": "JSONPatch"},
    }
    assert limits_of(patched(POD, patch)) == {GPU: 1, GPU_CORES: 100}


async def test_the_quota_is_that_of_the_requests_namespace(post):
    _, text = await post(review(namespace="team", object=POD | {"metadata": {"generateName": "p-"}}))
    assert json.loads(text)["response"] == {
        "uid": "r-1",
        "allowed": False,
        "status": {"code": 403, "reason": "Forbidden", "message": "exceeding resource quota: team has no cores left"},
    }


@pytest.mark.parametrize(
    "other", [{"operation": "UPDATE"}, {"operation": "DELETE", "object": None}, {"kind": {"kind": "Binding"}}]
)
async def test_only_new_pods_are_changed(post, other):
    _, text = await post(review(**other))
    assert json.loads(text)["response"] == {"uid": "r-1", "allowed": True}


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        (b"", "not an AdmissionReview"),
        (b"[]", "not an AdmissionReview"),
        (review()[:-9], "truncated"),
        (review().replace(b"r-1", b"\xff"), "not an AdmissionReview"),
        (review("v2"), "apiVersion"),
        (review(uid=""), "request.uid"),
        (review(object=None), "request.object is not a pod"),
        (review(object=POD | {"spec": {"containers": "main"}}), "spec.containers"),
        (review(object=POD | {"spec": {"containers": [{"env": [7]}]}}), "spec.containers[0].env[0]"),
        (review(options="DEEP").replace(b'"DEEP"', b"[" * 50_000 + b"]" * 50_000), "limit of 100 levels"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
async def test_a_malformed_body_gets_its_cause_and_nothing_else(post, shown, body, cause):
    status, text = await post(body)
    assert status == 400
    assert cause in text
    assert shown == []
    assert (await post(review()))[0] == 200


async def test_brackets_in_text_are_not_nesting(post):
    metadata = {"annotations": {"path": "C:\\", "note": '"' + "[{" * 200}}
    assert (await post(review(object=POD | {"metadata": metadata})))[0] == 200


async def test_the_size_limit_is_stated(post):
    assert (await post(review().ljust(BODY_LIMIT_BYTES)))[0] == 200
    assert await post(review().ljust(BODY_LIMIT_BYTES + 1)) == (413, "The body is larger than the limit of 8 MiB.\n")
