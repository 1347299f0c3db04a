"""JobSet: each attempt is one gang, or several where its Jobs cannot all wait for each other."""

from collections.abc import Hashable

from msgspec import Raw, Struct, field

from moorage.dialects import objects
from moorage.dialects.gangs import instances, jobs, kueue, native
from moorage.dialects.gangs.claims import Claim
from moorage.dialects.gangs.owners import Fault, OwnerKey, OwnerKind, Owners
from moorage.dialects.gangs.topologies import shared_annotations
from moorage.dialects.gangs.values import derived_name, marked, read_level_key, whole_number
from moorage.dialects.instances.keys import INSTANCE
from moorage.model.errors import InvalidInput
from moorage.model.gangs import Level, Strategy, ends_with_leader

NAME = "jobset.sigs.k8s.io/jobset-name"
UID = "jobset.sigs.k8s.io/jobset-uid"
ATTEMPT = "jobset.sigs.k8s.io/restart-attempt"
REPLICATED_JOB = "jobset.sigs.k8s.io/replicatedjob-name"
JOB_INDEX = "jobset.sigs.k8s.io/job-index"
EXCLUSIVE = "alpha.jobset.sigs.k8s.io/exclusive-topology"
NODE_SELECTOR = "alpha.jobset.sigs.k8s.io/node-selector"


class _PodSpec(objects.Wire):
    scheduler_name: str = ""


class _PodTemplate(objects.Wire):
    metadata: objects.Metadata = field(default_factory=objects.Metadata)
    spec: _PodSpec = field(default_factory=_PodSpec)


class _JobSpec(jobs.Counts):
    template: _PodTemplate = field(default_factory=_PodTemplate)


class _JobTemplate(objects.Wire):
    metadata: objects.Metadata = field(default_factory=objects.Metadata)
    spec: _JobSpec = field(default_factory=_JobSpec)


class _ReplicatedJob(objects.Wire):
    name: str = ""
    replicas: int = 1
    template: _JobTemplate = field(default_factory=_JobTemplate)
    depends_on: tuple[Raw, ...] = ()


class _StartupPolicy(objects.Wire):
    startup_policy_order: str = ""


class _Spec(objects.Wire):
    replicated_jobs: tuple[_ReplicatedJob, ...] = ()
    startup_policy: _StartupPolicy | None = None


class JobSet(objects.Wire):
    metadata: objects.Metadata
    spec: _Spec = field(default_factory=_Spec)


class _Place(Struct, frozen=True, kw_only=True):
    """A replicated job's place in its gang."""

    part: str  # Empty if the whole JobSet is one gang, and otherwise the first replicated job of this one.
    minimum: int
    first_rank: int
    job_size: int  # Pods that each of its Jobs runs at once.
    indexes: int  # And in all.
    slice_size: int  # The same for every replicated job of the gang.
    leaders: int
    inherited: dict[str, str]


class _Facts(Struct, frozen=True):
    uid: str
    places: dict[str, _Place]


def _distil(jobset: JobSet) -> _Facts:
    replicated, policy = jobset.spec.replicated_jobs, jobset.spec.startup_policy
    in_order = policy is not None and policy.startup_policy_order == "InOrder"
    staged = in_order or any(job.depends_on for job in replicated)
    parts: dict[Hashable, list[_ReplicatedJob]] = {}
    by_instance: dict[str, Hashable] = {}
    for job in replicated:
        kinship = _kinship(jobset, job)
        if instance := _instance(job):
            kinship = by_instance.setdefault(instance, kinship)  # An instance lies in one gang.
        parts.setdefault(job.name if staged else kinship, []).append(job)
    places: dict[str, _Place] = {}
    for members in parts.values():
        places |= _places(members, members[0].name if len(parts) > 1 else "")
    return _Facts(jobset.metadata.uid, places)


def _kinship(jobset: JobSet, job: _ReplicatedJob) -> Hashable:
    """Equal for replicated jobs whose pods will meet in one gang and can share its topology."""
    counts, pod = job.template.spec, job.template.spec.template
    notes = pod.metadata.annotations
    owned = jobset.metadata.annotations | job.template.metadata.annotations
    exclusive = owned.get(EXCLUSIVE)
    if exclusive and (NODE_SELECTOR not in owned or _indexes(counts) != counts.at_once):
        return job.name
    # Kueue's topology holds for one pod set, or for those that share a group name.
    pod_set = job.name if any(key in notes for key in kueue.TOPOLOGY_KEYS) else None
    return (
        pod.spec.scheduler_name,
        pod.metadata.labels.get(native.GANG),
        notes.get(native.SIZE),
        (notes[kueue.PODSET_GROUP],) if kueue.PODSET_GROUP in notes else pod_set,
        (exclusive, counts.at_once) if exclusive else None,
    )


def _indexes(counts: jobs.Counts) -> int:
    return max(counts.at_once, counts.completions or 0)


