"""Decides whom to evict for waiting work, and holds the room for it."""

from collections.abc import Callable

from moorage.scheduler.cluster import Cluster
from moorage.scheduler.lines import Lines
from moorage.scheduler.remedy import Remedy
from moorage.scheduler.settings import Settings


class Preemptor(Remedy):
    def __init__(self, cluster: Cluster, lines: Lines, settings: Settings, stirred: Callable[[], None]) -> None:
        self._cluster = cluster
