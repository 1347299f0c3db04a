"""What work is told while pods leave the room that is held for it."""

from collections.abc import Collection, Iterable

from moorage.dialects import writes
from moorage.dialects.writes import Waiting
from moorage.placement.holds import Heir, Holds
from moorage.scheduler.state.cluster import Cluster

HEADLINE = "waiting for pods to leave"


def waiting_for_room(holds: Holds, heir: Heir) -> Waiting | None:
    """None unless pods have been told to leave for it."""
    hold = holds.by_heir.get(heir)
    return Waiting(writes.UNSCHEDULABLE, _message(hold.nodes)) if hold and not hold.tentative else None


def as_written(cluster: Cluster, uids: Iterable[str]) -> str:
    """The same message, if any, from what the leader has written on a pod or on a gang's members."""
    pods = list(filter(None, map(cluster.pending.get, uids)))
    if nodes := {cluster.occupants.by_uid[pod.ref.uid].nominee for pod in pods} - {""}:
        return _message(nodes)
    return next((pod.shown.message for pod in pods if pod.shown and pod.shown.message.startswith(HEADLINE)), "")


def where_of(nodes: Collection[str]) -> str:
    """As in "node a" and "3 nodes"."""
    return f"node {min(nodes)}" if len(nodes) == 1 else f"{len(nodes):,} nodes"


def _message(nodes: Collection[str]) -> str:
    return f"{HEADLINE}: room is held for it on {where_of(nodes)}."
