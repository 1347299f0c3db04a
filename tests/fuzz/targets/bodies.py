"""The bodies of requests to the services, and of the assembler's answers to a launcher."""

import base64
import json
import socket

import msgspec

from moorage.assembler import server
from moorage.assembler.refusals import Refusal
from moorage.dialects import extender
from moorage.dialects.admission.admit import Options, Verdict, admit
from moorage.dialects.admission.configuration import service_target, url_target
from moorage.dialects.admission.launcher import Launcher
from moorage.dialects.admission.review import new_pod, read_review, write_answer
from moorage.dialects.catalog import DEFAULT_CATALOG
from moorage.dialects.quotas import account_of
from moorage.http.listening import parse_address
from moorage.launch.commands import command_for
from moorage.launch.errors import CannotStart, NoAnswer
from moorage.launch.protocol import read_order
from moorage.placement.engine import Engine
from moorage.placement.steps import finish
from moorage.scheduler.extender.filtering import choose_among, lacking_resources, load_nodes
from tests.fuzz.mutations import as_text
from tests.fuzz.target import LONGEST_ERROR, Target
from tests.support.hami import hami_node
from tests.support.manifests import container, node, pod

_OPTIONS = Options(wire_limits=True, launcher=lambda: Launcher(image="i", assembler_url="https://assembler.invalid"))


def _review(data):
    review = read_review(data)
    draft = new_pod(review)
    verdict = admit(draft, DEFAULT_CATALOG, _OPTIONS, lambda _pod: "") if draft else Verdict()
    response = json.loads(write_answer(review, verdict))["response"]
    assert len(verdict.denial) <= LONGEST_ERROR
    assert response["allowed"] != bool(verdict.denial)
    assert json.loads(base64.b64decode(response.get("patch", "W10="))) == verdict.patch


def _filter(data):
    call, engine = extender.read_filter(data), Engine()
    request = extender.request_without_rules(call.pod, DEFAULT_CATALOG)
    engine.observe(request)
    nodes, faults = finish(load_nodes(engine, call.nodes or [], DEFAULT_CATALOG))
    names = call.names or list(nodes)
    lacking_resources(engine.ledger, request, names)
    choice = finish(choose_among(engine, engine.ledger.quotas, account_of(call.pod), request, names))
    msgspec.json.encode(extender.filter_result(nodes=list(nodes.values()), failed=choice.failed | faults))


def _order(data):
    order = read_order(data)
    with socket.socket() as unconnected:
        unconnected.settimeout(order.hold_seconds + 10)
    for process in order.start.processes if order.start else ():
        try:
            command_for(process, ["run", "$(RANK)"], {"VISIBLE": "a,b"})
        except CannotStart as error:
            raise NoAnswer(f"{error!s:.200}") from None


def _address(data):
    text = data.decode(errors="replace")
    (url_target if "//" in text else service_target if "/" in text else parse_address)(text)


def _reviewed(manifest):
    request = {"uid": "u", "kind": {"kind": "Pod"}, "operation": "CREATE", "namespace": "n", "object": manifest}
    return {"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "request": request}


_ENGINE = container(
    "main",
    2,
    1000,
    cpu=1,
    command=["serve"],
    args=["--fast"],
    env=[{"name": "A", "valueFrom": {"fieldRef": {"fieldPath": "metadata.name"}}}],
    volumeMounts=[{"name": "v", "mountPath": "/v"}],
    securityContext={"runAsUser": 5},
)
_REVIEWS = (
    pod("p", None, 1000, initContainers=[container("first", limits={"nvidia.com/priority": 1})]),
    pod("p", containers=[container(limits={"huawei.com/Ascend910B3": 1, "huawei.com/Ascend910B3-memory": 9000})]),
    pod(
        "p",
        containers=[_ENGINE],
        labels={"moorage.dev/instance": "job"},
        annotations={"moorage.dev/launch": "main"},
        volumes=[{"name": "v", "emptyDir": {}}],
        readinessGates=[{"conditionType": "c"}],
        securityContext={"runAsUser": 5},
    ),
)
_FILTERS = (
    {"Pod": pod("p", 1, 1000), "NodeNames": ["a", "b"]},
    {"pod": pod("p", 2, 1000, cores=10), "nodes": {"items": [node("a"), hami_node("b")]}},
)
_BIND = {"PodNamespace": "n", "PodName": "p", "PodUID": "u", "Node": "a"}
_REFIT = _BIND | {"nodeName": "a", "containerIndex": 0, "deviceType": "NVIDIA", "allowedDeviceUUIDs": ["g"]}
_REPORT = {"version": 1, "launcher": "l", "sequence": 1, "activity": "idle", "detail": "d", "claimsMaster": True}
_PROCESS = {"arguments": ["-v"], "environment": {"RANK": "0"}, "deviceVariables": {"VISIBLE": [1]}, "probePort": 80}
_START = {"run": "r", "generation": 1, "nodeRank": 0, "address": "a", "processes": [_PROCESS], "rankTable": True}
_ORDER = {"version": 1, "action": "run", "tag": "t", "holdSeconds": 5, "start": _START}

TARGETS = {
    "webhook": Target(_review, [*map(_reviewed, _REVIEWS)]),
    "filter": Target(_filter, _FILTERS),
    "bind": Target(extender.read_bind, (_BIND,)),
    "refit": Target(extender.read_refit, (_REFIT,)),
    "check-in": Target(server._read_report, (_REPORT,), Refusal),
    "launch-order": Target(_order, (_ORDER,), NoAnswer),
    "address": Target(_address, ("host.invalid:9395", "ns/name:443", "https://host.invalid:443/x"), write=as_text),
}
