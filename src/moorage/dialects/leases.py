"""A Lease as those who only watch it read it, and where the services keep theirs by default."""

from datetime import datetime
from typing import Annotated

from msgspec import Meta, field

from moorage.dialects.objects import Metadata, Wire

# Not the kubeconfig's namespace: replicas whose contexts differ must still contend for one Lease.
LEASE_NAMESPACE = "kube-system"
SCHEDULER_LEASE, ASSEMBLER_LEASE = "moorage-scheduler", "moorage-assembler"


class LeaseSpec(Wire):
    holder_identity: str = ""
    lease_duration_seconds: int = 0
    renew_time: Annotated[datetime, Meta(tz=True)] | None = None


class Lease(Wire):
    metadata: Metadata = field(default_factory=Metadata)
    spec: LeaseSpec = field(default_factory=LeaseSpec)
