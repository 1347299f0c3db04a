"""The families of generated cases, and what kube-scheduler says when it refuses a pod by each one's rule."""

from tests.differential import node_rules, pod_rules, resource_rules, volume_rules
from tests.differential.case import Case

# A mixture takes one family from each of several groups, since those of one group would set the same fields.
_GROUPS = (
    {node_rules.cordons: "were unschedulable", node_rules.taints: "untolerated taint"},
    {node_rules.node_selectors: "node affinity/selector", node_rules.node_affinity: "(?i)node ?affinity|conflict"},
    {node_rules.host_ports: "free ports"},
    {
        resource_rules.requests: "Insufficient",
        resource_rules.pod_counts: "Too many pods",
        resource_rules.overhead: "Insufficient",
        resource_rules.pod_level_requests: "Insufficient",
        resource_rules.resizes: "Insufficient",
        pod_rules.nominated_room: "Insufficient cpu|free ports|Too many pods",
    },
    {
        pod_rules.pod_affinity: "pod affinity rules",
        pod_rules.first_of_a_group: "pod affinity rules",
        pod_rules.anti_affinity: "match pod anti-affinity rules",
        pod_rules.residents_anti_affinity: "existing pods anti-affinity rules",
    },
    {pod_rules.spread: "topology spread", pod_rules.spread_domains: "topology spread"},
    {
        volume_rules.claim_states: "(?i)persistentvolumeclaim",
        volume_rules.volume_affinity: "PersistentVolume's node affinity",
        volume_rules.volume_zones: "no available volume zone",
        volume_rules.existing_volumes: "available persistent volumes",
        volume_rules.provisioning: "available persistent volumes",
        volume_rules.storage_capacity: "enough free storage",
        volume_rules.attach_limits: "max volume count",
        volume_rules.single_pod_claims: "ReadWriteOncePod",
        volume_rules.ephemeral_volumes: "ephemeral volume|not created for pod|PersistentVolume's node affinity",
    },
)


def mixtures(case):
    for group in case.random.sample(_GROUPS, case.pick(2, 2, 3)):
        case.pick(*group)(case)


_REFUSALS = {family: refusal for group in _GROUPS for family, refusal in group.items()}
_REFUSALS |= {pod_rules.nominated_company: "affinity rules|topology spread", mixtures: "nodes are available"}
_GENERATORS = {each.__name__: each for each in (*_REFUSALS, pod_rules.preferences, node_rules.resource_claims)}

REFUSALS = {family.__name__: refusal for family, refusal in _REFUSALS.items()}


def seeds(family, count):
    return [f"{family}-{number}" for number in range(count)]


def generate(seed):
    """The case for a seed such as `spread-7`."""
    case = Case(seed.replace("_", "-"))
    _GENERATORS[seed.rpartition("-")[0]](case)
    return case
