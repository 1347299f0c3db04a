"""Each queue's use against its share, over time."""

from collections import Counter
from collections.abc import Sequence

from moorage.model.queues import NO_QUEUE, WHOLE
from moorage.replay.timed.scenario import QueueUse
from moorage.scheduler.queues.register import Register


class Meter:
    """Adds up what each queue's status would say."""

    def __init__(self, register: Register, *, since: float) -> None:
        self._register = register
        self._used: Counter[str] = Counter()
        self._share: Counter[str] = Counter()
        self._milliseconds = 0
        self._read_until = since

    def read(self, *, until: float) -> None:
        """The cluster is as it is now from the last reading until then."""
        if self._register and (milliseconds := round(1000 * (until - self._read_until))) > 0:
            self._read_until = until
            self._milliseconds += milliseconds
            for name, status in self._register.statuses().items():
                self._used[name] += milliseconds * sum(standing.used for standing in status.standings)
                self._share[name] += milliseconds * sum(standing.share for standing in status.standings)

    def means(self) -> list[QueueUse]:
        if not self._milliseconds:
            self.read(until=self._read_until + 1)
        whole = WHOLE * self._milliseconds
        return [
            QueueUse(
                name,
                round(self._used[name] / whole, 4),
                round(self._share[name] / whole, 4),
                leaf=name not in self._register.books.tree.children,
            )
            for name in self._used
            if name != NO_QUEUE or self._used[name] or self._share[name]
        ]


def fairness_index(queues: Sequence[QueueUse]) -> float | None:
    """Jain's index of use over share, for the leaves that had a share: 1 if all are alike, 1/n if one took all."""
    ratios = [queue.used / queue.share for queue in queues if queue.leaf and queue.share]
    squares = sum(ratio**2 for ratio in ratios)
    return round(sum(ratios) ** 2 / (len(ratios) * squares), 4) if squares else None
