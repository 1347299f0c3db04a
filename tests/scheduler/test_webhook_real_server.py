"""The real API server calls the webhook, with the configuration that `moorage webhook-config` prints."""

import asyncio
import ssl
from contextlib import AsyncExitStack

import aiohttp
import pytest
import yaml

from moorage.dialects.admission.admit import Options
from moorage.dialects.admission.triggers import triggers_of
from moorage.dialects.catalog import DEFAULT_CATALOG
from moorage.dialects.instances.keys import INSTANCE, LAUNCH
from moorage.http.listening import serving
from moorage.http.tls import Certificates
from moorage.kube.resources import NAMESPACES, PODS, Resource
from moorage.scheduler.webhook import LauncherSource, webhook_app
from tests.support.admission import asking, configured, env_of, limits_of
from tests.support.certificates import Authority
from tests.support.live import moorage
from tests.support.manifests import GPU, GPU_CORES, GPU_MEMORY, container

CONFIGURATIONS = Resource("admissionregistration.k8s.io", "v1", "mutatingwebhookconfigurations", namespaced=False)
B3, P310, C910 = (f"huawei.com/Ascend{chip}" for chip in ("910B3", "310P", "910C"))
UNREACHABLE = 'failed calling webhook "accelerators.moorage.dev"'


class Cluster:
    """Calls the API server without blocking the loop on which the webhook answers."""

    def __init__(self, session, webhook):
        self._session = session
        self.stop_webhook = webhook.aclose

    async def call(self, method, path, body=None):
        kind = "application/merge-patch+json" if method == "PATCH" else "application/json"
        async with self._session.request(method, path, json=body, headers={"Content-Type": kind}) as reply:
            return await reply.json()

    async def create(self, manifest):
        """The pod as stored, or the Status that refuses it."""
        answer = await self.call("POST", PODS.path("default"), manifest)
        if answer["kind"] == "Pod":
            await self.call("DELETE", PODS.path("default", answer["metadata"]["name"]), {"gracePeriodSeconds": 0})
        return answer

    async def refusal(self, manifest):
        return (await self.create(manifest)).get("message", "")

    async def until_intercepting(self, wanted):
        """The API server acts on a configuration, and on a namespace's labels, a moment after it stores them."""
        async with asyncio.timeout(60):
            while True:
                answer = await self.call("POST", PODS.path("default") + "?dryRun=All", asking({GPU: 1}))
                if (answer["kind"] != "Pod" or GPU_CORES in limits_of(answer)) == wanted:
                    return


@pytest.fixture
async def cluster(control_plane, tmp_path):
    def over_quota(pod):
        return "the team has no cores left" if "greedy" in pod.metadata.labels else ""

    authority = Authority(tmp_path)
    files = authority.server()
    options = Options(scheduler_name="hami-scheduler", launcher=LauncherSource("launcher", "https://assembler", None))
    app = webhook_app(configured("NVIDIA", overwrite_env=True), options, over_quota)
    trust = ssl.create_default_context(cafile=control_plane.credentials.ca_file)
    async with (
        AsyncExitStack() as webhook,
        aiohttp.ClientSession(
            control_plane.server,
            connector=aiohttp.TCPConnector(ssl=trust),
            headers={"Authorization": f"Bearer {control_plane.credentials.token}"},
        ) as session,
    ):
        context = Certificates(files.cert_file, files.key_file).context
        host, port = await webhook.enter_async_context(serving(app, ("127.0.0.1", 0), ssl=context))
        printed = moorage("webhook-config", "--url", f"https://{host}:{port}", "--ca-file", authority.ca_file)
        assert printed.returncode == 0, printed.stderr
        cluster = Cluster(session, webhook)
        try:
            stored = await cluster.call(
                "POST", CONFIGURATIONS.path() + "?fieldValidation=Strict", yaml.safe_load(printed.stdout)
            )
            assert stored["kind"] == "MutatingWebhookConfiguration", stored
            await cluster.until_intercepting(True)
            yield cluster
        finally:
            await cluster.call("DELETE", CONFIGURATIONS.path(name="moorage"))
            await cluster.until_intercepting(False)


async def test_pods_are_stored_with_their_defaults(cluster):
    for limits, changed in [
        ({GPU: 1}, {GPU_CORES: 100}),
        ({GPU_MEMORY: 3001}, {GPU: 1}),
        ({B3: 1, f"{B3}-memory": 20000}, {f"{B3}-memory": 32768}),
        ({P310: 1, f"{P310}-memory": 13000}, {f"{P310}-memory": 21527}),
        ({C910: 1}, {C910: 2}),
        ({"iluvatar.ai/BI-V150-vgpu": 2, "iluvatar.ai/BI-V150.vCore": 10}, {"iluvatar.ai/BI-V150.vCore": 200}),
    ]:
        stored = await cluster.create(asking(limits, container("plain")))
        assert stored["kind"] == "Pod", stored
        assert limits_of(stored) == limits | changed
        assert stored["spec"]["schedulerName"] == "hami-scheduler"
        assert env_of(stored, 1) == [("NVIDIA_VISIBLE_DEVICES", "none")]


