"""In HAMi's place: the real API server calls the webhook, and the real kube-scheduler calls the extender."""

import json
import socket
from contextlib import ExitStack

import pytest
import yaml

from moorage.kube.resources import EVENTS, LEASES, PODS, QUOTAS, Resource
from moorage.sandbox.processes import free_port
from tests.hami.fleet import B3, HAMI, card, chip, job, mig_card, npu, served_node, started
from tests.support.certificates import Authority
from tests.support.device_plugins import MIG, NVIDIA, live_kubelets
from tests.support.live import LiveCluster, moorage
from tests.support.manifests import GPU, GPU_CORES, GPU_MEMORY, GPU_PERCENT, container, sidecar
from tests.support.sandbox import wait_until

WEBHOOKS = Resource("admissionregistration.k8s.io", "v1", "mutatingwebhookconfigurations", namespaced=False)
LEASE = LEASES.path("kube-system", HAMI)


def kube_scheduler_configuration(kubeconfig, extender):
    managed = (GPU, GPU_MEMORY, GPU_PERCENT, GPU_CORES, B3.resource, f"{B3.resource}-memory")
    return {
        "apiVersion": "kubescheduler.config.k8s.io/v1",
        "kind": "KubeSchedulerConfiguration",
        "clientConnection": {"kubeconfig": str(kubeconfig)},
        "leaderElection": {"leaderElect": True, "resourceName": HAMI, "resourceNamespace": "kube-system"},
        "profiles": [{"schedulerName": HAMI}],
        "extenders": [
            {
                "urlPrefix": f"http://{extender}",
                "filterVerb": "filter",
                "bindVerb": "bind",
                "nodeCacheCapable": True,
                "weight": 1,
                "httpTimeout": "30s",
                "managedResources": [{"name": name, "ignoredByScheduler": True} for name in managed],
            }
        ],
    }


def submitted(name, pool, *containers, **fields):
    """As its author writes it, naming no scheduler."""
    return job(name, *containers, schedulerName="", nodeSelector={"pool": pool}, **fields)


def is_intercepted(live):
    stored = live.call("POST", PODS.path("default") + "?dryRun=All", submitted("probe", "none", container(gpus=1)))
    return stored["spec"]["schedulerName"] == HAMI


@pytest.fixture(scope="module")
def cluster(control_plane, binaries, tmp_path_factory):
    live, directory = LiveCluster(control_plane), tmp_path_factory.mktemp("hami")
    authority, extender, webhook = Authority(directory), f"127.0.0.1:{free_port()}", f"127.0.0.1:{free_port()}"
    files, configuration = authority.server(), directory / "kube-scheduler.yaml"
    configuration.write_text(yaml.safe_dump(kube_scheduler_configuration(control_plane.kubeconfig, extender)))
    with ExitStack() as stack:
        stack.callback(live.close, QUOTAS, EVENTS)
        stack.callback(live.call, "DELETE", LEASE)
        scheduler = live.standby(
            *("--extender-listen", extender, "--follow-lease", f"kube-system/{HAMI}"),
            *("--webhook-listen", webhook, "--webhook-scheduler-name", HAMI),
            *("--tls-cert-file", files.cert_file, "--tls-key-file", files.key_file),
            *("--policy", "binpack", "--device-policy", "spread"),
        )
        argv = [binaries.path("kube-scheduler"), f"--config={configuration}", "--secure-port=0"]
        stack.callback(control_plane.processes.start("hami-kube-scheduler", argv).stop)
        printed = moorage("webhook-config", "--url", f"https://{webhook}", "--ca-file", authority.ca_file)
        live.add(
            served_node("shared-0", card("A"), card("B"), labels={"pool": "shared"}),
            served_node("shared-1", card("C"), card("D"), labels={"pool": "shared"}),
            served_node("whole", card("E"), labels={"pool": "whole"}),
            served_node("mig", mig_card("M"), labels={"pool": "mig"}),
            served_node("npu", chip("N-0"), plugin=B3, labels={"pool": "npu"}),
        )
        wait_until(lambda: scheduler.get("/leader"))
        stack.callback(wait_until, lambda: not is_intercepted(live))
        stack.callback(live.remove, WEBHOOKS, "moorage")
        live.call("POST", WEBHOOKS.path(), yaml.safe_load(printed.stdout))
        wait_until(lambda: is_intercepted(live))
        yield live, stack.enter_context(live_kubelets(live))


