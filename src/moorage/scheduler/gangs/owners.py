"""The kinds of object that gangs depend on, besides pods."""

import contextlib

from msgspec.structs import asdict

from moorage.assembly.specs import check_spec
from moorage.dialects.gangs import OWNER_KINDS, OwnerKind, instances
from moorage.dialects.instances.objects import Instance, read_spec, read_status
from moorage.kube.resources import Resource
from moorage.model.errors import InvalidInput


def _distil(instance: Instance) -> instances.Facts | None:
    if instance.metadata.deletion_timestamp:
        return None
    check_spec(spec := read_spec(instance))
    status = None
    with contextlib.suppress(InvalidInput):  # The assembler answers for the status.
        status = read_status(instance)
    return instances.Facts(spec.pods, ended=bool(status and status.phase.ended))


INSTANCE_KIND = OwnerKind(**asdict(instances.NAME), type=Instance, distil=_distil)
WATCHED_KINDS = (*OWNER_KINDS, INSTANCE_KIND)


def resource_of(kind: OwnerKind) -> Resource:
    return Resource(kind.group, kind.version, kind.plural, namespaced=True)
