"""What a run did, and whether it passed."""

import statistics
from collections import defaultdict
from collections.abc import Iterator

from msgspec import Struct

from chaos.disturbances import Episode

_LEAST_FULLNESS = 0.7  # In an emptier fleet, two promises would seldom meet.


class Outcome(Struct):
    episodes: list[Episode] = []
    under_way: list[str] = []  # The disturbances that a violation cut short.
    work: dict[str, int] = {}  # A run in which any of these is 0 proves nothing.
    fullness: float = 0
    events: int = 0
    gaps: int = 0
    violations: list[str] = []

    def failures(self) -> list[str]:
        if self.violations:
            return list(dict.fromkeys(self.violations))
        counts = {"disturbances": len(self.episodes), **self.work}
        lacks = [f"it had no {name}" for name, count in counts.items() if not count]
        if self.fullness < _LEAST_FULLNESS:
            lacks.append(f"only {self.fullness:.0%} of the devices were in use")
        return [f"the run proves nothing: {lack}" for lack in lacks]


def lines(outcome: Outcome) -> Iterator[str]:
    by_kind = defaultdict[str, list[Episode]](list)
    for episode in outcome.episodes:
        by_kind[episode.kind].append(episode)
    yield f"{'Disturbance':40}{'times':>6}{'overlapped':>12}{'median to resume':>18}{'longest':>10}"
    for kind, episodes in sorted(by_kind.items()):
        seconds = [episode.resumed - episode.began for episode in episodes]
        overlapped = sum(any(_overlap(episode, other) for other in outcome.episodes) for episode in episodes)
        yield f"{kind:40}{len(episodes):6}{overlapped:12}{statistics.median(seconds):16.1f} s{max(seconds):8.1f} s"
    yield ""
    figures = {name: f"{count:,}" for name, count in outcome.work.items()} | {
        "devices in use, on average": f"{outcome.fullness:.0%}",
        "events judged": f"{outcome.events:,}",
        "gaps in the auditor's watches": f"{outcome.gaps:,}",
    }
    yield from (f"{name:36}{figure:>10}" for name, figure in figures.items())
    yield ""
    yield from [f"FAILED: {failure}" for failure in outcome.failures()] or ["No violation."]
    if outcome.under_way:
        yield f"Under way: {'; '.join(outcome.under_way)}."


def _overlap(one: Episode, other: Episode) -> bool:
    return one is not other and one.began < other.ended and other.began < one.ended
