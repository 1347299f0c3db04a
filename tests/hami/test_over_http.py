"""/filter, /bind and /refit of real `moorage scheduler` processes, over TLS on loopback."""

import http.client
import json
import time
from contextlib import ExitStack, closing

import pytest

from moorage.dialects.admission.admit import Options
from moorage.http.probes import ProbesPort
from moorage.kube.resources import EVENTS, PODS, Resource
from moorage.model.errors import InvalidInput
from moorage.sandbox.processes import free_port
from moorage.scheduler.extender.app import FILTER_LIMIT_BYTES, SMALL_LIMIT_BYTES
from moorage.scheduler.listeners import plan_listeners
from tests.hami.fleet import card, job, placed, served_node
from tests.support.certificates import Authority
from tests.support.device_plugins import NVIDIA, annotations_of
from tests.support.live import LiveCluster
from tests.support.manifests import container, shares_of
from tests.support.sandbox import wait_until
from tests.support.tables import cases

ACCOUNTS = Resource("", "v1", "serviceaccounts", namespaced=True)
ROLES, BINDINGS = (Resource("rbac.authorization.k8s.io", "v1", kind, True) for kind in ("roles", "rolebindings"))
AT_ONCE_SECONDS = 5  # Far below kube-scheduler's 30, and enough for a busy machine.


class Endpoint:
    def __init__(self, port, context=None):
        self.port, self._context = port, context

    def post(self, path, body, **headers):
        """The status, and the answer as JSON if it is that."""
        if self._context:
            connection = http.client.HTTPSConnection("127.0.0.1", self.port, context=self._context, timeout=60)
        else:
            connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=60)
        with closing(connection):
            connection.request("POST", path, body if isinstance(body, bytes) else json.dumps(body), headers)
            answer = connection.getresponse()
            text = answer.read().decode()
            return answer.status, json.loads(text) if "json" in answer.headers["Content-Type"] else text


class Cluster:
    def __init__(self, live, directory):
        self.live, self.authority = live, Authority(directory)
        self.extender = Endpoint(free_port(), self.authority.client_context(self.authority.client()))
        self.webhook, self.follower = Endpoint(free_port(), self.authority.client_context()), Endpoint(free_port())

    def start(self):
        files = self.authority.server()
        follower = self.live.standby(
            "--extender-listen", f"127.0.0.1:{self.follower.port}", "--follow-lease", "kube-system/held-by-nobody"
        )
        self.live.start(
            *("--extender-listen", f"127.0.0.1:{self.extender.port}"),
            *("--extender-client-ca-file", self.authority.ca_file),
            *("--webhook-listen", f"127.0.0.1:{self.webhook.port}"),
            *("--tls-cert-file", files.cert_file, "--tls-key-file", files.key_file),
        )
        wait_until(lambda: follower.get("/healthz"))

    def token(self, account, node):
        """As the kubelet would mount it into a device plugin's pod."""
        name = f"{account}-on-{node}"
        if not self.live.get(PODS, name):
            self.live.add(job(name, container(), nodeName=node, serviceAccountName=account))
        request = {"spec": {"boundObjectRef": {"apiVersion": "v1", "kind": "Pod", "name": name}}}
        return self.live.call("POST", ACCOUNTS.path("default", account, "token"), request)["status"]["token"]

    def refit(self, name, token, *allowed, **changes):
        pod = self.live.get(PODS, name)
        body = {"podUID": pod["metadata"]["uid"], "podNamespace": "default", "podName": name}
        body |= {"nodeName": pod["spec"]["nodeName"], "containerIndex": 1, "containerName": "main"}
        body |= {"deviceType": "NVIDIA", "allowedDeviceUUIDs": allowed} | changes
        return self.webhook.post("/refit", body, **({"Authorization": f"Bearer {token}"} if token else {}))

    def has_room(self, node, id, mib):
        probe = job("probe", container("main", 1, mib), annotations={"nvidia.com/use-gpuuuid": id})
        probe["metadata"]["uid"] = "probe"
        fits = self.extender.post("/filter", {"Pod": probe, "NodeNames": [node]})[1]["NodeNames"] == [node]
        self.extender.post("/filter", {"Pod": probe, "NodeNames": []})  # That withdraws the booking.
        return fits


def being_admitted(name, node, id):
    listed = f";{id},NVIDIA,9000,20:;"
    written = {NVIDIA.work_list: listed, NVIDIA.phase: "allocating"}
    return placed(name, node, listed, container("main", 1, 9000, cores=20), inits=[container("i")], annotations=written)


