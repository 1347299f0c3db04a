"""Keeps room for large pods as it comes free, so that small ones cannot starve them."""

from collections.abc import Callable

from moorage.scheduler.cluster import Cluster
from moorage.scheduler.lines import Lines
from moorage.scheduler.remedy import Remedy
from moorage.scheduler.settings import Settings


class Reserver(Remedy):
    def __init__(self, cluster: Cluster, lines: Lines, settings: Settings, stirred: Callable[[], None]) -> None:
        self._cluster = cluster