async def test_a_denial_reaches_the_pods_author(cluster):
    for manifest, cause in [
        (asking({GPU_MEMORY: "4Gi"}), "write 4096"),
        (asking({P310: 1, f"{P310}-memory": 25000}), f"{P310}-memory"),
        (asking({C910: 3}), C910),
        (asking({"huawei.com/vnpu-number": 0}), "huawei.com/vnpu-number"),
        (asking({GPU: 1}, nodeName="n1"), "pod has node assigned"),
        (asking({GPU: 1}, labels={"greedy": "yes"}), "exceeding resource quota: the team has no cores left"),
    ]:
        assert cause in (await cluster.refusal(manifest)).partition("denied the request: ")[2]


async def test_the_launcher_keeps_a_pods_qos_class_and_its_restricted_standing(cluster):
    async def until_restricted(wanted):
        async with asyncio.timeout(60):
            while ("violates PodSecurity" in await cluster.refusal(asking({}))) != wanted:
                pass

    restricted = {
        "runAsNonRoot": True,
        "allowPrivilegeEscalation": False,
        "capabilities": {"drop": ["ALL"]},
        "seccompProfile": {"type": "RuntimeDefault"},
    }
    member = {"labels": {INSTANCE: "job"}, "annotations": {LAUNCH: "main"}}
    standard = {"pod-security.kubernetes.io/enforce": "restricted"}
    await cluster.call("PATCH", NAMESPACES.path(name="default"), {"metadata": {"labels": standard}})
    try:
        await until_restricted(True)
        for limits, qos in [({}, "BestEffort"), ({"cpu": 1}, "Burstable"), ({"cpu": 1, "memory": 2**30}, "Guaranteed")]:
            manifest = asking(limits, **member)
            manifest["spec"]["containers"][0] |= {"command": ["train"], "securityContext": restricted}
            stored = await cluster.create(manifest)
            assert stored["kind"] == "Pod", stored["message"]
            spec = stored["spec"]
            assert (stored["status"]["qosClass"], spec["schedulerName"]) == (qos, "hami-scheduler")
            assert spec["containers"][0]["command"][-2:] == ["--", "train"]
            assert [one["name"] for one in spec["initContainers"]] == ["moorage-launcher"]
            assert (await cluster.create(manifest | {"spec": spec}))["spec"] == spec
    finally:
        await cluster.call("PATCH", NAMESPACES.path(name="default"), {"metadata": {"labels": dict.fromkeys(standard)}})
        await until_restricted(False)
    assert "Write the entrypoint" in await cluster.refusal(asking({}, **member))


async def test_with_the_webhook_down_only_accelerator_pods_are_refused(cluster):
    await cluster.stop_webhook()
    bare = {"name": "bare", "image": "example.invalid/app"}
    busy = {"cpu": 1, "memory": "1Gi", "ephemeral-storage": "1Gi", "example.com/nic": 1}
    for ordinary in [
        asking({}, bare),
        asking(busy, initContainers=[bare], schedulerName="moorage"),
        asking({GPU: 0, GPU_MEMORY: "0Gi", GPU_CORES: "0.0"}),
        asking({"nvidia.com/gpu-like": 1}),
        asking(busy, *(container(f"c{index}", limits=busy) for index in range(500))),
    ]:
        assert await cluster.refusal(ordinary) == ""
    assert "spec.containers: Required" in await cluster.refusal({"metadata": {"name": "p"}, "spec": {}})

    triggers = triggers_of(DEFAULT_CATALOG)
    for accelerated in [
        *(asking({name: 1}) for name in sorted(triggers.unless_zero | triggers.always)),
        asking({"huawei.com/vnpu-type.NPU-ASCEND-910B4": 1}),
        asking({}, initContainers=[container("first", 1)]),
        asking({}, bare | {"resources": {"requests": {GPU: "1"}}}),
    ]:
        assert UNREACHABLE in await cluster.refusal(accelerated)


async def test_a_pod_or_a_namespace_can_opt_out(cluster):
    async def label_namespace(value):
        labels = {"hami.io/webhook": value}
        await cluster.call("PATCH", NAMESPACES.path(name="default"), {"metadata": {"labels": labels}})
        await cluster.until_intercepting(value is None)

    assert limits_of(await cluster.create(asking({GPU: 1}, labels={"hami.io/webhook": "ignore"}))) == {GPU: 1}
    try:
        await label_namespace("ignore")
        assert limits_of(await cluster.create(asking({GPU: 1}))) == {GPU: 1}
    finally:
        await label_namespace(None)
