"""Carries out plans of moves, and makes them in automatic mode."""

from collections.abc import Callable

from moorage.dialects.defrag import Status
from moorage.scheduler.cluster import Cluster
from moorage.scheduler.defrag.plan import Effects, Plan
from moorage.scheduler.lines import Lines
from moorage.scheduler.remedy import Remedy
from moorage.scheduler.settings import Settings


class Mover(Remedy):
    def __init__(self, cluster: Cluster, lines: Lines, settings: Settings, stirred: Callable[[], None]) -> None:
        self._cluster = cluster
        self.effects = Effects()  # A leader or a simulator puts its own here.

    def stored(self, plan: Plan, status: Status) -> None:
        plan.stored = status