@pytest.fixture(scope="module")
def cluster(control_plane, tmp_path_factory):
    live = LiveCluster(control_plane)
    rule = {"apiGroups": [""], "resources": ["pods"], "verbs": ["patch"]}
    subject = {"kind": "ServiceAccount", "name": "plugin", "namespace": "default"}
    with ExitStack() as stack:
        stack.callback(live.close, EVENTS)
        for resource, name, fields in (
            (ACCOUNTS, "plugin", {}),
            (ACCOUNTS, "bystander", {}),
            (ROLES, "plugin", {"rules": [rule]}),
            (BINDINGS, "plugin", {"subjects": [subject], "roleRef": {"kind": "Role", "name": "plugin"}}),
        ):
            live.call("POST", resource.path("default"), {"metadata": {"name": name}} | fields)
            stack.callback(live.remove, resource, name)
        live.add(served_node("n1", card("A"), card("B"), card("C")), served_node("n2", card("D"), card("E")))
        live.add(served_node("n3", card("F")))
        live.add(being_admitted("stays", "n1", "A"), being_admitted("neighbour", "n1", "B"))
        live.add(being_admitted("moves", "n2", "D"))
        cluster = Cluster(live, tmp_path_factory.mktemp("tls"))
        cluster.start()
        yield cluster


def plan(address, files=None, client_ca_file=None):
    """Planning opens no socket, whatever it decides."""
    cert_file, key_file = (files.cert_file, files.key_file) if files else (None, None)
    others = {"probes": ProbesPort(), "webhook": None, "admission": Options()}
    return plan_listeners(
        extender=address, cert_file=cert_file, key_file=key_file, client_ca_file=client_ca_file, **others
    )


@pytest.mark.parametrize("address", ["0.0.0.0:443", "[::]:443", "192.0.2.1:443", "scheduler.invalid:443"])
def test_beyond_loopback_the_extender_needs_a_client_ca(address, tmp_path):
    authority = Authority(tmp_path)
    with pytest.raises(InvalidInput, match=r"will not listen on .* without --extender-client-ca-file"):
        plan(address, authority.server())
    assert plan(address, authority.server(), authority.ca_file).extender_tls


def test_with_a_client_ca_only_its_clients_filter_and_bind(cluster, tmp_path):
    cluster.live.add(job("p", container("main", 1, 500)))
    pod = cluster.live.get(PODS, "p")
    call = {"Pod": pod, "Nodes": None, "NodeNames": ["n3"]}
    for shown in (None, Authority(tmp_path, "other").client()):
        with pytest.raises(OSError, match=r"(?i)certificate|unknown.ca|reset|closed|EOF|pipe"):
            Endpoint(cluster.extender.port, cluster.authority.client_context(shown)).post("/filter", call)
    assert [cluster.webhook.post(path, call)[0] for path in ("/filter", "/bind")] == [404, 404]

    unset = dict.fromkeys(("Nodes", "FailedNodes", "FailedAndUnresolvableNodes"))
    assert cluster.extender.post("/filter", call) == (200, unset | {"NodeNames": ["n3"], "Error": ""})
    bind = {"PodName": "p", "PodNamespace": "default", "PodUID": pod["metadata"]["uid"], "Node": "n3"}
    assert cluster.extender.post("/bind", bind) == (200, {"Error": ""})
    assert annotations_of(cluster.live.get(PODS, "p"))[NVIDIA.record] == "F,NVIDIA,500,0:;"


def test_a_follower_refuses_at_once(cluster):
    cluster.live.add(job("refused", container("main", 1, 500)))
    pod, began = cluster.live.get(PODS, "refused"), time.monotonic()
    bind = {"PodName": "refused", "PodNamespace": "default", "PodUID": pod["metadata"]["uid"], "Node": "n3"}
    for path, body in (("/filter", {"Pod": pod, "NodeNames": ["n3"]}), ("/bind", bind)):
        status, answer = cluster.follower.post(path, body)
        assert (status, "not the leader" in answer["Error"]) == (200, True)
    assert time.monotonic() - began < AT_ONCE_SECONDS
    assert cluster.live.get(PODS, "refused") == pod


@cases("path, limit", {"filter": ("/filter", FILTER_LIMIT_BYTES), "bind": ("/bind", SMALL_LIMIT_BYTES)})
def test_a_body_past_the_limit_is_refused_before_it_has_been_sent(cluster, path, limit):
    began = time.monotonic()
    answer = cluster.extender.post(path, b"{", **{"Content-Length": str(limit + 1)})
    assert answer == (413, f"The body is larger than the limit of {limit >> 20} MiB.\n")
    assert time.monotonic() - began < AT_ONCE_SECONDS


