"""The queues as `moorage status` shows them."""

from msgspec import Struct

from moorage.model.queues import WHOLE
from moorage.scheduler.state.cluster import Cluster


class ModelView(Struct, frozen=True, kw_only=True):
    """In devices, the queue's descendants included."""

    model: str
    guarantee: float
    limit: float | None
    used: float
    share: float
    waiting: float


class QueueView(Struct, frozen=True, kw_only=True):
    name: str  # Empty for the work that is in no queue.
    parent: str
    depth: int
    leaf: bool
    active: bool
    faults: tuple[str, ...]
    models: tuple[ModelView, ...]


def views(cluster: Cluster) -> list[QueueView]:
    """Each queue before its children, and last the work in none, if there is any."""
    rows = []
    for name, status in cluster.queues.statuses().items():
        tree = cluster.queues.books.tree
        line = [branch for branch in tree.paths[name] if branch in tree.queues]
        models = tuple(
            ModelView(
                model=standing.model,
                guarantee=_devices(standing.guarantee),
                limit=None if standing.limit is None else _devices(standing.limit),
                used=_devices(standing.used),
                share=_devices(standing.share),
                waiting=_devices(standing.waiting),
            )
            for standing in status.standings
        )
        view = QueueView(
            name=name,
            parent=tree.queues[name].parent if name else "",
            depth=len(line[:-1]),
            leaf=name not in tree.children,
            active=status.closed is None,
            faults=tuple(fault.message for fault in (status.closed, *status.warnings) if fault),
            models=models,
        )
        if name or models:
            rows.append((not name, line, view))
    return [view for *_, view in sorted(rows, key=lambda row: row[:2])]


def _devices(amount: int) -> float:
    return round(amount / WHOLE, 3)
