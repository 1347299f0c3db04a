"""Weighs what a pod says in every format, and gives one declaration."""

import functools
from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from moorage.dialects import objects
from moorage.dialects.gangs import coscheduling, instances, jobs, jobset, kueue, leaderworkerset, native, volcano
from moorage.dialects.gangs.claims import Claim
from moorage.dialects.gangs.owners import OwnerKey, OwnerKind, Owners
from moorage.dialects.gangs.ranks import read_rank_and_role
from moorage.dialects.gangs.topologies import read_topology
from moorage.dialects.gangs.values import CACHED, derived_name, marked, read_size, whole_number
from moorage.dialects.instances.keys import INSTANCE
from moorage.model.errors import InvalidInput
from moorage.model.gangs import Declaration, GangSpec, InstanceNeed, Topology

OWNER_KINDS: tuple[OwnerKind, ...] = (jobs.KIND, volcano.KIND, coscheduling.KIND, jobset.KIND, leaderworkerset.KIND)

# In order of precedence, after Moorage's own.
_READERS = (volcano.read, coscheduling.read, kueue.read, leaderworkerset.read, jobset.read, instances.read, jobs.read)
_KEY_READERS = (
    volcano.owner_key,
    coscheduling.owner_key,
    leaderworkerset.owner_key,
    jobset.owner_key,
    instances.owner_key,
    jobs.owner_key,
)

_EITHER = frozenset((native.BUNDLE, kueue.GROUP, jobs.COMPLETION_INDEX))
_LABELS = _EITHER | {native.GANG, coscheduling.GROUP, leaderworkerset.NAME, jobset.NAME, INSTANCE}
_ANNOTATIONS = _EITHER | {native.SIZE, native.TOPOLOGY, volcano.GROUP, volcano.OTHER_GROUP}
_NO_TOPOLOGY = Topology()


def owner_keys(metadata: objects.Metadata) -> tuple[OwnerKey, ...] | None:
    """The objects on which a pod's declaration may depend, or None if it can never be in a gang."""
    if _is_plain(metadata):
        return None
    return tuple(key for read in _KEY_READERS if (key := read(metadata)) is not None)


def declare(pod: objects.Pod, owners: Owners) -> Declaration | None:
    """None for an ordinary pod. Reads only the metadata, and never raises."""
    metadata = pod.metadata
    if _is_plain(metadata):
        return None
    claims = [claim for read in _READERS if (claim := read(metadata, owners)) is not None]
    if label := metadata.labels.get(native.GANG):
        gang, source = native.gang_named(label), native.SOURCE
    elif label is not None or not claims or marked(metadata, native.BUNDLE) is not None:
        return _nameless(metadata)
    else:
        gang, source = claims[0].gang, claims[0].source
    try:
        declaration = _declare(metadata, claims, gang, source)
    except InvalidInput as error:
        declaration = Declaration(gang=gang, source=source, problem=str(error))
    if declaration and (instance := instances.read(metadata, owners)):
        return _in_instance(declaration, metadata.labels[INSTANCE], instance)
    return declaration


def _in_instance(declaration: Declaration, name: str, instance: Claim) -> Declaration:
    """Whichever format names its gang, a pod is not placed for an Instance that could not start."""
    spec, pods, problem = declaration.spec, instance.minimum, declaration.problem or instance.size_problem
    if spec and pods and spec.leader_first and spec.minimum < pods:
        problem = (
            f"the Instance {name} has spec.pods {pods:,}, but its group has only {spec.minimum:,}. Make them agree."
        )
    elif spec and pods and declaration.gang == instance.gang and spec.minimum > pods:
        problem = (
            f"{native.SIZE} is {spec.minimum:,}, but the Instance {name} has spec.pods {pods:,}. Remove the annotation."
        )
    awaited = "" if problem else instance.awaited or declaration.awaited
    spec = None if problem or awaited else spec
    return replace(declaration, spec=spec, problem=problem, awaited=awaited, instance=InstanceNeed(name, pods))


