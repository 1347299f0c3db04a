"""The rights that each component needs. A test holds this table equal to the chart's roles."""

from moorage.agent.settings import HealthSettings
from moorage.doctor.installation import Component, Role
from moorage.kube.reviews import ResourceRight


class Need(ResourceRight, frozen=True):
    group: str = ""

    def __str__(self) -> str:
        kind = "/".join(filter(None, (self.resource + f".{self.group}" * bool(self.group), self.subresource)))
        return " ".join(filter(None, (self.verb, kind, self.name, self.namespace and f"in {self.namespace}")))


def _may(verbs: str, resources: str, group: str = "", *, namespace: str = "", name: str = "") -> set[Need]:
    return {
        Need(verb, resource, subresource, namespace, name, group)
        for verb in verbs.split()
        for resource, _, subresource in (each.partition("/") for each in resources.split())
    }


_OURS, _LEASES = "moorage.dev", "coordination.k8s.io"
_REVIEWS = (
    _may("create", "tokenreviews", "authentication.k8s.io"),
    _may("create", "subjectaccessreviews", "authorization.k8s.io"),
)
_EVERYWHERE = {
    Role.SCHEDULER: (
        *_REVIEWS,
        _may("list watch", "nodes pods namespaces resourcequotas persistentvolumeclaims persistentvolumes"),
        _may("list watch", "gangs instances queues defrags", _OURS),
        _may("list watch", "poddisruptionbudgets", "policy"),
        _may("list watch", "storageclasses csinodes csidrivers csistoragecapacities", "storage.k8s.io"),
        _may("list watch", "volumeattachments", "storage.k8s.io"),
        _may("list watch", "jobs", "batch"),
        _may("list watch", "podgroups", "scheduling.volcano.sh"),
        _may("list watch", "podgroups", "scheduling.x-k8s.io"),
        _may("list watch", "jobsets", "jobset.x-k8s.io"),
        _may("list watch", "leaderworkersets", "leaderworkerset.x-k8s.io"),
        _may("get patch", "nodes pods"),
        _may("delete", "pods"),
        _may("create", "pods/binding pods/eviction events"),
        _may("patch", "pods/status persistentvolumeclaims persistentvolumes"),
        _may("get create delete", "gangs defrags", _OURS),
        _may("update", "gangs/status", _OURS),
        _may("patch", "queues/status defrags/status", _OURS),
        _may("get delete", "leases", _LEASES),
    ),
    Role.ASSEMBLER: (
        *_REVIEWS,
        _may("get list watch create update delete", "instances", _OURS),
        _may("update", "instances/status", _OURS),
        _may("get list watch patch", "pods"),
        _may("patch", "pods/status"),
        _may("list watch", "nodes"),
        _may("create", "events"),
    ),
    Role.AGENT: (
        *_REVIEWS,
        _may("list watch", "nodes pods"),
        _may("patch", "nodes nodes/status"),
        _may("create", "events", namespace="default"),
    ),
}


def needs_of(component: Component, health: HealthSettings | None) -> set[Need]:
    """Without the agent's `health` settings, what they call for is left out."""
    needs = set[Need]().union(*_EVERYWHERE[component.role])
    if lease := component.lease:
        needs |= _may("create", "leases", _LEASES, namespace=lease.namespace)
        needs |= _may("get list watch update", "leases", _LEASES, namespace=lease.namespace, name=lease.name)
    if component.role is Role.SCHEDULER:
        needs |= _of_scheduler(component)
    if component.role is Role.AGENT:
        needs |= _of_agent(component, health)
    return needs


def _of_scheduler(scheduler: Component) -> set[Need]:
    lease = scheduler.named_lease
    needs = _may("create", "configmaps", namespace=lease.namespace)
    needs |= _may("get update", "configmaps", namespace=lease.namespace, name=f"{lease.name}-brake")
    if followed := scheduler.value("--follow-lease"):
        namespace, _, name = followed.partition("/")
        # Its kube-scheduler holds it.
        needs |= _may("get list watch update", "leases", _LEASES, namespace=namespace, name=name)
    return needs


def _of_agent(agent: Component, health: HealthSettings | None) -> set[Need]:
    needs = _may("patch", "pods") if agent.value("--driver") == "ascend" else set()
    if health:
        namespace, _, name = health.policy_config_map.partition("/")
        needs |= _may("list watch", "configmaps", namespace=namespace, name=name)
    if health and health.ascend_records:
        needs |= _may("create patch", "configmaps", namespace="kube-system")
    return needs
