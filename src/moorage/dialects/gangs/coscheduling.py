"""The PodGroup of the coscheduling plugin."""

from msgspec import field

from moorage.dialects import objects
from moorage.dialects.gangs.claims import Claim
from moorage.dialects.gangs.owners import Fault, OwnerKey, OwnerKind, Owners
from moorage.dialects.gangs.values import derived_name
from moorage.model.errors import InvalidInput
from moorage.model.gangs import MAX_GANG_SIZE

GROUP = "scheduling.x-k8s.io/pod-group"


class _Spec(objects.Wire):
    min_member: int = 0


class PodGroup(objects.Wire):
    metadata: objects.Metadata
    spec: _Spec = field(default_factory=_Spec)


def _distil(group: PodGroup) -> int:
    if not 0 <= (minimum := group.spec.min_member) <= MAX_GANG_SIZE:
        raise InvalidInput(f"spec.minMember is {minimum:,}. Use 1 to {MAX_GANG_SIZE:,}.")
    return max(1, minimum)


KIND = OwnerKind(
    noun="PodGroup", group="scheduling.x-k8s.io", version="v1alpha1", plural="podgroups", type=PodGroup, distil=_distil
)


def owner_key(metadata: objects.Metadata) -> OwnerKey | None:
    name = metadata.labels.get(GROUP)
    return KIND.key(metadata.namespace, name) if name else None


def read(metadata: objects.Metadata, owners: Owners) -> Claim | None:
    if (key := owner_key(metadata)) is None:
        return None
    claim = Claim(gang=derived_name(f"podgroup-{key.name}", KIND.group, key.name), source=f"{KIND.noun} {key.name}")
    match owners.facts(key):
        case int(minimum):
            claim.minimum = minimum
        case Fault(problem):
            claim.size_problem = problem
        case _:
            claim.awaited = owners.absence(KIND, key.name)
    return claim
