"""Whether the scheduler and the assembler run."""

from collections.abc import Iterator
from datetime import datetime

from moorage.dialects.leases import LeaseSpec
from moorage.doctor.facts import Facts, Leadership
from moorage.doctor.findings import Ailment, Finding, NotUsed, Status, Unknown, known
from moorage.doctor.installation import Role

_LOOK = "`kubectl -n NAMESPACE describe pods -l app.kubernetes.io/name=moorage` and their logs say why."
NO_LEADER = Ailment(
    Status.FAILED,
    "no-leader",
    "Nothing holds the Lease, so no replica is at work.",
    "Start the service, or read its log. For one that is run by hand with --lease-namespace, give the same here.",
)
STALE = Ailment(
    Status.FAILED,
    "lease-stale",
    "The leader has stopped renewing its Lease, and no replica has taken over.",
    "Read the service's log. It has ended, cannot reach the API server, or may not update the Lease.",
)
NONE_READY = Ailment(Status.FAILED, "no-replica-ready", "No replica is ready.", f"Scale it up if it has none. {_LOOK}")
SOME_UNREADY = Ailment(Status.WARNING, "replicas-unready", "Some replicas are not ready.", _LOOK)


def is_recent(spec: LeaseSpec, now: datetime) -> bool:
    return bool(spec.renew_time and abs((now - spec.renew_time).total_seconds()) <= spec.lease_duration_seconds)


def scheduler(facts: Facts) -> Iterator[Finding]:
    yield from _judge(facts, Role.SCHEDULER)


def assembler(facts: Facts) -> Iterator[Finding]:
    findings = list(_judge(facts, Role.ASSEMBLER))
    if findings and not (facts.running(Role.ASSEMBLER) or known(facts.instances).items):
        raise NotUsed("no assembler runs, and there is no Instance that needs one")
    yield from findings


def replicas(facts: Facts) -> Iterator[Finding]:
    services = [*facts.running(Role.SCHEDULER), *facts.running(Role.ASSEMBLER)]
    if not services:
        raise NotUsed("no Deployment runs Moorage")
    counts = [(each, each.workload.status.ready_replicas, each.workload.spec.replicas or 0) for each in services]
    yield from NONE_READY.of(f"{each}: 0 of {wanted}" for each, ready, wanted in counts if not ready)
    yield from SOME_UNREADY.of(f"{each}: {ready} of {wanted}" for each, ready, wanted in counts if 0 < ready < wanted)


def _judge(facts: Facts, role: Role) -> Iterator[Finding]:
    leaderships = [each for each in known(facts.leaderships) if each.role is role]
    if not leaderships:
        raise NotUsed(f"the {role} runs with --no-leader-elect")
    if isinstance(facts.components, Unknown) and not all(each.spec for each in leaderships):
        raise facts.components  # Its flags may name another Lease.
    yield from NO_LEADER.of(str(each.lease) for each in leaderships if not (each.spec and each.spec.holder_identity))
    yield from STALE.of(filter(None, (_staleness(each, facts.now) for each in leaderships)))


def _staleness(leadership: Leadership, now: datetime) -> str:
    spec = leadership.spec
    if not (spec and spec.holder_identity) or leadership.renewed or is_recent(spec, now):
        return ""
    when = f"{spec.renew_time:%Y-%m-%dT%H:%M:%SZ}" if spec.renew_time else "no known time"
    return f"{leadership.lease}: {spec.holder_identity} last renewed it at {when}"