def test_it_leads_on_the_host_that_holds_kube_schedulers_lease(cluster):
    live, _ = cluster
    assert live.call("GET", LEASE)["spec"]["holderIdentity"].startswith(f"{socket.gethostname()}_")


def test_a_burst_of_fractions_fills_every_card_and_no_more(cluster):
    live, kubelets = cluster
    names = [f"half-{index}" for index in range(8)]
    live.add(*(submitted(name, "shared", container(mib=7000, cores=40)) for name in names))
    written = started(live, kubelets, *names)
    assert sorted(one[NVIDIA.record] for one in written) == [f"{id},NVIDIA,7000,40:;" for id in "AABBCCDD"]
    assert {(one[NVIDIA.work_list], one[NVIDIA.phase]) for one in written} == {(";;", "success")}
    assert all(
        one["metadata"]["labels"] == {"hami.io/vgpu-node": one["spec"]["nodeName"]}
        for one in live.all(PODS)
        if one["metadata"]["name"] in names
    )

    live.add(submitted("late", "shared", container(mib=7000)))
    live.waiting("late", "2/2 CardInsufficientMemory")
    live.remove(PODS, "half-0")
    assert started(live, kubelets, "late")[0][NVIDIA.record] == f"{written[0][NVIDIA.record][0]},NVIDIA,7000,0:;"


def test_a_bare_count_takes_the_card_alone_and_leaves_hamis_events(cluster):
    live, kubelets = cluster
    live.add(submitted("bare", "whole", container(gpus=1)))
    assert started(live, kubelets, "bare")[0][NVIDIA.record] == "E,NVIDIA,16000,100:;"

    def reasons():
        return {event["reason"] for event in live.all(EVENTS) if event["involvedObject"]["name"] == "bare"}

    wait_until(lambda: reasons() >= {"FilteringSucceed", "BindingSucceed"})


def test_mig_instances_reach_their_own_containers(cluster):
    live, kubelets = cluster
    inits = [container("setup"), sidecar("proxy", mib=4000)]
    live.add(submitted("sliced", "mig", container("logs"), container("main", 2, 6000), inits=inits))
    (written,) = started(live, kubelets, "sliced")
    assert written[NVIDIA.record] == ";M,NVIDIA,4864,15:;;M,NVIDIA,9984,29:M,NVIDIA,9984,29:;"
    assert [(one["containerIndex"], one["deviceIndex"], one["migUUID"]) for one in json.loads(written[MIG])] == [
        (1, 0, "MIG-M-6"),
        (3, 0, "MIG-M-0"),
        (3, 1, "MIG-M-2"),
    ]
    # The records that the plugin completed still hold their slices.
    live.add(submitted("last", "mig", container(mib=6000)))
    assert json.loads(started(live, kubelets, "last")[0][MIG])[0]["migUUID"] == "MIG-M-4"
    live.add(submitted("no-slice", "mig", container(mib=100)))
    live.waiting("no-slice", "1/1 Card")


def test_vnpus_are_rounded_to_templates_until_the_chip_is_full(cluster):
    live, kubelets = cluster
    live.add(submitted("big", "npu", npu(20000)), submitted("pair", "npu", npu(100), npu(16384, name="second")))
    big, pair = (json.loads(written[B3.resource]) for written in started(live, kubelets, "big", "pair"))
    assert big == [{"UUID": "N-0", "temp": "vir10_3c_32g", "memory": 32768}]
    assert pair == [{"UUID": "N-0", "temp": "vir05_1c_16g", "memory": 16384}] * 2
    live.add(submitted("no-room", "npu", npu(100)))
    live.waiting("no-room", "1/1 CardInsufficientMemory")


def test_the_webhook_denies_what_a_quota_forbids(cluster):
    live, _ = cluster

    def refusal():
        try:
            live.call("POST", PODS.path("default") + "?dryRun=All", submitted("p", "none", container(mib=1, cores=5)))
        except AssertionError as refused:
            return str(refused)
        return ""

    live.call(
        "POST", QUOTAS.path("default"), {"metadata": {"name": "q"}, "spec": {"hard": {f"limits.{GPU_CORES}": "0"}}}
    )
    try:
        assert "exceeding resource quota q" in wait_until(refusal)
    finally:
        live.remove(QUOTAS, "q")
    wait_until(lambda: not refusal())
