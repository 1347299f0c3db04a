"""LeaderWorkerSet: each group is a gang. Its pods say enough, and the object adds what its workers will ask for."""

from msgspec import Struct, field

from moorage.dialects import objects
from moorage.dialects.catalog import Catalog
from moorage.dialects.gangs.claims import Claim
from moorage.dialects.gangs.owners import OwnerKey, OwnerKind, Owners
from moorage.dialects.gangs.topologies import shared_annotations
from moorage.dialects.gangs.values import derived_name, read_level_key, read_size, whole_number
from moorage.dialects.pods import read_request
from moorage.model.errors import InvalidInput
from moorage.model.gangs import Level, Strategy
from moorage.model.requests import Request

NAME = "leaderworkerset.sigs.k8s.io/name"
GROUP_INDEX = "leaderworkerset.sigs.k8s.io/group-index"
GROUP_KEY = "leaderworkerset.sigs.k8s.io/group-key"
REVISION = "leaderworkerset.sigs.k8s.io/template-revision-hash"
WORKER_INDEX = "leaderworkerset.sigs.k8s.io/worker-index"
SIZE = "leaderworkerset.sigs.k8s.io/size"
EXCLUSIVE = "leaderworkerset.sigs.k8s.io/exclusive-topology"
SUBGROUP_SIZE = "leaderworkerset.sigs.k8s.io/subgroup-size"
SUBGROUP_EXCLUSIVE = "leaderworkerset.sigs.k8s.io/subgroup-exclusive-topology"


class _LeaderTemplate(objects.Wire):
    metadata: objects.Metadata = field(default_factory=objects.Metadata)


class _WorkerTemplate(_LeaderTemplate):
    spec: objects.PodSpec | None = None


class _Templates(objects.Wire):
    leader_template: _LeaderTemplate = field(default_factory=_LeaderTemplate)
    worker_template: _WorkerTemplate = field(default_factory=_WorkerTemplate)


class _Spec(objects.Wire):
    leader_worker_template: _Templates = field(default_factory=_Templates)


class LeaderWorkerSet(objects.Wire):
    metadata: objects.Metadata
    spec: _Spec = field(default_factory=_Spec)


class _Facts(Struct, frozen=True):
    follower: Request | None
    inherited: dict[str, str]


def _distil(owner: LeaderWorkerSet, catalog: Catalog) -> _Facts:
    templates = owner.spec.leader_worker_template
    leader, worker = templates.leader_template, templates.worker_template
    try:
        follower = read_request(objects.Pod(worker.metadata, worker.spec), catalog) if worker.spec else None
    except InvalidInput:  # Its workers will say so themselves, and groups of an earlier revision are not at fault.
        follower = None
    return _Facts(follower, shared_annotations((leader.metadata.annotations, worker.metadata.annotations)))


KIND = OwnerKind(
    noun="LeaderWorkerSet",
    group="leaderworkerset.x-k8s.io",
    version="v1",
    plural="leaderworkersets",
    type=LeaderWorkerSet,
    distil=_distil,
    reads_requests=True,
)


def owner_key(metadata: objects.Metadata) -> OwnerKey | None:
    name = metadata.labels.get(NAME)
    return KIND.key(metadata.namespace, name) if name else None


def read(metadata: objects.Metadata, owners: Owners) -> Claim | None:
    if (key := owner_key(metadata)) is None:
        return None
    labels = metadata.labels
    group = labels.get(GROUP_INDEX) or labels.get(GROUP_KEY, "")
    claim = Claim(
        gang=derived_name(f"lws-{key.name}-{group}", KIND.group, key.name, group, labels.get(REVISION, "")),
        source=f"{KIND.noun} {key.name}, group {group}",
        leader_first=True,
        leaders=1,
        rank=whole_number(labels.get(WORKER_INDEX)),
    )
    if isinstance(facts := owners.facts(key), _Facts):
        claim.follower, claim.inherited = facts.follower, facts.inherited
    try:
        claim.minimum = read_size(SIZE, metadata.annotations.get(SIZE))
    except InvalidInput as error:
        claim.size_problem = str(error)
    if not group:
        claim.size_problem = f"label {GROUP_INDEX} is missing. Check that LeaderWorkerSet's pod webhook is running."
    try:
        claim.levels = _levels(metadata.annotations)
    except InvalidInput as error:
        claim.topology_problem = str(error)
    return claim


def _levels(annotations: dict[str, str]) -> tuple[Level, ...]:
    levels = []
    if label := annotations.get(EXCLUSIVE):
        levels.append(Level(read_level_key(EXCLUSIVE, label), Strategy.STRICT_PACK))
    if label := annotations.get(SUBGROUP_EXCLUSIVE):
        size = read_size(SUBGROUP_SIZE, annotations.get(SUBGROUP_SIZE))
        levels.append(Level(read_level_key(SUBGROUP_EXCLUSIVE, label), Strategy.STRICT_SPREAD, size))
    return tuple(levels)
