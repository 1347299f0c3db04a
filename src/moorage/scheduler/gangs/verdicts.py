"""What a gang's waiting pods are told."""

from moorage.dialects import writes
from moorage.dialects.writes import Waiting
from moorage.gangs.gang import Gang, Member
from moorage.model.gangs import Obstacle

_REASONS = {
    Obstacle.INVALID: writes.INVALID_REQUEST,
    Obstacle.INCOMPLETE: writes.WAITING_FOR_GANG,
    Obstacle.NO_ROOM: writes.UNSCHEDULABLE,
    Obstacle.INFEASIBLE: writes.UNSCHEDULABLE,
    Obstacle.OVER_QUOTA: writes.QUOTA_EXCEEDED,
    Obstacle.REFUSED: writes.SCHEDULER_ERROR,
}


def waiting_of(gang: Gang, member: Member) -> Waiting | None:
    verdict = member.verdict if member.verdict.obstacle else gang.verdict
    if not verdict.obstacle:
        return None
    return Waiting(_REASONS[verdict.obstacle], writes.clipped(f"{gang.title} {verdict.message.rstrip('.')}."))


def same_cause(old: Waiting | None, new: Waiting) -> bool:
    """What follows a semicolon is the count of the moment, which is not worth a write to every pod."""
    return old is not None and (old.reason, old.message.partition(";")[0]) == (
        new.reason,
        new.message.partition(";")[0],
    )
