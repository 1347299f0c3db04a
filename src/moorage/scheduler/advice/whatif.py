"""What would let waiting work run: evictions, moves or a larger share."""

from moorage.scheduler.advice import Advice, moves, preemption, queues
from moorage.scheduler.state.pending import PendingPod
from moorage.scheduler.state.waiters import Waiter
from moorage.scheduler.views.snapshot import Snapshot


def what_would_help(snapshot: Snapshot, waiting: Waiter) -> tuple[Advice, ...]:
    """For a gang, call `Snapshot.plan_gangs` first."""
    cluster = snapshot.cluster
    found = [queues.advise(cluster, waiting)]
    lacks_room = not queues.obstacle(cluster, waiting) and (isinstance(waiting, PendingPod) or waiting.problems)
    if lacks_room:
        found += [preemption.advise(cluster, waiting), moves.advise(cluster, waiting, snapshot.running)]
    return tuple(filter(None, found))
