"""Files that people name on a command line, and what a kubeconfig's plugin prints."""

import contextlib
import math
from pathlib import Path

import yaml

from moorage.assembler.settings import read_timing
from moorage.dialects.admission.configuration import configuration
from moorage.dialects.catalog import DEFAULT_CATALOG
from moorage.dialects.hami.config import read_device_config
from moorage.dialects.nodes import read_node
from moorage.dialects.pods import read_request
from moorage.dialects.xpu.config import with_xpu_templates
from moorage.kube import kubeconfig
from moorage.kube.errors import BadConfig
from moorage.kube.exec_plugin import read_credentials
from moorage.model.errors import InvalidInput
from moorage.placement.engine import Engine
from moorage.replay.offline import build_engine, request_for
from moorage.replay.timed.capture import read_capture
from moorage.replay.timed.measures import measure
from moorage.replay.timed.simulation import simulate
from moorage.replay.timed.staging import Wishes, stage
from moorage.replay.trace import read_nodes
from moorage.scheduler.settings import Settings
from tests.fuzz.mutations import YAML_FRAGMENTS, as_text
from tests.fuzz.scenes.builders import NOW
from tests.fuzz.scenes.devices import FOREIGN
from tests.fuzz.target import LONGEST_ERROR, Target, saved
from tests.support import traces
from tests.support.manifests import as_node, as_pod, grant, node, pod
from tests.support.queues import queue

_NODES = b"sn,cpu_milli,memory_mib,gpu,model\nn,64000,262144,2,T4\n"
_PODS = b"name,cpu_milli,memory_mib,num_gpu,gpu_milli,queue\np,1000,1024,1,500,team\n"


def _use_catalog(catalog):
    configuration(catalog, {})
    for scene in FOREIGN:
        first, *_, last = scene.values()
        engine = Engine()
        engine.set_node(read_node(as_node(first), catalog=catalog))
        with contextlib.suppress(InvalidInput):  # The file may have renamed what the pod asks for.
            engine.choose(read_request(as_pod(last | {"metadata": dict(last["metadata"])}), catalog))


def _kubeconfig(data):
    with saved(data) as path:
        kubeconfig.load(path)  # It connects to nothing, and runs no plugin.


def _replay(wishes, capture=None):
    scenario, _ = stage(wishes, capture, Settings(), lambda _warning: None)
    measure(simulate(scenario, Settings()))


def _node_trace(data):
    with saved(data) as path:
        nodes, skipped = read_nodes(path)
    assert all(len(row.message) < LONGEST_ERROR for row in skipped)
    build_engine(nodes).choose(request_for(traces.pod("p", share=500)))


def _pod_trace(data):
    with saved(_NODES) as nodes, saved(data) as pods:
        _replay(Wishes(nodes=nodes, pods=pods, departures=True))


def _queues(data):
    with saved(_NODES) as nodes, saved(_PODS) as pods, saved(data) as queues:
        _replay(Wishes(nodes=nodes, pods=pods, queues=queues, duration=60))


def _snapshot(data):
    with saved(data) as path:
        _replay(Wishes(duration=60), read_capture(path))


def _timing(data):
    assert 0 < read_timing(data).heartbeat_seconds < math.inf


def _csv(rows):
    if not isinstance(rows, list):
        return as_text(rows)
    return b"\n".join(b",".join(map(as_text, row)) if isinstance(row, list) else as_text(row) for row in rows) + b"\n"


def _rows(*lines):
    header, *rest = lines
    return [header, *(line.split(",") for line in rest)]


def _listed(kind, manifest):
    metadata = manifest["metadata"] | {"uid": manifest["metadata"]["name"], "creationTimestamp": NOW}
    return manifest | {"apiVersion": "v1", "kind": kind, "metadata": metadata}


