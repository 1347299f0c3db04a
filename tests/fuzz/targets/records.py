"""What the other services read from Kubernetes' objects, and the SDK from its caller."""

import contextlib
import json
from datetime import UTC, datetime

import msgspec

from moorage.agent.vetting import live_grants
from moorage.assembly import rank_table
from moorage.assembly.assignments import assemble
from moorage.assembly.peers import Peers
from moorage.assembly.ranks import rank
from moorage.assembly.specs import check_spec, misfit
from moorage.assembly.starts import start_for
from moorage.dialects import gang_objects, health, locks, objects, quantity
from moorage.dialects.catalog import DEFAULT_CATALOG
from moorage.dialects.fault_policy import read_policy
from moorage.dialects.instances import objects as instances
from moorage.dialects.instances import routes
from moorage.dialects.instances.members import read_member
from moorage.health.node import NodeHealth
from moorage.health.policy import BUILT_IN
from moorage.kube import decoding
from moorage.kube.errors import KubeError
from moorage.launch.protocol import read_order
from moorage.model.errors import InvalidInput
from moorage.model.health import Activity, Checkup, Scope, Signal
from moorage.replay.timed.pruning import Pruner
from moorage.sandbox.faults import read_faults
from moorage.sdk import arguments
from tests.fuzz.mutations import YAML_FRAGMENTS, as_text, encode
from tests.fuzz.scenes.builders import NOW, ZONE
from tests.fuzz.target import LONGEST_ERROR, Target
from tests.support.instances import ascend_member, instance, member
from tests.support.manifests import grant, pod

_MOST_ASSEMBLED = 64  # Pods. A larger spec is only checked.


def _text(data):
    """An annotation has come through a JSON decoder, so it is valid Unicode."""
    return data.decode(errors="replace")


def _decoded(data, type):
    try:
        return decoding.read_answer(data, type)
    except KubeError as error:
        raise InvalidInput(str(error)) from None


def _quantity(data):
    amount = quantity.amount("memory", _text(data))
    assert 0 <= amount - min(quantity.parse(_text(data)), 2**63 - 1) < 1


def _lock(data):
    if (taken := locks.read_lock(_text(data)).taken) is None:
        raise InvalidInput("malformed")
    (datetime.now(UTC) - taken).total_seconds()


def exercise(node):
    """Puts a node's health through a fault, a reset and a day."""
    node.set_devices({"a": "", "b": ""}, (), 1.7e9)
    for now in (1.7e9, 1.7e9 + 60, 1.7e9 + 86_400):
        node.signal(Signal(device="a", code="Xid-48"), now)
        idle = Activity(utilisation=0, memory_percent=1, packets=0, cpu_seconds=0)
        node.checkup([Checkup(device=id, standing={Scope.CHIP: ()}, processes=(), activity=idle) for id in "ab"], now)
        node.advance(now, (), node.report().reset_request)
        node.reset_ended("", now)
        assert node.next_deadline() > now
    assert health.read_report(health.write(node.report())) == node.report()


def _orders(data):
    orders = health.read_orders(_text(data))
    assert health.read_orders(health.write(orders)) == orders
    node = NodeHealth(None, BUILT_IN, "boot", 0)
    node.set_orders(orders, 0)
    exercise(node)


def _report(data):
    report = health.read_report(_text(data))
    assert health.read_report(health.write(report)) == report


def _policy(name):
    return lambda data: exercise(NodeHealth(None, read_policy({name: _text(data)}), "boot", 0))


def _assemble(spec, members):
    if len(members) != spec.pods or any(misfit(spec, one) for one in members):
        return
    assembly = assemble(spec, rank(members), instance="job", run="r", generation=1)
    start = msgspec.json.encode(start_for(assembly, 0, Peers(), ("default", "job")))
    assert read_order(b'{"action": "run", "tag": "t", "start": %s}' % start).start.node_rank == 0
    routes.marks_for(spec, assembly.assignments[0])
    if assembly.needs_rank_table:
        msgspec.json.encode(rank_table.rank_table(assembly))


def _instance(data):
    stored = _decoded(data, instances.Instance)
    with contextlib.suppress(InvalidInput):
        msgspec.json.encode(Pruner(DEFAULT_CATALOG).prune(stored))
    if status := instances.read_status(stored):
        again = _decoded(msgspec.json.encode(instances.status_body("job", "", "", status)), instances.Instance)
        assert instances.read_status(again).seats == status.seats
    check_spec(spec := instances.read_spec(stored))
    pods = (member(n, gpus=spec.devices_per_pod) for n in range(spec.pods if spec.pods <= _MOST_ASSEMBLED else 0))
    _assemble(spec, [read_member(_decoded(encode(one), objects.Pod), {}) for one in pods])


def _member(data):
    stored = _decoded(data, objects.Pod)
    live_grants(stored)
    routes.metadata_changes(stored.metadata, routes.UNMARKED)
    written = instance(pods=1, engine="vllm", parallel={"tensor": 2})
    _assemble(instances.read_spec(_decoded(encode(written), instances.Instance)), [read_member(stored, {ZONE: "z"})])


def _watch(data):
    reader = decoding.reader_for(objects.Pod)
    assert len(str(decoding.failure(500, data))) <= LONGEST_ERROR
    reader.page(data) if b"items" in data else reader.event(data)