def _is_plain(metadata: objects.Metadata) -> bool:
    return _LABELS.isdisjoint(metadata.labels) and _ANNOTATIONS.isdisjoint(metadata.annotations)


def _nameless(metadata: objects.Metadata) -> Declaration | None:
    """A pod that asks for a gang and names none must not be placed as if it had not asked."""
    if native.GANG in metadata.labels:
        problem = f"label {native.GANG} is empty. Give it the gang's name."
    else:
        alone = whole_number(metadata.annotations.get(native.SIZE)) == 1
        keys = (native.BUNDLE,) if alone else (native.BUNDLE, native.SIZE, native.TOPOLOGY)
        if not (stray := [key for key in keys if marked(metadata, key) is not None]):
            return None
        problem = f"{stray[0]} is set, but the pod names no gang. Add the label {native.GANG}."
    gang = derived_name(f"pod-{metadata.name}", "pod", metadata.name)
    return Declaration(gang=gang, source=f"pod {metadata.name}", problem=problem)


def _declare(metadata: objects.Metadata, claims: Sequence[Claim], gang: str, source: str) -> Declaration | None:
    labelled = native.GANG in metadata.labels
    bundle_text, size_text = marked(metadata, native.BUNDLE), metadata.annotations.get(native.SIZE)
    bundle = native.read_bundle(bundle_text)
    rank, role = read_rank_and_role(metadata, claims)
    if size_text is None and (bundle_text is not None or not claims):
        return Declaration(gang=gang, source=source, rank=rank, role=role, bundle=bundle)
    sizer = _sizer(claims) if size_text is None else _resized(claims, read_size(native.SIZE, size_text), labelled)
    if sizer.size_problem:
        raise InvalidInput(sizer.size_problem)
    if sizer.awaited:
        return Declaration(gang=gang, source=source, rank=rank, role=role, awaited=sizer.awaited)
    spec = _spec(metadata.annotations, claims, sizer)
    if not (labelled or metadata.labels.get(INSTANCE)) and spec.minimum == 1 and spec.topology == _NO_TOPOLOGY:
        return None
    return Declaration(gang=gang, source=source, spec=spec, rank=rank, role=role, bundle=bundle)


def _sizer(claims: Sequence[Claim]) -> Claim:
    """The claim whose size counts."""
    if claims[0].minimum == 1:
        # A PodGroup of one is how other schedulers are told to let a leader go ahead. Moorage can do better.
        return next((claim for claim in claims if claim.leader_first), claims[0])
    return claims[0]


def _resized(claims: Sequence[Claim], minimum: int, labelled: bool) -> Claim:
    """What counts where the pod states its own size."""
    if not labelled and minimum > 1 and claims[0].provisional:
        return claims[0]
    roles = claims[0].role_minimums if claims else ()
    fits = sum(count for _, count in roles) <= minimum
    if job := next((claim for claim in claims if claim.at_once >= minimum > claim.minimum), None):
        # The Job alone makes up the gang, and its last wave is smaller.
        return Claim(gang="", source="", minimum=job.minimum, counts_finished=False)
    return Claim(gang="", source="", minimum=minimum, role_minimums=roles if fits else ())


def _spec(annotations: Mapping[str, str], claims: Sequence[Claim], sizer: Claim) -> GangSpec:
    leader_first, follower = False, None
    for claim in claims:
        if claim.inherited:
            annotations = {**claim.inherited, **annotations}
        if claim.leader_first:
            leader_first, follower = True, claim.follower
    return _shared(
        GangSpec(
            minimum=sizer.minimum,
            topology=read_topology(annotations, claims, sizer.minimum),
            repair_seconds=native.read_repair_seconds(annotations.get(native.REPAIR)),
            role_minimums=sizer.role_minimums,
            counts_finished=sizer.counts_finished,
            leader_first=leader_first,
            follower=follower,
        )
    )


@functools.lru_cache(CACHED)
def _shared(spec: GangSpec) -> GangSpec:
    """One object for equal specs, so that members are compared by identity."""
    return spec
