"""The facts of a sound installation, made of manifests, for cases to spoil."""

import base64
import copy
import json
from datetime import UTC, datetime, timedelta

import msgspec
from cryptography import x509
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ed25519

from moorage.dialects import limits, objects
from moorage.dialects.catalog import DEFAULT_CATALOG
from moorage.dialects.gang_objects import GangObject
from moorage.dialects.leases import LeaseSpec
from moorage.dialects.quotas import ResourceQuota
from moorage.doctor import objects as api
from moorage.doctor.checks.crds import expected
from moorage.doctor.facts import Facts, Leadership, Listing, Trial
from moorage.doctor.installation import Role, components_of
from tests.support import manifests
from tests.support.manifests import GPU, INVENTORY, container, grant

NOW = datetime(2030, 1, 1, tzinfo=UTC)
SYSTEM = "moorage-system"
POLICIES = ("moorage-grants", "moorage-services-updates", "moorage-services-state", "moorage-agent")


def read(type, manifest):
    return msgspec.json.decode(json.dumps(manifest), type=type)


def ago(seconds):
    return f"{NOW - timedelta(seconds=seconds):%Y-%m-%dT%H:%M:%SZ}"


def heads(*names):
    return [read(api.Head, {"metadata": {"name": name}}) for name in names]


def labels_of(role):
    return {api.NAME_LABEL: "moorage", api.COMPONENT_LABEL: role}


def component(role, *flags, ready=2, replicas=2, **spec):
    metadata = {"name": f"moorage-{role}", "namespace": SYSTEM, "labels": labels_of(role)}
    template = {"spec": {"containers": [{"name": role, "args": [role, *flags]}]} | spec}
    workload = {"metadata": metadata, "spec": {"replicas": replicas, "template": template}}
    (found,) = components_of([read(api.Workload, workload | {"status": {"readyReplicas": ready}})])
    return found


def definitions(established="True", edit=lambda _name, _spec: None):
    found = {}
    for name, spec in copy.deepcopy(expected()).items():
        edit(name, spec)
        status = {"conditions": [{"type": "Established", "status": established}]}
        found[name] = read(api.Definition, {"metadata": {"name": name}, "spec": spec, "status": status})
    return found


def leadership(role, holder="a", age=1, *, renewed=False):
    spec = {"holderIdentity": holder, "leaseDurationSeconds": 15, "renewTime": ago(age)}
    return Leadership(Role(role), Role(role).lease(), None if holder is None else read(LeaseSpec, spec), renewed)


def binding(policy, action="Deny"):
    return read(api.PolicyBinding, {"metadata": {}, "spec": {"policyName": policy, "validationActions": [action]}})


def authority(days_left):
    key, name = ed25519.Ed25519PrivateKey.generate(), x509.Name.from_rfc4514_string(f"CN=ca{days_left}")
    validity = NOW - timedelta(days=1000), NOW + timedelta(days=days_left)
    builder = x509.CertificateBuilder(name, name, key.public_key(), x509.random_serial_number(), *validity)
    signed = builder.add_extension(x509.BasicConstraints(True, 0), critical=True).sign(key, None)
    return signed.public_bytes(serialization.Encoding.PEM)


def webhook(bundle):
    client = {"service": {"namespace": SYSTEM, "name": "webhook"}, "caBundle": base64.b64encode(bundle).decode()}
    selector = {"matchExpressions": [{"key": "hami.io/webhook", "operator": "NotIn", "values": ["ignore"]}]}
    return read(api.Webhook, {"name": api.WEBHOOK_NAME, "clientConfig": client, "namespaceSelector": selector})


def trial(gpus=1, *, wired=True, **fields):
    env = [limits.wire("main", limits.CORES)] * wired
    pod = manifests.pod("trial", containers=[container("main", gpus, 1, env=env)])
    return Trial(namespace="default", pod=read(objects.Pod, pod), **fields)


def refused(message):
    return Trial(namespace="default", refusal=message)


def node(name="n1", *, runtime="containerd://2.1.0", offered=None, notes=None, device=None, **options):
    """`device` is laid over each entry of its inventory."""
    manifest = manifests.node(name, **options)
    annotations, status = manifest["metadata"]["annotations"], manifest["status"]
    if INVENTORY in annotations:
        devices = [each | {"enforced": True} | (device or {}) for each in json.loads(annotations[INVENTORY])["devices"]]
        annotations[INVENTORY] = json.dumps({"version": 1, "devices": devices})
    annotations |= notes or {}
    status["allocatable"] |= {} if offered is None else {GPU: str(offered)}
    status["nodeInfo"] = {"containerRuntimeVersion": runtime}
    return manifest


def agent_pod(node="n1", ready="True"):
    status = {"conditions": [{"type": "Ready", "status": ready}]}
    return manifests.pod(f"agent-{node}", nodeName=node, labels=labels_of("agent"), status=status)


def plugin_pod(daemon_set):
    pod = manifests.pod(daemon_set, nodeName="n1")
    pod["metadata"]["ownerReferences"] = [{"kind": "DaemonSet", "name": daemon_set}]
    return pod


def tenant(name, mib=8000, cores=0, device="n1-gpu0", **spec):
    return manifests.pod(name, 1, mib, nodeName="n1", annotations=grant(main=[(device, mib, cores)]), **spec)


def gang(state, age, *, placed=1, version=1):
    status = {"version": version, "state": state, "size": 2, "placed": placed, "unsettledSince": ago(age)}
    return Listing([read(GangObject, {"metadata": {"name": "train", "namespace": "default"}, "status": status})])


def quota(memory):
    spec = {"hard": {"limits.nvidia.com/gpumem": memory}}
    return Listing([read(ResourceQuota, {"metadata": {"name": "team", "namespace": "default"}, "spec": spec})])


def nodes(*each):
    return Listing([read(api.Node, manifest) for manifest in each])


def pods(*each, agent="True"):
    return Listing([manifests.as_pod(manifest) for manifest in (agent_pod(ready=agent), *each)])


SOUND = Facts(
    now=NOW,
    components=[
        component("scheduler", "--webhook-listen=:8443"),
        component("assembler"),
        component("agent", runtimeClassName="nvidia"),
    ],
    catalog=DEFAULT_CATALOG,
    agent_settings="",
    definitions=definitions(),
    leaderships=[leadership("scheduler"), leadership("assembler")],
    refusals=[],
    policies=heads(*POLICIES),
    policy_bindings=list(map(binding, POLICIES)),
    webhooks=[webhook(authority(365))],
    ready_endpoints={f"{SYSTEM}/webhook": 1},
    trial=trial(),
    runtime_classes=heads("nvidia"),
    nodes=nodes(node()),
    pods=pods(tenant("a")),
    gangs=Listing(),
    quotas=Listing(),
    instances=Listing(),
)