def _group(data):
    """JSON stands for the caller's Python values, which include NaN and lone surrogates."""
    try:
        name, namespace, lifetime, *rest = json.loads(data)
    except (ValueError, TypeError, RecursionError):
        return
    try:
        arguments.check_namespace(namespace), arguments.is_detached(lifetime)
        metadata = {"name": arguments.object_name(name)}
        spec = arguments.group_spec(*[*rest, *[None] * 6][:6])
    except ValueError as error:
        if type(error) is not ValueError:
            raise
        raise _Mistake(str(error)) from None
    gang_objects.read_group(
        _decoded(msgspec.json.encode({"metadata": metadata, "spec": spec}), gang_objects.GangObject)
    )


class _Mistake(Exception):
    """A plain ValueError from the SDK."""


_FAULT = {"code": "Xid-48", "scope": "chip", "level": "Reset", "since": 1.7e9}
_REPORT = {
    "version": 1,
    "devices": {"a": {"phase": "OutOfService", "verdict": {"usable": False}, "faults": [_FAULT], "resetsLeft": 2}},
    "history": [{"at": 1.7e9, "device": "a", "kind": "DeviceFault", "text": "t"}],
    "lastOrder": 1,
}
_ORDERS = {"version": 1, "cordoned": {"b": "why"}, "once": [{"number": 1, "device": "a", "action": "reset"}]}
_POLICY = {
    "levels": {"Xid-48": "Reset", "0x80E01801": "Isolate"},
    "frequency": [{"codes": ["Xid-48"], "times": 2, "windowSeconds": 99, "level": "Isolate", "releaseSeconds": 9}],
    "duration": [{"codes": ["Xid-48"], "afterSeconds": 5, "level": "Isolate", "releaseSeconds": 5}],
    "hang": {"enabled": True, "intervalSeconds": 5, "samples": 2, "utilisation": 1, "packets": 5, "memoryGrowth": 1},
    "reset": {"idleSeconds": 1, "attempts": 2, "refillSeconds": 60},
    "oneOffSeconds": 30,
}
_RULE = {"EventId": ["80E01801"], "FaultHandling": "SeparateNPU"}
_CUSTOMIZATION = {
    "FaultFrequency": [_RULE | {"TimeWindow": 60, "Times": 2, "ReleaseTimeWindow": 60}],
    "FaultDuration": [_RULE | {"FaultTimeout": 5, "RecoverTimeout": 5}],
}
_STATUS = {"version": 1, "phase": "Running", "generation": 1, "restarts": 0, "since": NOW, "notBefore": NOW}
_INSTANCES = [
    instance(
        engine=engine,
        role="prefill",
        port=8000,
        parallel={"data": 2, "tensor": 2, "pipeline": 1},
        engineOptions={"masterPort": "29500"},
        restart={"budget": 3, "backoffSeconds": 1},
        servingLabels={"a": "b"},
    )
    | {"status": _STATUS | {"seats": ["p/u/l"], "endedFor": [0]}}
    for engine in ("vllm", "sglang", "generic")
]
_ASCEND_MEMBER = ascend_member(0)
_ASCEND_MEMBER["metadata"]["annotations"] |= {"sp-block": "2", routes.RECORD: '{"version":1,"labels":["a"]}'}
_MEMBERS = (_ASCEND_MEMBER, member(0, gpus=2, annotations=grant(main=[("a", 1, 0), ("b", 1, 0)])))
_EVENTS = (
    {"type": "ADDED", "object": pod("p", 1)},
    {"type": "BOOKMARK", "object": {"metadata": {"resourceVersion": "5"}}},
    {"metadata": {"continue": "c"}, "items": [pod("p", 1)], "message": "m", "code": 410},
)
_GROUP = ["g", "default", "detached", [{"CPU": 1, "GPU": 0.5}], None, [{ZONE: "!z"}], {ZONE: "PACK"}, 5, [{"key": "k"}]]

TARGETS = {
    "quantity": Target(_quantity, ("1500m", "8Gi", "1.5e3"), write=as_text),
    "lock": Target(_lock, (f"{NOW},default,p",), write=as_text),
    "device-orders": Target(_orders, (_ORDERS,)),
    "health-report": Target(_report, (_REPORT,)),
    "fault-policy": Target(_policy("policy.yaml"), (_POLICY,), fragments=YAML_FRAGMENTS),
    "fault-codes": Target(_policy("faultCode.json"), ({"RestartNPUCodes": ["80E01801"], "SeparateNPUCodes": []},)),
    "switch-codes": Target(_policy("SwitchFaultCode.json"), ({"ResetFaultCodes": ["[0x00f1,155909,na,na]"]},)),
    "fault-rules": Target(_policy("faultCustomization.json"), (_CUSTOMIZATION,)),
    "injected-faults": Target(lambda data: read_faults(_text(data)), ([{"device": 0, "code": "c", "severity": 3}],)),
    "instance": Target(_instance, _INSTANCES),
    "instance-member": Target(_member, _MEMBERS),
    "api-answer": Target(_watch, _EVENTS, KubeError),
    "sdk-arguments": Target(_group, (_GROUP,), _Mistake),
}
