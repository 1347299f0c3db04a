"""An Instance: its pods are a gang if no other format makes them one, and are never placed in part."""

from msgspec import Struct

from moorage.dialects import objects
from moorage.dialects.gangs.claims import Claim
from moorage.dialects.gangs.owners import Fault, OwnerKey, OwnerName, Owners
from moorage.dialects.gangs.values import derived_name
from moorage.dialects.instances.keys import INSTANCE

NAME = OwnerName(noun="Instance", group="moorage.dev", version="v1alpha1", plural="instances")


class Facts(Struct, frozen=True):
    pods: int
    ended: bool


def owner_key(metadata: objects.Metadata) -> OwnerKey | None:
    name = metadata.labels.get(INSTANCE)
    return NAME.key(metadata.namespace, name) if name else None


def read(metadata: objects.Metadata, owners: Owners) -> Claim | None:
    if (key := owner_key(metadata)) is None:
        return None
    claim = Claim(gang=derived_name(f"instance-{key.name}", INSTANCE, key.name), source=f"{NAME.noun} {key.name}")
    match owners.facts(key):
        case Facts(pods):
            claim.minimum = pods
        case Fault(problem):
            claim.size_problem = problem
        case _:
            claim.awaited = owners.absence(NAME, key.name)
    return claim