def _instance(job: _ReplicatedJob) -> str:
    return job.template.spec.template.metadata.labels.get(INSTANCE, "")


def _size(job: _ReplicatedJob) -> int:
    return max(0, job.replicas) * job.template.spec.at_once


def _leaders_first(members: list[_ReplicatedJob]) -> list[_ReplicatedJob]:
    """An instance's leader is found among its own pods, since the assembler sees no others."""
    teams: dict[str, list[_ReplicatedJob]] = {}
    for job in members:
        if _instance(job) and _size(job):
            teams.setdefault(_instance(job), []).append(job)
    leaders = {team[-1].name for team in teams.values() or [members] if ends_with_leader(list(map(_size, team)))}
    return sorted(members, key=lambda job: job.name not in leaders)


def _places(members: list[_ReplicatedJob], part: str) -> dict[str, _Place]:
    members = _leaders_first(members)
    sizes = list(map(_size, members))
    inherited = shared_annotations(job.template.spec.template.metadata.annotations for job in members)
    places, first_rank, minimum = {}, 0, max(1, sum(sizes))
    for job in members:
        counts = job.template.spec
        places[job.name] = _Place(
            part=part,
            minimum=minimum,
            first_rank=first_rank,
            job_size=counts.at_once,
            indexes=_indexes(counts),
            slice_size=members[-1].template.spec.at_once,
            leaders=int(len(sizes) > 1 and sizes[0] == 1),
            inherited=inherited,
        )
        first_rank += max(0, job.replicas) * _indexes(counts)
    return places


KIND = OwnerKind(
    noun="JobSet", group="jobset.x-k8s.io", version="v1alpha2", plural="jobsets", type=JobSet, distil=_distil
)


def owner_key(metadata: objects.Metadata) -> OwnerKey | None:
    name = metadata.labels.get(NAME)
    return KIND.key(metadata.namespace, name) if name else None


def read(metadata: objects.Metadata, owners: Owners) -> Claim | None:
    if (key := owner_key(metadata)) is None:
        return None
    labels, facts = metadata.labels, owners.facts(key)
    if facts is None and not owners.installed(KIND):
        return _one_job(metadata, owners)
    if not isinstance(facts, _Facts) or labels.get(UID, facts.uid) != facts.uid:
        claim = _named(metadata, key.name, labels.get(UID, ""), "")
        claim.provisional = True
        if isinstance(facts, Fault):
            claim.size_problem = facts.problem
        else:
            claim.awaited = owners.absence(KIND, key.name)
        return claim
    place, job_index = facts.places.get(labels.get(REPLICATED_JOB, "")), whole_number(labels.get(JOB_INDEX))
    if place is None or job_index is None:
        return _one_job(metadata, owners)
    if EXCLUSIVE in metadata.annotations and place.indexes != place.job_size:
        return _one_job(metadata, owners)  # Its pods come in waves, so a run of ranks is not a Job.
    claim = _named(metadata, key.name, facts.uid, place.part)
    claim.minimum, claim.size_problem = place.minimum, jobs.too_many(claim.source, place.minimum)
    claim.inherited, claim.leaders, claim.job_size = place.inherited, place.leaders, place.slice_size
    within_job = whole_number(marked(metadata, jobs.COMPLETION_INDEX)) or 0
    claim.rank, claim.role = place.first_rank + job_index * place.indexes + within_job, place.part
    _keep_jobs_apart(claim, metadata, place.job_size if place.minimum > place.job_size else 0)
    return claim


def _named(metadata: objects.Metadata, name: str, uid: str, part: str) -> Claim:
    attempt = metadata.labels.get(ATTEMPT, "0")
    return Claim(
        gang=derived_name(f"jobset-{name}-{part}-{attempt}", KIND.group, name, uid, part, attempt),
        source=f"{KIND.noun} {name}" + (f", {part}" if part else ""),
    )


def _one_job(metadata: objects.Metadata, owners: Owners) -> Claim | None:
    if (claim := instances.read(metadata, owners) or jobs.read(metadata, owners)) is not None:
        _keep_jobs_apart(claim, metadata, 0)
    return claim


def _keep_jobs_apart(claim: Claim, metadata: objects.Metadata, job_size: int) -> None:
    """Give each Job a domain, if it asks. `job_size` is 0 for a gang of one Job."""
    if not (label := metadata.annotations.get(EXCLUSIVE)):
        return
    # JobSet's webhook turns away a Job's other pods until its first is bound, unless nodes are labelled for it.
    claim.leader_first = NODE_SELECTOR not in metadata.annotations
    strategy = Strategy.STRICT_SPREAD if job_size else Strategy.STRICT_PACK
    try:
        claim.levels = (Level(read_level_key(EXCLUSIVE, label), strategy, job_size),)
    except InvalidInput as error:
        claim.topology_problem = str(error)
