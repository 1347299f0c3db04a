"""The Kubernetes objects, and the fields of them, that only the doctor reads."""

from typing import Any

from msgspec import field

from moorage.dialects import objects
from moorage.dialects.objects import Condition, LabelSelector, Metadata, Named, Wire
from moorage.kube.resources import Resource

_ADMISSION = "admissionregistration.k8s.io"
DEPLOYMENTS = Resource("apps", "v1", "deployments", namespaced=True)
DAEMON_SETS = Resource("apps", "v1", "daemonsets", namespaced=True)
ENDPOINT_SLICES = Resource("discovery.k8s.io", "v1", "endpointslices", namespaced=True)
RUNTIME_CLASSES = Resource("node.k8s.io", "v1", "runtimeclasses", namespaced=False)
WEBHOOKS = Resource(_ADMISSION, "v1", "mutatingwebhookconfigurations", namespaced=False)
POLICIES = Resource(_ADMISSION, "v1", "validatingadmissionpolicies", namespaced=False)
POLICY_BINDINGS = Resource(_ADMISSION, "v1", "validatingadmissionpolicybindings", namespaced=False)

NAME_LABEL, COMPONENT_LABEL = "app.kubernetes.io/name", "app.kubernetes.io/component"
OURS = f"{NAME_LABEL}=moorage"
WEBHOOK_NAME = "accelerators.moorage.dev"


class Head(Wire):
    metadata: Metadata


class Conditions(Wire):
    conditions: tuple[Condition, ...] | None = None

    def holds(self, type: str) -> bool:
        return any((each.type, each.status) == (type, "True") for each in self.conditions or ())


class Definition(Head):
    spec: dict[str, Any]
    status: Conditions = field(default_factory=Conditions)


class Mount(Named):
    mount_path: str = ""


class Container(Named):
    command: tuple[str, ...] = ()
    args: tuple[str, ...] = ()
    volume_mounts: tuple[Mount, ...] = ()


class Volume(Named):
    config_map: Named | None = None


class TemplateSpec(Wire):
    containers: tuple[Container, ...]
    volumes: tuple[Volume, ...] = ()
    service_account_name: str = "default"
    runtime_class_name: str = ""


class Template(Wire):
    spec: TemplateSpec


class WorkloadSpec(Wire):
    template: Template
    replicas: int | None = None  # A DaemonSet has none.


class WorkloadStatus(Wire):
    ready_replicas: int = 0


class Workload(Head):
    spec: WorkloadSpec
    status: WorkloadStatus = field(default_factory=WorkloadStatus)


class ServiceRef(Named):
    namespace: str = ""


class ClientConfig(Wire):
    service: ServiceRef | None = None
    ca_bundle: bytes = b""


class Webhook(Named):
    client_config: ClientConfig = field(default_factory=ClientConfig)
    namespace_selector: LabelSelector | None = None


class WebhookConfiguration(Head):
    webhooks: tuple[Webhook, ...] = ()


class EndpointConditions(Wire):
    ready: bool = True


class Endpoint(Wire):
    conditions: EndpointConditions = field(default_factory=EndpointConditions)


class EndpointSlice(Wire):
    endpoints: tuple[Endpoint, ...] | None = None


class BindingSpec(Wire):
    policy_name: str = ""
    validation_actions: tuple[str, ...] = ()


class PolicyBinding(Head):
    spec: BindingSpec


class NodeInfo(Wire):
    container_runtime_version: str = ""


class NodeStatus(objects.NodeStatus):
    node_info: NodeInfo = field(default_factory=NodeInfo)


class Node(objects.Node):
    status: NodeStatus = field(default_factory=NodeStatus)
