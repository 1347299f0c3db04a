"""Volcano's PodGroup."""

from msgspec import Struct, field

from moorage.dialects import objects
from moorage.dialects.gangs import native
from moorage.dialects.gangs.claims import Claim
from moorage.dialects.gangs.owners import Fault, OwnerKey, OwnerKind, Owners
from moorage.dialects.gangs.values import derived_name
from moorage.dialects.lists import quoted
from moorage.dialects.names import is_label_key
from moorage.model.errors import InvalidInput
from moorage.model.gangs import MAX_GANG_SIZE, Level, Strategy

GROUP = "scheduling.k8s.io/group-name"
OTHER_GROUP = "scheduling.volcano.sh/group-name"
TASK = "volcano.sh/task-spec"
TASK_INDEX = "volcano.sh/task-index"

_CURE = f"Give its pods the annotation {native.TOPOLOGY}, which takes the place of that field."


class _NetworkTopology(objects.Wire):
    mode: str = "hard"
    highest_tier_allowed: int | None = None
    highest_tier_name: str = ""


class _SubGroupPolicy(objects.Wire):
    sub_group_size: int = 0
    min_sub_groups: int = 0
    network_topology: _NetworkTopology | None = None


class _Spec(objects.Wire):
    min_member: int = 0
    min_task_member: dict[str, int] = field(default_factory=dict)
    network_topology: _NetworkTopology | None = None
    sub_group_policy: tuple[_SubGroupPolicy, ...] = ()


class PodGroup(objects.Wire):
    metadata: objects.Metadata
    spec: _Spec = field(default_factory=_Spec)


class _Facts(Struct, frozen=True):
    minimum: int
    role_minimums: tuple[tuple[str, int], ...]
    levels: tuple[Level, ...] = ()
    topology_problem: str = ""


def _distil(group: PodGroup) -> _Facts:
    spec = group.spec
    roles = tuple(sorted((role, count) for role, count in spec.min_task_member.items() if count > 0))
    in_roles = sum(count for _, count in roles)
    if 0 < spec.min_member < in_roles:  # Volcano, too, then goes by minMember alone.
        roles, in_roles = (), 0
    in_subgroups = sum(policy.sub_group_size * policy.min_sub_groups for policy in spec.sub_group_policy)
    counts = {"minMember": spec.min_member, "minTaskMember": in_roles, "subGroupPolicy": in_subgroups}
    for name, count in counts.items():
        if not 0 <= count <= MAX_GANG_SIZE:
            raise InvalidInput(f"spec.{name} asks for {count:,} pods. Use 0 to {MAX_GANG_SIZE:,}.")
    minimum = max(1, *counts.values())
    try:
        levels = _levels("spec.networkTopology", spec.network_topology) + _subgroup_levels(spec)
    except InvalidInput as error:
        return _Facts(minimum, roles, topology_problem=f"in the {KIND.noun} {group.metadata.name}, {error}")
    return _Facts(minimum, roles, levels)


def _levels(path: str, topology: _NetworkTopology | None) -> tuple[Level, ...]:
    if topology is None:
        return ()
    soft, tier = topology.mode == "soft", topology.highest_tier_name
    # Tiers are HyperNodes, which Moorage does not read. Only a tier that is named after its node label is known.
    if "/" in tier and is_label_key(tier):
        return (Level(tier, Strategy.PACK if soft else Strategy.STRICT_PACK),)
    if soft:
        return ()
    if tier:
        raise InvalidInput(f"{path}.highestTierName is {quoted(tier)}, which is no node label with a prefix. {_CURE}")
    if (number := topology.highest_tier_allowed) is not None:
        raise InvalidInput(f"{path}.highestTierAllowed is {number}, and Moorage knows tiers by node label. {_CURE}")
    raise InvalidInput(f"{path} is hard and names no tier. {_CURE}")


def _subgroup_levels(spec: _Spec) -> tuple[Level, ...]:
    policies = spec.sub_group_policy
    wishes = [
        (_levels(f"spec.subGroupPolicy[{index}].networkTopology", policy.network_topology), policy.sub_group_size)
        for index, policy in enumerate(policies)
    ]
    if not any(level.strategy.strict for levels, _ in wishes for level in levels):
        return tuple(level for levels, _ in wishes for level in levels)
    # Slices are runs of ranks through the whole gang, so every pod must be in a subgroup of the same shape.
    levels, size = wishes[0]
    if len(set(wishes)) > 1 or len(spec.min_task_member) > len(policies):
        raise InvalidInput(f"spec.subGroupPolicy does not give all tasks the same subgroups. {_CURE}")
    if not 1 <= size <= MAX_GANG_SIZE:
        raise InvalidInput(f"spec.subGroupPolicy has a hard topology and a subGroupSize of {size}. {_CURE}")
    return (Level(levels[0].key, Strategy.PACK, size),)


KIND = OwnerKind(
    noun="Volcano PodGroup",
    group="scheduling.volcano.sh",
    version="v1beta1",
    plural="podgroups",
    type=PodGroup,
    distil=_distil,
)


def owner_key(metadata: objects.Metadata) -> OwnerKey | None:
    name = metadata.annotations.get(GROUP) or metadata.annotations.get(OTHER_GROUP)
    return KIND.key(metadata.namespace, name) if name else None


def read(metadata: objects.Metadata, owners: Owners) -> Claim | None:
    if (key := owner_key(metadata)) is None:
        return None
    claim = Claim(gang=derived_name(f"podgroup-{key.name}", KIND.group, key.name), source=f"{KIND.noun} {key.name}")
    match owners.facts(key):
        case _Facts() as facts:
            claim.minimum, claim.role_minimums = facts.minimum, facts.role_minimums
            claim.levels, claim.topology_problem = facts.levels, facts.topology_problem
        case Fault(problem):
            claim.size_problem = claim.topology_problem = problem
        case _:
            claim.awaited = owners.absence(KIND, key.name)
    return claim
