"""Indexed Jobs: the pods that run at one time are a gang."""

from msgspec import Struct, field

from moorage.dialects import objects
from moorage.dialects.gangs import native
from moorage.dialects.gangs.claims import Claim
from moorage.dialects.gangs.owners import Fault, OwnerKey, OwnerKind, Owners
from moorage.dialects.gangs.values import derived_name, marked, whole_number
from moorage.model.gangs import MAX_GANG_SIZE

COMPLETION_INDEX = "batch.kubernetes.io/job-completion-index"
NAME = "batch.kubernetes.io/job-name"
UID = "batch.kubernetes.io/controller-uid"


class Counts(objects.Wire):
    parallelism: int = 1
    completions: int | None = None

    @property
    def at_once(self) -> int:
        return max(0, self.parallelism if self.completions is None else min(self.parallelism, self.completions))


class _Spec(Counts):
    completion_mode: str = ""


class _Status(objects.Wire):
    succeeded: int = 0
    failed_indexes: str = ""  # Such as "1,3-5". These are never run again.


class Job(objects.Wire):
    metadata: objects.Metadata
    spec: _Spec = field(default_factory=_Spec)
    status: _Status = field(default_factory=_Status)


class _Facts(Struct, frozen=True, gc=False):
    uid: str
    minimum: int
    at_once: int


def _distil(job: Job) -> _Facts | None:
    if job.spec.completion_mode != "Indexed":
        return None
    minimum = job.spec.at_once
    if job.spec.completions is not None:
        minimum = min(minimum, job.spec.completions - job.status.succeeded - _count(job.status.failed_indexes))
    return _Facts(job.metadata.uid, max(1, minimum), job.spec.at_once)


def _count(ranges: str) -> int:
    total = 0
    for part in ranges.split(","):
        first, _, last = part.partition("-")
        low, high = whole_number(first), whole_number(last or first)
        if low is not None and high is not None:
            total += max(0, high - low + 1)
    return total


KIND = OwnerKind(noun="Job", group="batch", version="v1", plural="jobs", type=Job, distil=_distil)


def too_many(source: str, count: int) -> str:
    if count <= MAX_GANG_SIZE:
        return ""
    return (
        f"the {source} runs {count:,} pods at once, and a gang has at most {MAX_GANG_SIZE:,}. "
        f'Lower its parallelism, or annotate its pods with {native.SIZE}: "1" to place them one by one.'
    )


def owner_key(metadata: objects.Metadata) -> OwnerKey | None:
    if marked(metadata, COMPLETION_INDEX) is None:
        return None
    name = owner.name if (owner := _reference(metadata)) else metadata.labels.get(NAME)
    return KIND.key(metadata.namespace, name) if name else None


def read(metadata: objects.Metadata, owners: Owners) -> Claim | None:
    if (key := owner_key(metadata)) is None:
        return None
    owner = _reference(metadata)
    uid = owner.uid if owner else metadata.labels.get(UID, "")
    source = f"{KIND.noun} {key.name}"
    claim = Claim(gang=derived_name(f"job-{key.name}", KIND.group, key.name, uid), source=source, counts_finished=False)
    match owners.facts(key):
        case _Facts() as facts if uid in (facts.uid, ""):
            claim.minimum, claim.size_problem = facts.minimum, too_many(source, facts.minimum)
            claim.at_once = facts.at_once
        case Fault(problem):
            claim.size_problem = problem
        case _ if owner is None:  # An orphan keeps its labels, but its Job is gone for good.
            return None
        case _:
            claim.awaited = owners.absence(KIND, key.name)
    return claim


def _reference(metadata: objects.Metadata) -> objects.OwnerReference | None:
    for owner in metadata.owner_references:
        if owner.kind == "Job" and owner.api_version == "batch/v1":
            return owner
    return None
