"""A real assembler process and API server, with real tokens. The test plays the kubelet and the launchers."""

import gzip
import json
import subprocess
import sys
import urllib.error
import urllib.request

import pytest

from moorage.dialects.instances import keys
from moorage.kube.resources import EVENTS, INSTANCES, PODS, Resource
from moorage.sandbox.processes import free_port
from tests.support.certificates import Authority
from tests.support.instances import ascend_member, instance, member
from tests.support.live import LiveCluster, moorage
from tests.support.sandbox import wait_until

ACCOUNTS = Resource("", "v1", "serviceaccounts", namespaced=True)


class Rig(LiveCluster):
    def __init__(self, plane, directory):
        super().__init__(plane)
        self.address = f"127.0.0.1:{free_port()}"
        authority, config = Authority(directory), directory / "assembler.yaml"
        config.write_text("heartbeatSeconds: 30\nsilenceSeconds: 300\n")
        pair, trust = authority.server(), urllib.request.HTTPSHandler(context=authority.client_context())
        self._launchers = urllib.request.build_opener(trust, urllib.request.ProxyHandler({}))
        flags = ["--kubeconfig", plane.kubeconfig, "--listen", self.address, "--config", config]
        flags += ["--tls-cert-file", pair.cert_file, "--tls-key-file", pair.key_file]
        self.process = plane.processes.start("assembler", [sys.executable, "-m", "moorage", "assembler", *flags])

    def ask(self, path, token=None, body=None, headers=()):
        """The status and the body."""
        self.process.check()
        headers = dict(headers) | ({"Authorization": f"Bearer {token}"} if token else {})
        data = json.dumps(body).encode() if isinstance(body, dict) else body
        try:
            with self._launchers.open(urllib.request.Request(f"https://{self.address}{path}", data, headers)) as answer:
                return answer.status, answer.read()
        except urllib.error.HTTPError as error:
            with error:
                return error.code, error.read()
        except OSError:
            return 0, b""

    def check_in(self, token, **report):
        status, body = self.ask("/v1/check-in", token, {"launcher": "one", "sequence": 1, "activity": "idle"} | report)
        return json.loads(body) | {"status": status}

    def run_pod(self, manifest):
        """Returns its token."""
        self.add(manifest)
        name = manifest["metadata"]["name"]
        self.call("PATCH", PODS.path("default", name, "status"), {"status": manifest["status"]})
        return self.token(name)

    def token(self, pod, audience=keys.TOKEN_AUDIENCE):
        bound = {"boundObjectRef": {"apiVersion": "v1", "kind": "Pod", "name": pod}} if pod else {}
        request = {"spec": {"audiences": [audience]} | bound}
        return self.call("POST", ACCOUNTS.path("default", "default", "token"), request)["status"]["token"]

    def started(self, tokens):
        def starts():
            orders = [self.check_in(token) for token in tokens]
            return all(order.get("start") for order in orders) and [order["start"] for order in orders]

        return wait_until(starts)


@pytest.fixture(scope="module")
def rig(control_plane, installed_crds, tmp_path_factory):
    rig = Rig(control_plane, tmp_path_factory.mktemp("assembler"))
    if not rig.get(ACCOUNTS, "default"):
        rig.call("POST", ACCOUNTS.path("default"), {"metadata": {"name": "default"}})
    wait_until(lambda: rig.ask("/leader")[0] == 200)
    yield rig
    rig.process.stop()
    rig.close(INSTANCES, EVENTS)


def test_an_instance_starts_is_routed_to_and_is_withdrawn(rig):
    def routing(name):
        pod = rig.get(PODS, name)
        conditions = {each["type"]: each["status"] for each in pod["status"].get("conditions", [])}
        return pod["metadata"]["labels"].get(keys.SERVING), conditions.get(keys.SERVING)

    rig.call("POST", INSTANCES.path("default"), instance("serve", restart={"backoffSeconds": 0}))
    tokens = [rig.run_pod(member(index, "serve")) for index in range(2)]
    starts = rig.started(tokens)
    assert [(start["nodeRank"], start["address"]) for start in starts] == [(0, "2001:db8::1"), (1, "2001:db8::2")]
    for token in tokens:
        rig.check_in(token, activity="ready", run=starts[0]["run"], sequence=2)
    wait_until(lambda: routing("serve-0") == routing("serve-1") == ("true", "True"))

    rig.remove(PODS, "serve-1")
    wait_until(lambda: routing("serve-0") == (None, "False"))
    [event] = wait_until(lambda: [e for e in rig.all(EVENTS) if e["involvedObject"]["name"] == "serve"])
    assert (event["involvedObject"]["kind"], event["reason"]) == ("Instance", "Restarting")
    assert rig.check_in(tokens[1])["status"] in (401, 403)  # The API server remembers a token for ten seconds.
    assert rig.ask("/readyz") == rig.ask("/healthz") == (200, b"ok\n")
    assert b"moorage_assembler_restarts_total 1.0" in rig.ask("/metrics")[1]


