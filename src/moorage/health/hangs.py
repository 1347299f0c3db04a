"""Tells a hung device from its activity."""

from moorage.health.policy import Hang
from moorage.model.health import Checkup


class HangWatch:
    def __init__(self) -> None:
        self._processes: frozenset[int] | None = None
        self._last: tuple[float, int, int, float] | None = None
        self._still = 0

    def sample(self, checkup: Checkup, rule: Hang, now: float) -> bool | None:
        """Whether it hangs. None if this checkup does not tell."""
        if checkup.processes is None:
            return None
        processes, before = frozenset(checkup.processes), self._processes
        self._processes = processes
        moved = not processes or before not in (None, processes)
        if moved:
            self._last, self._still = None, 0
        hangs = self._compare(checkup, rule, now) if processes else None
        return False if moved else hangs

    def _compare(self, checkup: Checkup, rule: Hang, now: float) -> bool | None:
        seen, last = checkup.activity, self._last
        if seen is None or seen.utilisation is None or seen.memory_percent is None:
            return None
        if seen.packets is None or seen.cpu_seconds is None or (last and now - last[0] < rule.interval_seconds):
            return None
        self._last = (now, seen.memory_percent, seen.packets, seen.cpu_seconds)
        if last is None:
            return None
        _, memory, packets, cpu_seconds = last
        if not (
            seen.utilisation < rule.utilisation
            and seen.memory_percent - memory <= rule.memory_growth
            and 0 <= seen.packets - packets < rule.packets
            and 0 <= seen.cpu_seconds - cpu_seconds < rule.cpu_seconds
        ):
            self._still = 0
            return False
        self._still += 1
        return True if self._still >= rule.samples else None
