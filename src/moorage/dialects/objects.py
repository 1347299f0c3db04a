"""The fields of Kubernetes objects that Moorage reads. The decoder skips all others without building them."""

from typing import Annotated

from msgspec import Meta, Raw, Struct, field

API_VERSION = "moorage.dev/v1alpha1"  # Of Moorage's own kinds.

Quantities = dict[str, str | int | float]
# All that the API server stores in such a field. Extender bodies and snapshots have not been through it.
_Int32 = Annotated[int, Meta(ge=-(2**31), lt=2**31)]


class Wire(Struct, rename="camel", gc=False):
    """Decoded objects are trees, so the cycle collector need not track them."""


class OwnerReference(Wire):
    api_version: str = ""
    kind: str = ""
    name: str = ""
    uid: str = ""
    controller: bool = False


class Metadata(Wire):
    name: str = ""
    namespace: str = ""
    uid: str = ""
    resource_version: str = ""
    creation_timestamp: str | None = None  # RFC 3339 in UTC, so text order is time order.
    deletion_timestamp: str | None = None
    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}
    owner_references: tuple[OwnerReference, ...] = ()


class Expression(Wire):
    key: str
    operator: str
    values: tuple[str, ...] = ()


class LabelSelector(Wire):
    match_labels: dict[str, str] = {}
    match_expressions: tuple[Expression, ...] = ()


class NodeSelectorTerm(Wire):
    match_expressions: tuple[Expression, ...] = ()
    match_fields: tuple[Expression, ...] = ()


class NodeSelector(Wire):
    node_selector_terms: tuple[NodeSelectorTerm, ...] | None = None


class PreferredNodes(Wire):
    weight: _Int32 = 0
    preference: NodeSelectorTerm = field(default_factory=NodeSelectorTerm)


class NodeAffinity(Wire):
    required_during_scheduling_ignored_during_execution: NodeSelector | None = None
    preferred_during_scheduling_ignored_during_execution: tuple[PreferredNodes, ...] = ()


class PodAffinityTerm(Wire):
    topology_key: str = ""
    label_selector: LabelSelector | None = None
    namespaces: tuple[str, ...] = ()
    namespace_selector: LabelSelector | None = None


class PreferredPods(Wire):
    weight: _Int32 = 0
    pod_affinity_term: PodAffinityTerm = field(default_factory=PodAffinityTerm)


class PodAffinity(Wire):
    required_during_scheduling_ignored_during_execution: tuple[PodAffinityTerm, ...] = ()
    preferred_during_scheduling_ignored_during_execution: tuple[PreferredPods, ...] = ()


class Affinity(Wire):
    node_affinity: NodeAffinity | None = None
    pod_affinity: PodAffinity | None = None
    pod_anti_affinity: PodAffinity | None = None


class Toleration(Wire):
    key: str = ""
    operator: str = ""
    value: str = ""
    effect: str = ""


class SpreadConstraint(Wire):
    when_unsatisfiable: str = ""
    topology_key: str = ""
    max_skew: _Int32 = 1
    min_domains: _Int32 | None = None
    label_selector: LabelSelector | None = None
    match_label_keys: tuple[str, ...] = ()
    node_affinity_policy: str | None = None
    node_taints_policy: str | None = None


class Resources(Wire):
    requests: Quantities = {}
    limits: Quantities = {}


class ContainerPort(Wire, rename={"host_port": "hostPort", "host_ip": "hostIP"}):
    host_port: int = 0
    host_ip: str = ""
    protocol: str = "TCP"


class SecurityContext(Wire):
    privileged: bool | None = None


class Container(Wire):
    name: str = ""
    resources: Resources | None = None
    ports: tuple[ContainerPort, ...] = ()
    restart_policy: str = ""
    security_context: SecurityContext | None = None
    env: Raw = Raw()  # Often long and seldom needed. `limits.read_env` decodes it.


class Named(Wire):
    name: str = ""


class PodSpec(Wire):
    containers: tuple[Container, ...] = ()
    init_containers: tuple[Container, ...] = ()
    node_name: str = ""
    scheduler_name: str = "default-scheduler"
    priority: _Int32 = 0
    priority_class_name: str = ""
    preemption_policy: str = "PreemptLowerPriority"
    restart_policy: str = "Always"
    active_deadline_seconds: int | None = None
    scheduling_gates: tuple[Named, ...] = ()
    node_selector: dict[str, str] = {}
    affinity: Affinity | None = None
    tolerations: tuple[Toleration, ...] = ()
    topology_spread_constraints: tuple[SpreadConstraint, ...] = ()
    volumes: tuple[dict[str, Raw], ...] = ()  # Few sources matter, and `storage` decodes those.
    resource_claims: tuple[Named, ...] = ()
    resources: Resources | None = None
    overhead: Quantities = {}
    scheduling_group: dict[str, Raw] | None = None
    workload_ref: dict[str, Raw] | None = None


class Terminated(Wire):
    exit_code: int = 0
    finished_at: str | None = None


class ContainerState(Wire):
    terminated: Terminated | None = None


class ContainerStatus(Wire):
    name: str = ""
    state: ContainerState | None = None
    resources: Resources | None = None
    allocated_resources: Quantities = {}


class Condition(Wire):
    type: str = ""
    status: str = ""
    reason: str = ""
    message: str = ""
    last_transition_time: str | None = None


class PodStatus(Wire):
    phase: str = ""
    nominated_node_name: str = ""
    start_time: str | None = None
    host_ip: str = field(default="", name="hostIP")
    pod_ip: str = field(default="", name="podIP")
    conditions: tuple[Condition, ...] = ()
    init_container_statuses: tuple[ContainerStatus, ...] = ()
    container_statuses: tuple[ContainerStatus, ...] = ()


class Pod(Wire):
    metadata: Metadata
    spec: PodSpec
    status: PodStatus = field(default_factory=PodStatus)

    @property
    def finished(self) -> bool:
        return self.status.phase in ("Succeeded", "Failed")

    def detach(self) -> None:
        """Call it before keeping many pods. Until then each Raw is a view of the whole page that it came in."""
        spec = self.spec
        for container in (*spec.containers, *spec.init_containers):
            container.env = container.env.copy()
        for raws in filter(None, (*spec.volumes, spec.scheduling_group, spec.workload_ref)):
            raws.update({key: raw.copy() for key, raw in raws.items()})

    def condition(self, type: str) -> Condition | None:
        for condition in self.status.conditions:
            if condition.type == type:
                return condition
        return None


class Taint(Wire):
    key: str = ""
    value: str = ""
    effect: str = ""


class NodeSpec(Wire):
    unschedulable: bool = False
    taints: tuple[Taint, ...] = ()


class NodeStatus(Wire):
    allocatable: Quantities = {}


class Node(Wire):
    metadata: Metadata
    spec: NodeSpec = field(default_factory=NodeSpec)
    status: NodeStatus = field(default_factory=NodeStatus)


class Namespace(Wire):
    metadata: Metadata


class ConfigMap(Wire):
    metadata: Metadata
    data: dict[str, str] = {}