def test_only_a_runs_members_can_read_its_rank_table(rig):
    for name in ("ours", "theirs"):
        rig.call("POST", INSTANCES.path("default"), instance(name, pods=1, parallel={"tensor": 2}))
    ours, theirs = (rig.run_pod(ascend_member(0, name)) for name in ("ours", "theirs"))
    start, _ = rig.started([ours, theirs])
    path = f"/v1/rank-table?run={start['run']}"
    status, table = rig.ask(path, ours)
    assert (status, json.loads(table)["server_list"][0]["container_ip"]) == (200, "2001:db8::1")
    assert gzip.decompress(rig.ask(path, ours, headers={"Accept-Encoding": "gzip"})[1]) == table

    assert rig.ask(path, theirs)[0] == 409
    unlabelled = rig.run_pod(member(0, "plain") | {"metadata": {"name": "plain"}})
    strangers = {
        None: (401, "no bearer token"),
        "not-a-token": (401, "is forged"),
        rig.token("ours-0", audience="another"): (401, "another audience"),
        rig.token(None): (401, "not bound to a pod"),
        unlabelled: (403, "in no instance"),
    }
    for token, (status, saying) in strangers.items():
        answer = rig.check_in(token)
        assert (answer["status"], rig.ask(path, token)[0]) == (status, status)
        assert saying in answer["error"]


def test_a_pod_that_leaves_its_instance_keeps_no_trace_of_routing(rig):
    rig.call("POST", INSTANCES.path("default"), instance("lone", pods=1))
    token = rig.run_pod(member(0, "lone"))
    rig.check_in(token, activity="ready", run=rig.started([token])[0]["run"], sequence=2)
    wait_until(lambda: keys.SERVING in rig.get(PODS, "lone-0")["metadata"]["labels"])
    rig.call("PATCH", PODS.path("default", "lone-0"), {"metadata": {"labels": {keys.INSTANCE: None}}})
    wait_until(lambda: keys.SERVING not in rig.get(PODS, "lone-0")["metadata"]["labels"])
    assert "annotations" not in rig.get(PODS, "lone-0")["metadata"]


BAD_BODIES = {
    "not JSON": (b"{", 400, "not a report"),
    "a field of the wrong kind": ({"launcher": "a", "sequence": 1, "activity": "bored"}, 400, "$.activity"),
    "a later version": ({"version": 2}, 400, "version is 2"),
    "a long launcher": ({"launcher": "a" * 65, "sequence": 1, "activity": "idle"}, 400, "launcher must be"),
    "too large": (b" " * 20_000, 413, "larger than the limit"),
}


@pytest.mark.parametrize(("body", "status", "saying"), BAD_BODIES.values(), ids=list(BAD_BODIES))
def test_a_bad_body_gets_a_real_status_and_its_cause(rig, body, status, saying):
    answer = rig.ask("/v1/check-in", "token", body)
    assert answer[0] == status
    assert saying in json.loads(answer[1])["error"]


def test_it_will_not_listen_beyond_loopback_in_the_clear(tmp_path):
    ended = moorage("assembler", "--listen", "0.0.0.0:0", "--kubeconfig", tmp_path / "absent")
    assert ended.returncode == 1
    assert "without --tls-cert-file and --tls-key-file" in ended.stderr


def test_it_loads_neither_numpy_nor_the_scheduler():
    code = "import sys, moorage.cli.assembler, moorage.assembler.process; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert {"numpy", "moorage.scheduler"}.isdisjoint(loaded)