@pytest.mark.parametrize("path", ["/filter", "/bind"])
@pytest.mark.parametrize("body", [b"", b"{", b"{}", b"\xff", b'{"Pod": 1, "PodNamespace": 1}'])
def test_a_malformed_body_gets_its_cause_in_the_protocols_own_field(cluster, path, body):
    status, answer = cluster.extender.post(path, body)
    assert status == 200
    assert "cannot be read" in answer["Error"] or "the body has no" in answer["Error"]


def test_a_simulation_of_five_thousand_nodes_is_answered(cluster):
    images = [{"names": [f"example.invalid/image-{index}@sha256:{'0' * 64}"], "sizeBytes": 1} for index in range(30)]
    nodes = [
        served_node(f"s{index}", *(card(f"s{index}-{n}", devmem=80000 if index == 4321 else 16000) for n in range(8)))
        for index in range(5000)
    ]
    for node in nodes:
        node["status"]["images"] = images
    body = json.dumps({"Pod": job("big", container("main", 2, 40000)), "Nodes": {"items": nodes}}).encode()
    assert len(body) > 25 * 2**20
    status, answer = cluster.extender.post("/filter", body)
    assert (status, answer["Error"], answer["Nodes"]["items"]) == (200, "", [nodes[4321]])


def test_a_refit_needs_the_token_of_a_plugin_on_the_pods_node(cluster):
    before = cluster.live.get(PODS, "stays")
    for token, status, cause in (
        (None, 401, "as a bearer token"),
        ("not-a-token", 401, "does not accept the token"),
        (cluster.token("plugin", "n2"), 403, "not bound to a pod on node n1"),
        (cluster.token("bystander", "n1"), 403, "bystander may not patch pods default/stays"),
    ):
        got, answer = cluster.refit("stays", token, "C")
        assert (got, answer["succeeded"]) == (status, False)
        assert cause in answer["failureReason"]
    assert cluster.live.get(PODS, "stays") == before


@cases(
    "allowed, changes, cause",
    {
        "no room": (["B"], {}, "CardInsufficientMemory"),
        "another node's card": (["E"], {}, "CardUuidMismatch"),
        "no card at all": ([], {}, "allowedDeviceUUIDs"),
        "another pod of that name": (["C"], {"podUID": "old"}, "with that uid is not bound"),
        "a wrong position": (["C"], {"containerIndex": 0}, "no container 'main' at index 0"),
        "another vendor": (["C"], {"deviceType": "DCU"}, "holds no DCU device"),
    },
)
def test_a_refit_that_cannot_be_done_changes_nothing(cluster, allowed, changes, cause):
    before = cluster.live.get(PODS, "stays")
    status, answer = cluster.refit("stays", cluster.token("plugin", "n1"), *allowed, **changes)
    assert (status, answer["succeeded"]) == (200, False)
    assert cause in answer["failureReason"]
    assert cluster.live.get(PODS, "stays") == before
    assert (cluster.has_room("n1", "A", 7001), cluster.has_room("n1", "C", 16000)) == (False, True)


def test_a_container_that_has_been_given_its_card_is_not_moved(cluster):
    """A plugin that has waited two seconds in vain goes on with the old card, and its call may arrive after that."""
    consumed = being_admitted("served", "n4", "G")
    annotations_of(consumed)[NVIDIA.work_list] = ";;;"
    cluster.live.add(served_node("n4", card("G"), card("H")))
    wait_until(lambda: cluster.has_room("n4", "G", 16000))
    cluster.live.add(consumed)
    before = cluster.live.get(PODS, "served")
    _, answer = cluster.refit("served", cluster.token("plugin", "n4"), "H")
    assert answer == {"succeeded": False, "failureReason": "container 'main' has been given its devices already"}
    assert (cluster.live.get(PODS, "served"), cluster.has_room("n4", "H", 16000)) == (before, True)


def test_a_refit_rewrites_both_lists_and_the_ledger(cluster):
    answer = cluster.refit("moves", cluster.token("plugin", "n2"), "E")
    assert answer == (200, {"succeeded": True, "containerDevices": "E,NVIDIA,9000,20:"})
    assert not cluster.has_room("n2", "E", 7001)
    pod = cluster.live.get(PODS, "moves")
    assert [annotations_of(pod)[key] for key in (NVIDIA.record, NVIDIA.work_list)] == [";E,NVIDIA,9000,20:;"] * 2
    assert shares_of(pod) == {"main": [("E", 9000, 20)]}
    wait_until(lambda: cluster.has_room("n2", "D", 16000) and cluster.has_room("n2", "E", 7000), 20)