_DEVICE_CONFIG = yaml.safe_load((Path(__file__).parents[2] / "dialects/hami/device-config.yaml").read_text())
_TEMPLATE = {"name": "vir05", "memory": 16384, "aiCore": 5, "aiCPU": 1}
_CHIP = {"chipName": "910B4", "aiCore": 20, "aiCPU": 7, "templates": [_TEMPLATE]}
_VNPU = _CHIP | {"commonWord": "Ascend910B3", "memoryAllocatable": 65536, "memoryFactor": 1}
_CUSTOM = {"customNames": [{"type": "Ascend910", "resource": "example.com/npu"}]}
_PLUGIN = {"apiVersion": "v1", "command": "bin/login", "args": ["a"], "env": [{"name": "A", "value": "b"}]}
_CLUSTER = {"server": "https://api.invalid:6443", "certificate-authority": "ca", "proxy-url": "proxy.invalid:80"}
_KUBECONFIG = {
    "current-context": "c",
    "contexts": [{"name": "c", "context": {"cluster": "k", "user": "u", "namespace": "n"}}],
    "clusters": [{"name": "k", "cluster": _CLUSTER | {"extensions": [{"name": "e", "extension": {"a": 1}}]}}],
    "users": [{"name": "u", "user": {"tokenFile": "t", "as": "x", "as-groups": ["g"], "exec": _PLUGIN}}],
}
_NODE = _listed("Node", node("n"))
_PODS_LISTED = [
    _listed("Pod", pod("held", 1, 9000, nodeName="n", annotations=grant(main=[("n-gpu0", 9000, 0)]))),
    _listed("Pod", pod("p", 1, 9000, priority=1)),
]
_CASUALTY = {"resource": "pods", "ref": {"namespace": "default", "name": "x", "uid": "x"}, "error": "e", "node": "m"}
_SNAPSHOTS = (
    {"items": [_NODE, *_PODS_LISTED]},
    {
        "version": 1,
        "takenAt": NOW,
        "objects": {"nodes": [_NODE], "pods": _PODS_LISTED},
        "unreadable": [_CASUALTY],
    },
)
_NODE_TRACE = _rows("sn,cpu_milli,memory_mib,gpu,model", "a,64000,262144,2,T4", 'b,"64 000",1e5,8,V100')
_POD_TRACE = _rows(
    "name,cpu_milli,memory_mib,num_gpu,gpu_milli,gpu_spec,creation_time,deletion_time,priority,gang,gang_size,movable",
    "a,1000,1024,1,500,T4|V100,0,50,0,g,2,no",
    "b,1000,1024,1,500,T4,5,60,0,g,2,no",
    "c,1000,1024,2,1000,,10,20,5,,,yes",
)


def _yaml(use, *samples, **fields):
    return Target(use, samples, fragments=YAML_FRAGMENTS, **fields)


TARGETS = {
    "device-config": _yaml(
        lambda data: _use_catalog(read_device_config(data)),
        _DEVICE_CONFIG,
        {"vnpus": {"configs": [_VNPU]}, "ascend": _CUSTOM},
        {"kind": "ConfigMap", "data": {"device-config.yaml": "nvidia:\n  defaultMemory: 100\n  memoryFactor: 2\n"}},
    ),
    "xpu-templates": _yaml(lambda data: _use_catalog(with_xpu_templates(DEFAULT_CATALOG, data)), {"vnpus": [_CHIP]}),
    "assembler-settings": _yaml(_timing, {"version": 1, "heartbeatSeconds": 1, "silenceSeconds": "30"}),
    "kubeconfig": _yaml(_kubeconfig, _KUBECONFIG, refusal=BadConfig),
    "plugin-output": Target(
        lambda data: read_credentials(data, kubeconfig.Plugin("v1", "login")),
        ({"status": {"token": "t", "expirationTimestamp": NOW}},),
        BadConfig,
    ),
    "queues-file": _yaml(_queues, {"items": [queue("team", 1, 2, model="T4", weight=2)]}),
    "snapshot": Target(_snapshot, _SNAPSHOTS),
    "node-trace": Target(_node_trace, (_NODE_TRACE,), write=_csv),
    "pod-trace": Target(_pod_trace, (_POD_TRACE,), write=_csv),
}
